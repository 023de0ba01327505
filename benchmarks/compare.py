"""Centre AP and latency of stdnet-lite, its ablations and its peers, on the same frames.

pip install -r benchmarks/requirements.txt
python benchmarks/train_yolo.py DATA --out RUN --minutes 90
python benchmarks/compare.py DATA --yolo RUN
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from common import print_table
from scenes import Clip, get_scenes
from tqdm import tqdm

from stdnet_ros import Detector, Track, Tracker
from stdnet_ros.evaluation.evaluator import EVAL_MIN_SCORE
from stdnet_ros.evaluation.metrics.centre_ap import CentreAp
from stdnet_ros.inference import frame_buffer
from stdnet_ros.inference.motion import MotionEstimate

SCORING_STRIDE = 5  # the other frames are processed, but not scored

Results = Iterator[tuple[np.ndarray, np.ndarray, float]]  # boxes, scores and latency in seconds
Method = Callable[[Clip, range], Results]  # yields a result for each scored index of a clip


def create_stdnet_method(
    model: str, link: str = "", context_frames: int = 0, **settings: Any
) -> Method:
    """With `context_frames` above 0, only that many frames up to each scored one are processed."""
    detector = Detector(model, min_score=EVAL_MIN_SCORE, **settings)

    def run(clip: Clip, scored_indices: range) -> Results:
        tracker = Tracker(link=link) if link else None
        detector.reset()
        for index, frame in enumerate(clip):
            upcoming_indices = range(index, index + context_frames)
            if context_frames and set(upcoming_indices).isdisjoint(scored_indices):
                continue
            if context_frames == 1:
                detector.reset()
            start = time.perf_counter()
            detections = detector.detect(frame.image, frame.stamp)
            boxes, scores = detections.boxes, detections.scores
            if tracker:
                boxes, scores = rescore_with_tracks(boxes, scores, tracker.update(detections))
            if index in scored_indices:
                yield boxes, scores, time.perf_counter() - start

    return run


def rescore_with_tracks(boxes: np.ndarray, scores: np.ndarray, tracks: list[Track]) -> tuple:
    """Gives tracked detections their track's score, and adds coasting tracks at half of theirs."""
    scores, rows = scores.copy(), {tuple(box): row for row, box in enumerate(boxes.tolist())}
    for track in tracks:
        if not track.time_since_seen:
            scores[rows[track.tubelet[-1].box]] = track.score
        elif track.confirmed:
            boxes, scores = np.vstack([boxes, track.box]), np.append(scores, track.score / 2)
    return boxes, scores


def disable_alignment(method: Method) -> Method:
    def run(clip: Clip, scored_indices: range) -> Results:
        identity = MotionEstimate(None, np.eye(3))
        with patch.object(frame_buffer, "estimate_motion", lambda *_: identity):
            yield from method(clip, scored_indices)

    return run


def create_peer_method(detect: Callable) -> Method:
    def run(clip: Clip, scored_indices: range) -> Results:
        for index in scored_indices:
            start = time.perf_counter()
            boxes, scores = detect(clip[index].image, clip[index - 1].image if index else None)
            yield boxes, scores, time.perf_counter() - start

    return run


def create_methods(model: str, yolo_run: Path | None, other_models: list[str]) -> dict[str, Method]:
    methods = {
        "`stdnet-lite`": create_stdnet_method(model),
        "`stdnet-lite` with tubelets": create_stdnet_method(model, "distance"),
        "`stdnet-lite` with the paper's tubelets": create_stdnet_method(model, "overlap"),
        "`stdnet-lite` in FP32": create_stdnet_method(model, precision="fp32"),
        "`stdnet-lite` without a reference frame": create_stdnet_method(model, context_frames=1),
        "`stdnet-lite` without alignment": disable_alignment(create_stdnet_method(model)),
        "`stdnet-lite` with 512 regions": create_stdnet_method(
            model, context_frames=2, regions=512
        ),
    } | {name: create_stdnet_method(name) for name in other_models}
    if yolo_run:
        import peers

        yolo = peers.YoloDetector(yolo_run)
        peer_detectors = {
            "YOLO26n-p2": yolo,
            "YOLO26n-p2 with SAHI": peers.SlicedDetector(model=yolo),
            "YOLO26n-p2 with an aligned reference frame": yolo.detect_with_motion,
            "DETR": peers.DetrDetector(),
            "Difference of Gaussians": peers.detect_blobs,
        }
        methods |= {name: create_peer_method(detect) for name, detect in peer_detectors.items()}
    return methods


def select_scored_indices(name: str, scene: str, clip_index: int, frame_count: int) -> range:
    indices = range(clip_index % SCORING_STRIDE, frame_count, SCORING_STRIDE)
    if name != "DETR":
        return indices
    # DETR is slow, so it gets one frame of each clip, and of only a third of the larger scenes.
    count = int(scene in ("Visible", "Ground") or clip_index % 3 == 0)
    return indices[clip_index % len(indices) :][:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--yolo", type=Path, metavar="RUN", help="A YOLO run; enables the peers.")
    parser.add_argument("--model", default="stdnet-lite")
    parser.add_argument("--also", nargs="*", default=[], metavar="BUNDLE", help="More models.")
    arguments = parser.parse_args()
    methods = create_methods(arguments.model, arguments.yolo, arguments.also)
    scenes, metrics, latencies = (
        get_scenes(arguments.data),
        defaultdict(CentreAp),
        defaultdict(list),
    )
    for scene, load_clips in scenes.items():
        for clip_index, clip in enumerate(tqdm(load_clips(), scene, disable=None, leave=False)):
            for name, run in methods.items():
                indices = select_scored_indices(name, scene, clip_index, len(clip))
                for index, (boxes, scores, latency) in zip(
                    indices, run(clip, indices), strict=True
                ):
                    metrics[name, scene].add_frame(boxes, scores, clip[index].labels)
                    latencies[name, scene].append(latency)
    rows = [
        (
            name,
            *(f"{metrics[name, scene].compute_average_precision():.3f}" for scene in scenes),
            f"{1e3 * np.median(latencies[name, 'Ground']):.1f}",
        )
        for name in methods
    ]
    print_table(("Method", *scenes, "ms at 720p"), rows)
    for name in {"`stdnet-lite`", "DETR"} & set(methods):
        print(f"labels for {name}:", {scene: metrics[name, scene].far_labels for scene in scenes})


if __name__ == "__main__":
    main()
