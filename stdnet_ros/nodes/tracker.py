"""The tracker node: detections, calibration and attitude in; `tracks` and `status` out."""

import posixpath
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import CameraInfo, Imu
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray, VisionInfo
from visualization_msgs.msg import MarkerArray

from stdnet_ros.core.types import ScoreThresholds
from stdnet_ros.errors import StdnetError
from stdnet_ros.io import ros_messages
from stdnet_ros.msg import FrameInfo, Status, TrackArray, Visibility
from stdnet_ros.nodes.base import NodeSettings, PipelineNode
from stdnet_ros.nodes.messages import MESSAGES
from stdnet_ros.nodes.process import run_node
from stdnet_ros.nodes.subscription import LATCHED, is_remapped
from stdnet_ros.nodes.visualization import make_marker_array
from stdnet_ros.settings import setting
from stdnet_ros.tracking.settings import TrackerSettings
from stdnet_ros.tracking.status import STATUS_PERIOD_S
from stdnet_ros.tracking.synchronizer import INPUT_TIMEOUT_S, InputSynchronizer
from stdnet_ros.tracking.tracker import Tracker

_FRAME_DEPTH, _ATTITUDE_DEPTH = 30, 200  # of the subscriptions' queues
_INPUT_CHECK_PERIOD_S, _FAULT_LOG_PERIOD_S = 1.0, 30.0


@dataclass(frozen=True)
class TrackerNodeSettings(NodeSettings):
    rectified: bool = setting(False, "The image is rectified: use CameraInfo's P, not K and D.")


