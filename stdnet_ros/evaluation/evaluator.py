"""Runs a detector, or reads stored detections, against labels."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from stdnet_ros.core.image import MAX_SIDE
from stdnet_ros.errors import StdnetError
from stdnet_ros.evaluation.clip_result import ClipResult
from stdnet_ros.evaluation.metrics.detection import compute_detection_metrics
from stdnet_ros.evaluation.metrics.matching import LabelledFrame
from stdnet_ros.inference.detector import Detector
from stdnet_ros.io.annotations.dataset import Sample, read_sample_images
from stdnet_ros.io.annotations.discovery import find_labels
from stdnet_ros.io.annotations.matching import FileLabels
from stdnet_ros.io.inputs import open_input
from stdnet_ros.io.results.readers import StoredDetections
from stdnet_ros.io.sources import FrameSource, read_image
from stdnet_ros.runner.replay import Replay
from stdnet_ros.tracking.viterbi import rescore_detections

EVAL_MIN_SCORE = 0.01  # the detector's `min_score` for measuring AP
_GROUND_TRUTH_TOPIC = "/ground_truth"


def evaluate_samples(detector: Detector, samples: list[Sample]) -> dict[str, Any]:
    """Returns the per-class detection metrics. The detector is reset at each sequence and still."""
    frames, sequence_id = [], None
    reference_offset_s = detector.bundle.config.input.reference_offset_s
    for sample, image in tqdm(read_sample_images(samples), "scoring", len(samples), disable=None):
        if not sample.frame_number or sample.sequence_id != sequence_id:
            detector.reset()
        if sample.reference_path:
            detector.detect(read_image(sample.reference_path), -reference_offset_s)
        output = detector.detect(image, sample.frame_number / sample.frame_rate)
        sequence_id, truth = sample.sequence_id, sample.ground_truth
        frames.append(LabelledFrame(output.boxes, output.scores, output.class_ids, truth))
    metrics = compute_detection_metrics(frames, by_class=True)
    return {name: value for name, value in metrics.items() if name != "curves"}


@dataclass(frozen=True)
class Evaluator:
    """Replays an input against its labels. It is picklable, for worker processes."""

    replay: Replay = field(default_factory=Replay)
    labels: Path | None = None
    labels_topic: str = ""
    detections: Path | None = None  # stored detections to score instead of a model
    recorded: str | None = None  # a bag's detections topic to score; "" selects its only one

    def __call__(self, path: Path) -> ClipResult:
        start, replay, settings = time.perf_counter(), self.replay, self.replay.settings
        detect: Any
        if is_stored := self.detections or self.recorded is not None:
            source = open_input(path, replay.inputs, allow_no_camera=self.recorded is not None)
            classes = set[str]()
        else:
            source, detector, detect = replay.open_source(path)
            detection_source, classes = detector.bundle.name, set(detector.bundle.classes)
        labels, label_source = self._open_labels(source)
        if self.detections:
            detect = StoredDetections(self.detections, source, getattr(labels, "path", None))
            detection_source = self.detections.name
            if not settings.rate:
                detect.check_frame_step(settings.every)
        elif self.recorded is not None:
            from stdnet_ros.io.rosbag.recorded import RecordedDetections

            detect = RecordedDetections(_require_bag(source, "--recorded"), self.recorded)
            detection_source = "recorded in flight"
        clip = ClipResult(source.name, detection_source, label_source, classes, settings.stills)
        clip.has_ranges = isinstance(labels, FileLabels) and labels.annotation_set.has_ranges
        for result in replay.iter_results(source, detect):
            frame, info = result.frame, result.detections.info
            size = info.width or MAX_SIDE, info.height or MAX_SIDE  # for a bag without images
            size = size if frame.image is None else frame.size
            if result.tracks and (replay.tracker or {}).get("link") == "overlap":
                rescored = rescore_detections(result.detections, result.tracks)
                result = replace(result, detections=rescored)
            clip.add(result, labels(frame, size) if labels else None)
        for reader in filter(None, [labels, detect if is_stored else None]):
            reader.check_frames()
        if not clip.times or (labels and not clip.labelled_frames):
            raise StdnetError(f"{path}: no frame is both processed and labelled")
        clip.frame_count, clip.is_partial = source.frame_count or 0, source.is_partial
        clip.warnings = source.warnings + (labels.warnings if labels else [])
        clip.wall_time_s = time.perf_counter() - start
        return clip

    def _open_labels(self, source: FrameSource) -> tuple[Any, str]:
        """Returns `FileLabels`, `TopicLabels` or None, and the name of the file or topic."""
        if not self.labels_topic and (path := find_labels(source, self.labels)):
            return FileLabels(path, source), path.name
        has_default_topic = hasattr(source, "bag") and _GROUND_TRUTH_TOPIC in source.bag.topics
        if not self.labels_topic and not has_default_topic:
            return None, ""
        from stdnet_ros.io.rosbag.recorded import TopicLabels

        topic = self.labels_topic or _GROUND_TRUTH_TOPIC
        return TopicLabels(_require_bag(source, "--labels-topic"), topic), topic


def _require_bag(source: FrameSource, flag: str) -> Any:
    if not hasattr(source, "bag"):
        raise StdnetError(f"{source.path}: {flag} needs a bag as input")
    return source
