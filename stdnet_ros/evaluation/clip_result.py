"""Accumulates what the metrics and the report need from one input."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stdnet_ros.core.boxes import get_centres, get_sizes
from stdnet_ros.evaluation.metrics.aot import AotFrame
from stdnet_ros.evaluation.metrics.matching import FALSE_POSITIVE, LabelledFrame
from stdnet_ros.evaluation.metrics.tracking import TrackingFrame
from stdnet_ros.evaluation.report.gallery import Gallery
from stdnet_ros.io.annotations.types import GroundTruth
from stdnet_ros.io.results import FrameResult
from stdnet_ros.io.sources import Frame
from stdnet_ros.tracking.tracker import filter_valid_detections

GALLERY_NAMES = "misses", "false_alarms", "tracks"
# A gallery shows one error per object, or per image cell, in each period.
_GALLERY_PERIOD_S, _GALLERY_CELL_PX = 5, 128


@dataclass(eq=False)
class ClipResult:
    """Stores boxes but no images, so it grows by a few kilobytes per frame."""

    name: str
    detection_source: str
    label_source: str
    classes: set[str]  # that the detections can have
    independent_frames: bool
    has_ranges: bool = False  # whether the labels allow the Airborne Object Tracking metrics
    frame_count: int = 0
    warnings: list[str] = field(default_factory=list)
    is_partial: bool = False
    wall_time_s: float = 0.0
    detection_count: int = 0
    times: list[float] = field(default_factory=list)  # of the processed frames
    latencies_ms: list[float] = field(default_factory=list)
    labelled_frames: list[LabelledFrame] = field(default_factory=list)
    tracking_frames: list[TrackingFrame] = field(default_factory=list)
    aot_frames: list[AotFrame] = field(default_factory=list)
    status_changes: list[tuple] = field(default_factory=list)  # time, level, reason
    track_spans: dict[int, dict[str, Any]] = field(default_factory=dict)
    galleries: dict = field(default_factory=lambda: {name: Gallery() for name in GALLERY_NAMES})

    def add(self, result: FrameResult, truth: GroundTruth | None) -> None:
        frame, detections = result.frame, filter_valid_detections(result.detections)
        self.times.append(frame.time)
        self.detection_count += len(detections)
        self.classes.update(detections.class_ids)
        if result.latency_ms is not None:
            self.latencies_ms.append(result.latency_ms)
        for time, status in result.statuses:
            if not self.status_changes or self.status_changes[-1][1] != status.level.name:
                self.status_changes.append((time, status.level.name, status.reason))
        overlays = result.get_overlays() if result.stored_tracks is None else result.stored_tracks
        tracks = [overlay for overlay in overlays if overlay.id >= 0]
        for track_id, box, score, *_ in tracks:
            span = self.track_spans.setdefault(track_id, {"id": track_id, "start": frame.time})
            span["end"], info = frame.time, {"score": float(score), "name": f"track {track_id}"}
            self.galleries["tracks"].add(track_id, float(score), frame, box, **info)
        if truth is None:
            return
        labelled = LabelledFrame(detections.boxes, detections.scores, detections.class_ids, truth)
        self.labelled_frames.append(labelled)
        self._add_errors(frame, labelled)
        if not self.independent_frames:
            boxes, ids = np.reshape([t.box for t in tracks], (-1, 4)), [t.id for t in tracks]
            self.tracking_frames.append(TrackingFrame.from_boxes(frame.time, truth, boxes, ids))
            if self.has_ranges:
                self.aot_frames.append(AotFrame.from_boxes(frame.time, truth, boxes, ids))

    def _add_errors(self, frame: Frame, labelled: LabelledFrame) -> None:
        """Ranks misses by lowest score and then largest size, and false alarms by highest score."""
        matches, (boxes, scores, names, truth) = labelled.match_detections(), labelled
        period = frame.number if self.independent_frames else frame.time // _GALLERY_PERIOD_S

        def get_key(box: np.ndarray, object_id: int = -1) -> tuple:
            cell = (get_centres(box) // _GALLERY_CELL_PX).tolist()
            return (period, *cell) if object_id < 0 else (period, object_id)

        misses, false_alarms = self.galleries["misses"], self.galleries["false_alarms"]
        label_scores = dict(zip(matches.tolist(), scores.tolist(), strict=True))
        for index, box in enumerate(truth.boxes):
            score, name = label_scores.get(index, 0.0), truth.class_names[index]
            key, rank = get_key(box, truth.track_ids[index]), 1e-6 * get_sizes(box).max() - score
            misses.add(key, rank, frame, box, score=score, name=name)
        for index in np.flatnonzero(matches == FALSE_POSITIVE).tolist():
            box, score, name = boxes[index], float(scores[index]), names[index] if names else ""
            false_alarms.add(get_key(box), score, frame, box, score=score, name=name)