class TrackerNode(PipelineNode):
    def __init__(self) -> None:
        super().__init__("tracker", [TrackerSettings, TrackerNodeSettings])

    def configure_pipeline(self) -> None:
        settings = TrackerNodeSettings(**self.get_setting_values(TrackerNodeSettings))
        self._rectified = settings.rectified
        self._tracker = Tracker(**self.get_setting_values(TrackerSettings))
        self._epoch = secrets.randbits(63)  # not the time: a flight computer may boot in 1970
        self._tracks_publisher = self.add_publisher(TrackArray, "tracks")
        self._detections_publisher = self.add_publisher(Detection2DArray, "tracked_detections")
        self._classes_publisher = self.add_publisher(Detection2DArray, "track_classes")
        self._status_publisher = self.add_publisher(Status, "status")
        self._visibility_publisher = self.add_publisher(Visibility, "visibility")
        self._markers_publisher = self.add_publisher(MarkerArray, "markers")

    def activate_pipeline(self) -> None:
        self._tracker.reset()
        self._confirmed_count, self._frame_id = 0, ""
        self._thresholds: ScoreThresholds | None = None
        self._synchronizer = InputSynchronizer[Any](self._tracker, time.monotonic, self._rectified)
        topic = self._get_sibling_topics("vision_info", "frame_info")[0]
        subscription = self.create_subscription(VisionInfo, topic, self._on_vision_info, LATCHED)
        self.active_resources.callback(self.destroy_subscription, subscription)
        self._info_subscription = self.add_subscription(
            [("frame_info", FrameInfo)], self._on_frame_info, _FRAME_DEPTH
        )
        topic = self._get_sibling_topics("frame_visibility", "frame_info")[0]
        self._visibility_subscription = self.add_subscription(
            [(topic, Visibility)], self._on_frame_visibility, _FRAME_DEPTH
        )
        topics = self._get_sibling_topics("camera_info", "image")
        self.add_subscription([(topic, CameraInfo) for topic in topics], self._on_camera_info, 1)
        attitudes = [("attitude", message_type) for message_type in (Imu, Odometry, PoseStamped)]
        self._attitude_subscription = self.add_subscription(
            attitudes, self._on_attitude, _ATTITUDE_DEPTH
        )
        self._monitor = self.subscribe_with_diagnostics(
            [("detections", Detection2DArray)], self._on_detections, _FRAME_DEPTH, self._get_summary
        )
        self.add_steady_timer(INPUT_TIMEOUT_S / 2, self._track_ready_frames)
        self.add_steady_timer(STATUS_PERIOD_S, self._publish_status)
        self.add_steady_timer(_INPUT_CHECK_PERIOD_S, self._check_attitude_type)

    def apply_settings(self, changes: dict[str, Any]) -> None:
        self._tracker.adjust(**changes)

    def _get_sibling_topics(self, name: str, sibling: str) -> list[str]:
        """Returns the topics to try for `name`, which follows `sibling` unless it is remapped."""
        if is_remapped(self, name):
            return [name]
        namespace = posixpath.dirname(self.resolve_topic_name(sibling).removesuffix("/compressed"))
        return [posixpath.join(namespace, name), name]

    def _get_summary(self) -> dict[str, object]:
        return {"link": self._tracker.settings.link, "confirmed_tracks": self._confirmed_count}

    @contextmanager
    def _log_invalid_message(self, topic: str) -> Iterator[None]:
        try:
            yield
        except StdnetError as error:
            self.get_logger().error(f"refused {topic}: {error}", throttle_duration_sec=5.0)

    def _check_attitude_type(self) -> None:
        if mismatch := self._attitude_subscription.describe_type_mismatch():
            self.get_logger().error(mismatch, throttle_duration_sec=_FAULT_LOG_PERIOD_S)

    def _on_vision_info(self, message: VisionInfo) -> None:
        with self._log_invalid_message("vision_info"):
            self._thresholds = ros_messages.read_thresholds(message)

    def _on_camera_info(self, message: CameraInfo) -> None:
        with self._log_invalid_message("camera_info"):
            self._synchronizer.set_camera_info(message)

    def _on_attitude(self, message: Imu | Odometry | PoseStamped) -> None:
        with self._log_invalid_message("attitude"):
            self._tracker.attitude.add(*ros_messages.read_attitude(message))
        self._track_ready_frames()

    def _on_frame_info(self, message: FrameInfo) -> None:
        stamp = ros_messages.to_seconds(message.header.stamp)
        self._synchronizer.add_frame_info(stamp, ros_messages.read_frame_info(message))
        self._track_ready_frames()

    def _on_frame_visibility(self, message: Visibility) -> None:
        stamp = ros_messages.to_seconds(message.header.stamp)
        self._synchronizer.add_visibility(stamp, ros_messages.read_visibility(message))
        self._track_ready_frames()

    def _on_detections(self, message: Detection2DArray) -> None:
        self._synchronizer.add_frame(ros_messages.to_seconds(message.header.stamp), message)
        self._track_ready_frames()

    def _track_ready_frames(self) -> None:
        expect_info = self._info_subscription.has_publisher
        expect_visibility = self._visibility_subscription.has_publisher
        for message, info in self._synchronizer.pop_ready_frames(expect_info, expect_visibility):
            with self._monitor.monitor_frame(header := message.header):
                detections = ros_messages.read_detections(message)
                info = replace(info or detections.info, thresholds=self._thresholds)
                tracks = self._tracker.update(replace(detections, info=info))
                self._confirmed_count = sum(track.confirmed for track in tracks)
                self._frame_id = header.frame_id
                self._tracks_publisher.publish(MESSAGES.create_tracks(header, self._epoch, tracks))
                self._detections_publisher.publish(
                    MESSAGES.create_tracked_detections(header, tracks)
                )
                if self._classes_publisher.get_subscription_count():
                    self._classes_publisher.publish(MESSAGES.create_track_classes(header, tracks))
                if self._markers_publisher.get_subscription_count():
                    self._markers_publisher.publish(make_marker_array(header, tracks))

    def _publish_status(self) -> None:
        status = self._tracker.status()
        header = Header(stamp=self.get_clock().now().to_msg(), frame_id=self._frame_id)
        self._status_publisher.publish(MESSAGES.create_status(header, status, self._tracker.camera))
        if status.visibility is not None:
            self._visibility_publisher.publish(
                MESSAGES.create_visibility(header, status.visibility)
            )
        self._monitor.degraded_reason = status.reason


if __name__ == "__main__":
    sys.exit(run_node(TrackerNode))
