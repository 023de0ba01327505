"""False tracks on real video, beside coverage of real aircraft, with contact sheets of the errors.

python benchmarks/real_video.py DATA CLIPS [--model BUNDLE] [--no-verifier] [--out DIR]
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import cv2
import numpy as np
from common import print_table
from real_scenes import RATE_HZ, get_real_scenes
from scenes import Clip, detect_clip, match_confirmed_tracks

from stdnet_ros import Detector, Tracker
from stdnet_ros.core.boxes import get_centres, get_sizes
from stdnet_ros.core.image import to_bgr
from stdnet_ros.core.types import ScoreThresholds
from stdnet_ros.evaluation.metrics.centre_ap import CentreAp
from stdnet_ros.evaluation.metrics.detection import compute_detection_metrics
from stdnet_ros.evaluation.metrics.matching import LabelledFrame
from stdnet_ros.inference.bundle import Bundle, write_bundle
from stdnet_ros.io.annotations.dataset import load_split, read_sample_images

SCORE_BANDS = (0.1, 0.3), (0.3, 0.5), (0.5, 0.7), (0.7, 0.9), (0.9, 1.0)
_GRACE_S = 0.5  # coverage counts from this long after an object's first label
_MIN_CLASSIFIED_PX = 12
_TILE_PX, _COLUMN_COUNT, _MAX_TILES = 96, 8, 96


@dataclass
class SceneResult:
    metric: CentreAp = field(default_factory=CentreAp)
    covered: list[bool] = field(default_factory=list)
    covered_at_end: list[bool] = field(default_factory=list)
    false_tiles: list[np.ndarray] = field(default_factory=list)
    missed_tiles: list[np.ndarray] = field(default_factory=list)
    frame_count: int = 0
    bird_confusion: Counter = field(default_factory=Counter)  # by (is a bird, is classed as one)


def make_tile(image: np.ndarray, box: np.ndarray, caption: str) -> np.ndarray:
    """Returns a close and a wide view of `box`."""
    side, centre = int(max(3 * get_sizes(box).max(), 40)), get_centres(box).tolist()
    views = (cv2.getRectSubPix(image, (n * side, n * side), centre) for n in (1, 4))
    tile = to_bgr(np.hstack([cv2.resize(view, (_TILE_PX, _TILE_PX)) for view in views]))
    return cv2.putText(tile, caption, (2, 11), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 255, 255))


def write_contact_sheet(path: Path, tiles: list[np.ndarray]) -> None:
    if tiles := tiles[:: 1 + len(tiles) // _MAX_TILES]:
        tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % _COLUMN_COUNT)
        rows = [
            np.hstack(tiles[i : i + _COLUMN_COUNT]) for i in range(0, len(tiles), _COLUMN_COUNT)
        ]
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), np.vstack(rows))


def score_scene(detector: Detector, clips: Iterable[tuple[str, Clip]]) -> SceneResult:
    """A false track is a confirmed track that is never on a label."""
    result = SceneResult()
    for name, clip in clips:
        tracker, first_stamps, tiles, true_ids, class_scores = Tracker(), {}, {}, set(), {}
        for frame, detections in detect_clip(detector, clip):
            result.metric.add_frame(detections.boxes, detections.scores, frame.labels)
            tracks = [track for track in tracker.update(detections) if track.confirmed]
            _, on_label = match_confirmed_tracks(frame.labels, tracks)
            for track, is_true in zip(tracks, on_label.any(0), strict=True):
                if track.id not in tiles:
                    tiles[track.id] = make_tile(frame.image, track.box, f"{name} {track.score:.2f}")
                if is_true:
                    true_ids.add(track.id)
                    if get_sizes(track.box).max() >= _MIN_CLASSIFIED_PX:
                        class_scores[track.id] = track.class_scores
            for label_id, label, is_covered in zip(
                frame.ids, frame.labels, on_label.any(1), strict=True
            ):
                if frame.stamp - first_stamps.setdefault(label_id, frame.stamp) > _GRACE_S - 1e-3:
                    result.covered.append(is_covered)
                    if not is_covered and len(result.covered) % 5 == 0:
                        result.missed_tiles.append(make_tile(frame.image, label, name))
        result.frame_count += len(clip)
        result.covered_at_end.append(on_label.any())
        result.false_tiles += [tile for key, tile in tiles.items() if key not in true_ids]
        for scores in class_scores.values():
            aircraft_score = scores["airplane"] + scores["helicopter"] + scores["drone"]
            result.bird_confusion["BIRD" in name, scores["bird"] > aircraft_score] += 1
    return result


def score_stills(detector: Detector, label_path: Path) -> float:
    """Returns AP50, with each image processed as a first frame."""
    frames = []
    for sample, image in read_sample_images(load_split(label_path).samples):
        detector.reset()
        output = detector.detect(image, 0)
        frames.append(LabelledFrame(output.boxes, output.scores, (), sample.ground_truth))
    return compute_detection_metrics(frames, by_class=False)["ap50"]


def remove_verifier(bundle: Bundle, directory: Path) -> Path:
    card = {key: value for key, value in bundle.card.items() if key != "verifier"}
    write_bundle(
        directory, bundle.read_all_files(), card | {"thresholds": asdict(ScoreThresholds())}
    )
    return directory


def print_results(results: dict[str, SceneResult]) -> None:
    print_table(
        ["Scene", "Seconds", "False tracks", "Coverage", "Centre AP"],
        (
            [
                name,
                result.frame_count // RATE_HZ,
                len(result.false_tiles),
                f"{np.mean(result.covered):.3f}" if result.covered else "",
                f"{ap:.3f}" if (ap := result.metric.compute_average_precision()) else "",
            ]
            for name, result in results.items()
        ),
    )
    print_table(
        ["Precision by score", *(f"{low} to {high}" for low, high in SCORE_BANDS)],
        (
            [
                name,
                *(f"{result.metric.compute_precision_between(*band):.2f}" for band in SCORE_BANDS),
            ]
            for name, result in results.items()
            if result.metric.far_labels
        ),
    )
    confusion = sum(
        (
            results[name].bird_confusion
            for name in ("halmstad visible", "halmstad thermal")
            if name in results
        ),
        Counter(),
    )
    print_table(
        ["Tracks of 12 px or more", "Classed as aircraft", "Classed as bird"],
        (
            [name, confusion[is_bird, False], confusion[is_bird, True]]
            for name, is_bird in [("Aircraft", False), ("Bird", True)]
        ),
    )
    if trials := results.get("hovering"):
        count = sum(trials.covered_at_end)
        print(f"Hovering: confirmed 3 s before impact in {count} of {len(trials.covered_at_end)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The data directory.")
    parser.add_argument("clips", type=Path, help="The directory of the evaluation clips.")
    parser.add_argument("--model", default="stdnet-lite")
    parser.add_argument("--no-verifier", action="store_true", help="Runs the detector alone.")
    parser.add_argument("--scenes", nargs="*", help="The scenes to score. Default: all.")
    parser.add_argument(
        "--stride", type=int, default=1, help="Takes one in so many Halmstad clips."
    )
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out/real_video"), help="For the sheets.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        model = arguments.model
        if arguments.no_verifier:
            model = remove_verifier(Bundle.open(model), Path(directory))
        detector, results = Detector(model, min_score=0.01, threads=arguments.threads), {}
        for name, load_clips in get_real_scenes(
            arguments.data, arguments.clips, arguments.stride
        ).items():
            if not arguments.scenes or name in arguments.scenes:
                results[name] = result = score_scene(detector, load_clips())
                write_contact_sheet(arguments.out / f"{name} false.png", result.false_tiles)
                write_contact_sheet(arguments.out / f"{name} missed.png", result.missed_tiles)
        print_results(results)
        ap50 = score_stills(detector, arguments.data / "thermal_air/val.json")
        print(f"thermal_air AP50: {ap50:.3f}")


if __name__ == "__main__":
    main()
