"""A bag's camera topic as frames, each with the calibration and attitudes recorded around it."""

import posixpath
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from stdnet_ros.core.types import AttitudeSample
from stdnet_ros.errors import StdnetError
from stdnet_ros.io.ros_messages import get_camera_info_topic, read_attitude
from stdnet_ros.io.rosbag.image_topic import ImageTopicDecoder
from stdnet_ros.io.rosbag.legacy import DETECTIONS_TYPE
from stdnet_ros.io.rosbag.packets import PACKET_DEFINITIONS
from stdnet_ros.io.rosbag.reader import BagReader
from stdnet_ros.io.sources import Frame, FrameSelector, FrameSource, InputSettings, get_input_name
from stdnet_ros.tracking.synchronizer import INPUT_TIMEOUT_S

DETECTION_TYPES = (DETECTIONS_TYPE,)
_IMAGE_TYPES = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage", *PACKET_DEFINITIONS
_ATTITUDE_TYPES = "sensor_msgs/msg/Imu", "nav_msgs/msg/Odometry", "geometry_msgs/msg/PoseStamped"
_MAX_BUFFERED_FRAMES, _MAX_BUFFERED_ATTITUDES = 32, 4096


def _strip_transport(topic: str) -> str:
    return re.sub("/(compressed|ffmpeg|foxglove)$", "", topic)


class BagSource(FrameSource):
    def __init__(
        self,
        path: Path,
        settings: InputSettings,
        colour: bool = False,
        allow_no_camera: bool = False,
    ) -> None:
        """With `allow_no_camera`, a bag of detections gives one imageless frame per message."""
        self.bag = bag = BagReader(path)
        self.path, self.name, self._colour = path, get_input_name(path), colour
        images = bag.find_topics(_IMAGE_TYPES)
        cameras = [
            topic
            for topic in images
            if not topic.endswith(("/debug_image", "/compressedDepth"))
            and (topic == _strip_transport(topic) or _strip_transport(topic) not in images)
        ]
        if allow_no_camera and not cameras and (topics := self.get_detection_topics()):
            self.topic = bag.select_topic(settings.topic, topics, "detections", "--topic")
        else:
            topics = images if settings.topic else cameras
            self.topic = bag.select_topic(settings.topic, topics, "camera", "--topic")
        self.frame_count = bag.message_counts[self.topic]
        self.info_topic = self._select_info_topic(settings.camera_info)
        self.attitude_topic = self._select_attitude_topic(settings.attitude)
        self._frame_errors: dict[int, str] = {}
        gaps = np.diff([time_ns for _, time_ns, _ in islice(bag.read_records([self.topic]), 16)])
        self.frame_rate = float(1e9 / max(np.median(gaps), 1e6)) if gaps.any() else settings.fps

    @property
    def warnings(self) -> list[str]:
        warnings, attitude_topics = [], ", ".join(self.bag.find_topics(_ATTITUDE_TYPES))
        if self.bag.read_error:
            warnings.append(f"only part of the bag was read: {self.bag.read_error}")
        if (self.info_topic or self.calibration) and not self.attitude_topic and attitude_topics:
            warnings.append(f"threat levels need --attitude, which could be {attitude_topics}")
        if errors := self._frame_errors:
            number, cause = next(iter(errors.items()))
            warnings.append(f"{len(errors)} frames were refused, first frame {number}: {cause}")
        return warnings

    @property
    def is_partial(self) -> bool:
        return bool(self.bag.read_error)

    def get_detection_topics(self) -> list[str]:
        """Returns the topics on which a detector published during the recording."""
        topics = self.bag.find_topics(DETECTION_TYPES)
        excluded = ("/tracked_detections", "/track_classes", "/ground_truth")
        return [topic for topic in topics if not topic.endswith(excluded)]

    def _select_info_topic(self, requested: str) -> str:
        topics = self.bag.find_topics(["sensor_msgs/msg/CameraInfo"])
        if requested:
            return self.bag.select_topic(requested, topics, "CameraInfo", "--camera-info")
        sibling = get_camera_info_topic(_strip_transport(self.topic))
        return sibling if sibling in topics else ""

    def _select_attitude_topic(self, requested: str) -> str:
        """The default is only a topic named `attitude`: another pose could give wrong threats."""
        topics = self.bag.find_topics(_ATTITUDE_TYPES)
        if requested:
            return self.bag.select_topic(requested, topics, "attitude", "--attitude")
        defaults = [topic for topic in topics if posixpath.basename(topic) == "attitude"]
        return defaults[0] if len(defaults) == 1 else ""

    def _read_frames(self, selector: FrameSelector) -> Iterator[Frame]:
        """Reads ahead of each frame for as long as the tracker's synchronizer may wait."""
        frames: deque[Frame] = deque()
        attitudes: deque[AttitudeSample] = deque(maxlen=_MAX_BUFFERED_ATTITUDES)
        decoder = ImageTopicDecoder(
            self.bag, self.topic, selector, self._colour, self._frame_errors
        )
        camera_info = None

        def pop_frame() -> Frame:
            frame = replace(frames.popleft(), camera_info=camera_info, attitudes=tuple(attitudes))
            attitudes.clear()
            return frame

        topics = {self.topic, self.info_topic, self.attitude_topic}
        for topic, log_time_ns, payload in self.bag.read_records(topics):
            while frames and (
                log_time_ns - frames[0].log_time_ns > INPUT_TIMEOUT_S * 1e9
                or len(frames) > _MAX_BUFFERED_FRAMES
            ):
                yield pop_frame()
            if topic == self.topic:
                frames += decoder.add_message(log_time_ns, payload)
                continue
            with suppress(StdnetError):  # the tracker's status reports the missing input
                message = self.bag.decode_message(topic, payload)
                if topic == self.info_topic:
                    camera_info = message
                else:
                    attitudes.append(AttitudeSample(*read_attitude(message), log_time_ns))
        frames += decoder.flush_frames()
        while frames:
            yield pop_frame()
        if not decoder.frame_count:
            raise StdnetError(f"{self.path}: no frame can be read: {'; '.join(self.warnings)}")
