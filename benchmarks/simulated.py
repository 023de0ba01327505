"""Recall and width error by object size, and centre AP from a moving camera, in simulation.

python benchmarks/simulated.py [--data DATA]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import print_table
from scenes import (
    LABEL_PADDING,
    SEED,
    detect_clip,
    generate_overflights,
    match_confirmed_tracks,
    render_clip,
    score_clips,
)

from stdnet_ros import Detector, Tracker
from stdnet_ros.cli import flags
from stdnet_ros.core.boxes import contains_points, get_centres, get_sizes, make_boxes
from stdnet_ros.core.image import LumaConverter
from stdnet_ros.evaluation.metrics.centre_ap import CentreAp
from stdnet_ros.inference.detector import DetectorSettings
from stdnet_ros.io.annotations.mot import read_boxes
from stdnet_ros.io.sources import open_media
from stdnet_ros.sim.export import load_photos
from stdnet_ros.sim.flight import Aircraft, Flight, FlightSettings
from stdnet_ros.sim.sprites import sample_sprite

WIDTHS_PX = [4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 640]
TRIAL_COUNT = 60
HIGH_SCORE = 0.5


def measure_recall_by_width(detector: Detector) -> Iterator[tuple]:
    """Detects one static aircraft among clouds in a first frame, so from its appearance alone."""
    rng = np.random.default_rng(SEED)
    flights = [
        Flight(FlightSettings(seed=SEED + n, width=640, height=640, horizon=2, sway=0, aircraft=0))
        for n in range(TRIAL_COUNT)
    ]
    for width in WIDTHS_PX:
        errors = []
        for flight in flights:
            sprite = sample_sprite(rng, max(width, 128))
            while sprite.size[0] < sprite.size[1]:
                sprite = sample_sprite(rng, max(width, 128))
            pose = *rng.uniform(width / 2, 640 - width / 2, 2), width
            flight.aircraft = [Aircraft(sprite, pose, pose)]
            ((frame, detections),) = detect_clip(detector, [flight.render_frame(0)])
            boxes = detections.boxes[detections.scores >= HIGH_SCORE]
            hits = boxes[contains_points(frame.boxes + LABEL_PADDING, get_centres(boxes))[0]]
            if len(hits):
                errors.append(abs(get_sizes(hits[0])[0] / width - 1))
        figures = len(errors) / TRIAL_COUNT, np.median(errors), np.mean(np.array(errors) <= 0.35)
        yield width, *(f"{figure:.0%}" for figure in figures)


def measure_moving_camera(detector: Detector, horizon: float, photos: list) -> tuple[str, str]:
    """Returns the centre AP, and the mean number of false confirmed tracks in the last frame."""
    metric, false_track_counts = CentreAp(), []
    for seed in range(SEED, SEED + 16):
        settings = FlightSettings(seed=seed, seconds=1.2, rate=10, aircraft=6, horizon=horizon)
        tracker = Tracker()
        for frame, detections in detect_clip(detector, render_clip(Flight(settings, photos))):
            metric.add_frame(detections.boxes, detections.scores, frame.labels)
            _, matches = match_confirmed_tracks(frame.labels, tracker.update(detections))
        false_track_counts.append((~matches.any(0)).sum())
    return f"{metric.compute_average_precision():.3f}", f"{np.mean(false_track_counts):.1f}"


def measure_ap_by_frame_rate(detector: Detector, data_directory: Path) -> Iterator[tuple]:
    for rate in (5, 10, 30, 60):
        flights = generate_overflights(data_directory, 12, rate=rate, seconds=2, aircraft=8)
        metric = score_clips(detector, map(render_clip, flights))
        yield rate, f"{metric.compute_average_precision():.3f}"


def measure_hot_spot_ap(detector: Detector, data_directory: Path) -> float:
    """Adds a Gaussian spot of 3 px FWHM to the upper half of each thermal clip's first frame."""
    rng, metric = np.random.default_rng(SEED), CentreAp()
    for path in sorted((data_directory / "halmstad/val").glob("IR_*.mp4")):
        frame = next(iter(open_media(path)))
        luma = LumaConverter()(frame.image)
        ignored_boxes = read_boxes(path.with_suffix(".txt"))[frame.number]
        y, x = np.indices(luma.shape) + 0.5
        for _ in range(4):
            centre = rng.uniform(0.05, (0.95, 0.5)) * luma.shape[::-1]
            spot = 0.5 ** (((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / 1.5**2)
            image = (luma + rng.uniform(20, 80) * spot).clip(0, 255).astype(np.uint8)
            detector.reset()
            detections, labels = detector.detect(image, 0), make_boxes(centre, np.full(2, 7))[None]
            metric.add_frame(detections.boxes, detections.scores, labels, ignored_boxes)
    return metric.compute_average_precision()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="The data directory; adds scenes made from it.")
    flags.add_settings(parser, DetectorSettings)
    arguments = parser.parse_args()
    settings = flags.get_setting_values(arguments, DetectorSettings)
    detector = Detector(**settings | {"min_score": 0.01})
    header = "Width, px", f"Recall at {HIGH_SCORE}", "Median width error", "Width within 35%"
    print_table(header, measure_recall_by_width(detector))
    scenes = {"Sky above procedural land": (0.72, []), "Over procedural land": (0, [])}
    if arguments.data:
        scenes["Over photographs"] = 0, load_photos([arguments.data / "backgrounds/val"])
    print_table(
        ("Scene", "Centre AP", "False confirmed tracks in the last frame"),
        ((name, *measure_moving_camera(detector, *scene)) for name, scene in scenes.items()),
    )
    if arguments.data:
        header = "Frame rate over photographs with parallax, Hz", "Centre AP"
        print_table(header, measure_ap_by_frame_rate(detector, arguments.data))
        average_precision = measure_hot_spot_ap(detector, arguments.data)
        print(f"Centre AP on thermal stills with a 3 px target: {average_precision:.3f}")


if __name__ == "__main__":
    main()
