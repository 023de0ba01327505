"""Reads the detections, tracks and ground truth that a bag recorded, frame by frame."""

import posixpath
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from stdnet_ros.core.types import ScoreThresholds
from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations.types import (
    DEFAULT_CLASS,
    Annotation,
    BoxValidator,
    FrameAnnotations,
    GroundTruth,
)
from stdnet_ros.io.parsing import locate_errors
from stdnet_ros.io.results import FrameResult
from stdnet_ros.io.ros_messages import (
    read_detections,
    read_thresholds,
    read_visibility,
    to_nanoseconds,
)
from stdnet_ros.io.rosbag.source import DETECTION_TYPES, BagSource
from stdnet_ros.io.sources import Frame
from stdnet_ros.io.visualization import BoxOverlay, get_detection_overlays


class _StampedTopic:
    """Indexes a topic's serialized messages by header stamp. Each can be popped once."""

    def __init__(self, source: BagSource, topic: str) -> None:
        self._source, self.topic, self._is_matched = source, topic, False
        self._queues: dict[int, list[tuple[int, bytes]]] = defaultdict(list)
        self._numeric_ids: dict[str, int] = {}
        self.box_count = 0
        for _, log_time_ns, payload in source.bag.read_records([topic]):
            with locate_errors(source.path):
                message = source.bag.decode_message(topic, payload)
            compressed = zlib.compress(payload, 1)  # most of a detection is a covariance of zeros
            self._queues[to_nanoseconds(message.header.stamp)].append((log_time_ns, compressed))
            self.box_count += len(getattr(message, "detections", ()))

    def pop_message(self, frame: Frame) -> tuple[int, Any]:
        """Returns the log time and the message with the frame's stamp, or (0, None)."""
        if not (queue := self._queues.get(frame.stamp_ns)):
            return 0, None
        (log_time_ns, compressed), self._is_matched = queue.pop(0), True
        return log_time_ns, self._source.bag.decode_message(self.topic, zlib.decompress(compressed))

    def pop_boxes(self, frame: Frame) -> list[BoxOverlay] | None:
        """Returns the boxes of the frame's Detection2DArray, with numeric ids."""
        if (message := self.pop_message(frame)[1]) is None:
            return None
        overlays = get_detection_overlays(read_detections(message))
        rows = zip(overlays, message.detections, strict=True)
        return [overlay._replace(id=self._parse_id(detection.id)) for overlay, detection in rows]

    def _parse_id(self, text: str) -> int:
        if text.isdecimal() and len(text) < 10:
            return int(text)
        return self._numeric_ids.setdefault(text, 10**9 + len(self._numeric_ids)) if text else -1

    def check_frames(self) -> None:
        if not self._is_matched:
            raise StdnetError(f"{self._source.path}: no stamp on {self.topic} matches a frame")


class RecordedDetections(_StampedTopic):
    """A detections topic, with the metadata and tracked_detections topics of its namespace."""

    def __init__(self, source: BagSource, requested: str) -> None:
        topics = source.bag.find_topics(DETECTION_TYPES)
        candidates = topics if requested else source.get_detection_topics()
        topic = source.bag.select_topic(requested, candidates, "detections", "--recorded-topic")
        super().__init__(source, topic)
        namespace = posixpath.dirname(topic)
        self._frame_infos = _StampedTopic(source, posixpath.join(namespace, "frame_info"))
        self._grids = _StampedTopic(source, posixpath.join(namespace, "frame_visibility"))
        self._tracks = _StampedTopic(source, posixpath.join(namespace, "tracked_detections"))
        self._has_tracks = self._tracks.topic in topics
        info_topic = posixpath.join(namespace, "vision_info")
        self._thresholds: list[tuple[int, ScoreThresholds | None]] = []  # with their log times
        for log_time_ns, message in source.bag.read_messages(info_topic):
            with suppress(StdnetError):  # the tracker node also ignores an invalid message
                self._thresholds.append((log_time_ns, read_thresholds(message)))

    def __call__(self, frame: Frame) -> FrameResult | None:
        """Returns None for a frame that the flight computer skipped."""
        log_time_ns, message = self.pop_message(frame)
        if message is None:
            return None
        detections = read_detections(message, self._frame_infos.pop_message(frame)[1])
        if (visibility := self._grids.pop_message(frame)[1]) is not None:
            info = replace(detections.info, visibility=read_visibility(visibility))
            detections = replace(detections, info=info)
        # A recorder can receive the latched vision_info after the first detections.
        while len(self._thresholds) > 1 and self._thresholds[1][0] <= log_time_ns:
            del self._thresholds[0]
        if self._thresholds:
            info = replace(detections.info, thresholds=self._thresholds[0][1])
            detections = replace(detections, info=info)
        tracks = (self._tracks.pop_boxes(frame) or []) if self._has_tracks else None
        latency_ms = (log_time_ns - frame.stamp_ns) / 1e6
        return FrameResult(frame, detections, stored_tracks=tracks, latency_ms=latency_ms)


class TopicLabels(_StampedTopic):
    """Ground truth from a Detection2DArray topic that has the frames' stamps."""

    def __init__(self, source: BagSource, requested: str) -> None:
        topics = source.bag.find_topics(DETECTION_TYPES)
        topic = source.bag.select_topic(requested, topics, "labels", "--labels-topic")
        super().__init__(source, topic)
        self._validator = BoxValidator(self.box_count)

    @property
    def warnings(self) -> list[str]:
        return self._validator.warnings

    def __call__(self, frame: Frame, size: tuple[int, int]) -> GroundTruth | None:
        if (rows := self.pop_boxes(frame)) is None:
            return None
        location = f"{self._source.path}, {self.topic}, frame {frame.number}"
        if not np.isfinite([row.box for row in rows]).all():
            raise StdnetError(f"{location}: a box is not finite")
        labels = [
            Annotation(location, row.box.tolist(), row.class_name or DEFAULT_CLASS, track_id=row.id)
            for row in rows
        ]
        return FrameAnnotations(location, labels).to_ground_truth(size, self._validator)
