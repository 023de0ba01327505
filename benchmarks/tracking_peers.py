"""The tracker against ByteTrack and Norfair, on real air-to-air paths with simulated errors.

    pip install -r benchmarks/requirements.txt && pip install --no-deps norfair filterpy
    python benchmarks/tracking_peers.py DATA/nps_tracks

Labels at 10 Hz become detections with 1 px of jitter, 20% misses, and 5 false boxes per frame that
have the sizes and scores of the true ones. Each peer gets the best IDF1 of a grid search on the
same clips; our tracker uses its defaults. Norfair is installed without its pin to NumPy 1.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import norfair
import numpy as np
import supervision
import trackers
from common import print_table
from norfair.filter import OptimizedKalmanFilterFactory
from trackers import eval as metrics

from stdnet_ros import Detections, Tracker
from stdnet_ros.core.boxes import get_centres, get_sizes, make_boxes

FRAME_RATE_HZ = 10
Frame = tuple[np.ndarray, np.ndarray, Detections]  # label ids, label boxes and detections
Update = Callable[[Detections], list[tuple[int, np.ndarray]]]  # returns track ids and boxes


def simulate_detections(path: Path, rng: np.random.Generator) -> list[Frame]:
    rows = np.loadtxt(path, delimiter=",")
    labels = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])
    frame_size = (1920, 1080) if (labels[:, 2:].max(0) > (1280, 960)).any() else (1280, 960)
    frames = []
    for number in range(1, int(rows[:, 0].max()) + 1, 30 // FRAME_RATE_HZ):
        in_frame = rows[:, 0] == number
        hits = labels[in_frame][rng.random(in_frame.sum()) > 0.2]
        hits = make_boxes(get_centres(hits) + rng.normal(size=(len(hits), 2)), get_sizes(hits))
        clutter = make_boxes(rng.uniform(0, frame_size, (5, 2)), get_sizes(rng.choice(labels, 5)))
        boxes = rng.permutation(np.vstack([hits, clutter]))
        detections = Detections(boxes, rng.uniform(0.5, 1, len(boxes)), number / 30)
        frames.append((rows[in_frame, 1].astype(int), labels[in_frame], detections))
    return frames


def create_stdnet_tracker(**settings: object) -> Update:
    tracker = Tracker(**settings)
    return lambda detections: [
        (track.id, track.box) for track in tracker.update(detections) if track.confirmed
    ]


def create_bytetrack(buffer: int, min_hits: int, min_iou: float, padding_px: float) -> Update:
    """Boxes are enlarged by `padding_px`, without which IoU cannot associate tiny objects."""
    tracker = trackers.ByteTrackTracker(buffer, 30, 0.5, min_hits, min_iou, 0.5)

    def update(detections: Detections) -> list[tuple[int, np.ndarray]]:
        boxes = detections.boxes + padding_px * np.array([-1, -1, 1, 1])
        tracked = tracker.update(supervision.Detections(boxes, confidence=detections.scores))
        rows = zip(tracked.tracker_id, tracked.xyxy, strict=True)
        return [(track_id, box) for track_id, box in rows if track_id >= 0]

    return update


def create_norfair(max_distance: float, max_hits: int, delay: int, process_noise: float) -> Update:
    factory = OptimizedKalmanFilterFactory(Q=process_noise)
    tracker = norfair.Tracker("euclidean", max_distance, max_hits, delay, filter_factory=factory)

    def update(detections: Detections) -> list[tuple[int, np.ndarray]]:
        points = [norfair.Detection(centre[None]) for centre in get_centres(detections.boxes)]
        return [(track.id, np.tile(track.estimate[0], 2)) for track in tracker.update(points)]

    return update


def score_tracker(create: Callable[[], Update], clips: list[list[Frame]]) -> tuple[float, int]:
    """Returns IDF1 and id switches. The match radius is the label's longer side, at least 10 px."""
    clear_metrics, identity_metrics = [], []
    for frames in clips:
        update, label_ids, track_ids, similarities = create(), [], [], []
        for ids, labels, detections in frames:
            tracks = update(detections)
            centres = get_centres(np.reshape([box for _, box in tracks], (-1, 4)))
            distances = np.linalg.norm(get_centres(labels)[:, None] - centres, axis=-1)
            radii = get_sizes(labels).max(1, keepdims=True).clip(min=10)
            label_ids.append(ids)
            track_ids.append(np.array([track_id for track_id, _ in tracks], int))
            similarities.append((1 - distances / radii / 2).clip(min=0))
        clear_metrics.append(metrics.compute_clear_metrics(label_ids, track_ids, similarities))
        identity_metrics.append(
            metrics.compute_identity_metrics(label_ids, track_ids, similarities)
        )
    idf1 = metrics.aggregate_identity_metrics(identity_metrics)["IDF1"]
    return idf1, metrics.aggregate_clear_metrics(clear_metrics)["IDSW"]


def search_grid(clips: list[list[Frame]], create: Callable[..., Update], grid: dict) -> tuple:
    """Returns the IDF1, the id switches and the settings of the best point of `grid`."""
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    results = [(*score_tracker(partial(create, **point), clips), point) for point in points]
    idf1, switch_count, settings = max(results, key=lambda result: result[0])
    return f"{idf1:.3f}", switch_count, settings


SEARCHES = {
    "`distance` link": (create_stdnet_tracker, {}),
    "`overlap` link, the paper's": (create_stdnet_tracker, {"link": ["overlap"]}),
    "ByteTrack": (
        create_bytetrack,
        {"buffer": [3, 5, 10], "min_hits": [3, 4], "min_iou": [0.1], "padding_px": [15, 30, 50]},
    ),
    "Norfair": (
        create_norfair,
        {
            "max_distance": [40, 60, 80],
            "max_hits": [4, 6, 9],
            "delay": [2, 3],
            "process_noise": [0.1, 1, 10],
        },
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="MOT labels, named clip_*.txt.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, paths = np.random.default_rng(arguments.seed), arguments.directory.glob("clip_*.txt")
    clips = [simulate_detections(path, rng) for path in sorted(paths)]
    rows = ((name, *search_grid(clips, *search)) for name, search in SEARCHES.items())
    print_table(("Tracker", "IDF1", "Id switches", "Settings"), rows)


if __name__ == "__main__":
    main()
