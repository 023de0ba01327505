"""The detector node: subscribes to `image`, and publishes `detections` and their metadata."""

import re
import sys
from dataclasses import dataclass
from typing import Any

from builtin_interfaces.msg import Time
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection2DArray, LabelInfo, VisionInfo

from stdnet_ros.core.image import parse_sizes
from stdnet_ros.errors import StdnetError
from stdnet_ros.inference.detector import MAX_CACHED_SIZES, Detector, DetectorSettings
from stdnet_ros.io.ros_messages import read_image, to_seconds
from stdnet_ros.msg import FrameInfo, Visibility
from stdnet_ros.nodes.base import NodeSettings, PipelineNode
from stdnet_ros.nodes.messages import MESSAGES
from stdnet_ros.nodes.process import run_node
from stdnet_ros.nodes.subscription import LATCHED, NEWEST_ONLY, get_image_candidates
from stdnet_ros.nodes.visualization import DebugImagePublisher
from stdnet_ros.settings import setting

_ROS_NAME = re.compile(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)


@dataclass(frozen=True)
class DetectorNodeSettings(NodeSettings):
    frame_sizes: str = setting(
        "1280x720",
        f"Up to {MAX_CACHED_SIZES} frame sizes to compile the model for on configure, such as "
        "1280x720, 640x512. Other sizes work too, but their first frame is slow.",
    )
    cameras: str = setting(
        "", "Camera names, such as front, rear. Each camera has its own topics, such as NAME/image."
    )


class DetectorNode(PipelineNode):
    def __init__(self) -> None:
        super().__init__("detector", [DetectorSettings, DetectorNodeSettings])

    def configure_pipeline(self) -> None:
        settings = DetectorNodeSettings(**self.get_setting_values(DetectorNodeSettings))
        sizes, names = parse_sizes(settings.frame_sizes), _parse_camera_names(settings.cameras)
        if len(sizes) > MAX_CACHED_SIZES:
            raise StdnetError(f"frame_sizes takes up to {MAX_CACHED_SIZES} sizes, not {len(sizes)}")
        detector = Detector(**self.get_setting_values(DetectorSettings))
        for size in sizes:  # a restart in flight must not wait for TensorRT engines
            detector.prepare(*size, wait=False)
        log = self.get_logger()
        if detector.gpu_unused:
            log.warning(str(detector))
        else:
            log.info(str(detector))
        self._streams = [_CameraStream(self, name, detector.for_another_camera()) for name in names]
        self.configured_resources.callback(self._streams.clear)

    def activate_pipeline(self) -> None:
        for stream in self._streams:
            stream.subscribe_to_images()

    def apply_settings(self, changes: dict[str, Any]) -> None:
        for stream in self._streams:
            stream.set_min_score(changes["min_score"])


def _parse_camera_names(cameras: str) -> list[str]:
    names = re.findall(r"[^\s,;]+", cameras)
    if len(set(names)) < len(names) or not all(map(_ROS_NAME.fullmatch, names)):
        raise StdnetError(f"cameras must be distinct ROS names, as in front, rear; not {cameras!r}")
    return names or [""]


class _CameraStream:
    """One camera's topics and detector state. The executor serves the cameras round-robin."""

    def __init__(self, node: PipelineNode, name: str, detector: Detector) -> None:
        self._node, self._name, self._detector = node, name, detector
        self._prefix = prefix = f"{name}/" if name else ""
        self._detections_publisher = node.add_publisher(Detection2DArray, f"{prefix}detections")
        self._frame_info_publisher = node.add_publisher(FrameInfo, f"{prefix}frame_info")
        self._visibility_publisher = node.add_publisher(Visibility, f"{prefix}frame_visibility")
        self._debug_publisher = DebugImagePublisher(node, prefix)
        self._label_publisher = node.add_publisher(LabelInfo, f"{prefix}label_info", LATCHED)
        self.set_min_score(detector.min_score)
        vision_info = MESSAGES.create_vision_info(detector.bundle.name, detector.thresholds)
        node.add_publisher(VisionInfo, f"{prefix}vision_info", LATCHED).publish(vision_info)

    def subscribe_to_images(self) -> None:
        self._detector.reset()
        self._previous_stamp, self._dropped_region_count = Time(), 0
        self._node.active_resources.callback(self._debug_publisher.reset)
        candidates = get_image_candidates(self._node, f"{self._prefix}image")
        self._monitor = self._node.subscribe_with_diagnostics(
            candidates, self._on_image, NEWEST_ONLY, self._get_diagnostic_values, self._name
        )

    def set_min_score(self, min_score: float | None) -> None:
        """Sets the threshold, or the model's default for None, and publishes `label_info`."""
        bundle, header = self._detector.bundle, Header(stamp=self._node.get_clock().now().to_msg())
        self._detector.min_score = threshold = bundle.min_score if min_score is None else min_score
        self._label_publisher.publish(MESSAGES.create_label_info(header, bundle.classes, threshold))

    def _get_diagnostic_values(self) -> dict[str, object]:
        return {
            "model": self._detector.bundle.name,
            "backend": self._detector.backend,
            "precision": self._detector.precision,
            "gpu_unused": self._detector.gpu_unused,
            "regions_left_out": self._dropped_region_count,
        }

    def _on_image(self, message: Image | CompressedImage) -> None:
        header = message.header
        with self._monitor.monitor_frame(header):
            image = read_image(message, self._detector.bundle.uses_colour)
            detections = self._detector.detect(image, to_seconds(header.stamp))
            info = detections.info
            info_message = MESSAGES.create_frame_info(header, info, self._previous_stamp)
            self._frame_info_publisher.publish(info_message)
            self._visibility_publisher.publish(MESSAGES.create_visibility(header, info.visibility))
            self._detections_publisher.publish(MESSAGES.create_detections(header, detections))
            self._previous_stamp, self._dropped_region_count = header.stamp, info.regions_left_out
            self._monitor.degraded_reason = info.degraded
            self._debug_publisher.add_frame(message, detections)


if __name__ == "__main__":
    sys.exit(run_node(DetectorNode))
