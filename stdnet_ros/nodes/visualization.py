"""The `debug_image` topic, and markers for RViz."""

from typing import Any

import numpy as np
from geometry_msgs.msg import Point
from rclpy.duration import Duration
from sensor_msgs.msg import Image
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from stdnet_ros import msg
from stdnet_ros.core.types import Detections
from stdnet_ros.io.ros_messages import read_image
from stdnet_ros.io.visualization import BoxOverlay, draw_overlays, get_detection_overlays
from stdnet_ros.nodes.base import PipelineNode
from stdnet_ros.nodes.messages import MESSAGES
from stdnet_ros.tracking.track import Threat, Track

_RAY_LENGTH_M = 10.0  # fixed, because one camera measures no range
_THREAT_COLOURS = {
    Threat.UNKNOWN: ColorRGBA(r=0.7, g=0.7, b=0.7, a=1.0),
    Threat.CLEAR: ColorRGBA(r=0.2, g=0.8, b=0.3, a=1.0),
    Threat.POSSIBLE: ColorRGBA(r=1.0, g=0.7, b=0.0, a=1.0),
    Threat.COLLISION: ColorRGBA(r=1.0, g=0.1, b=0.1, a=1.0),
}


def get_confirmed_overlays(message: msg.TrackArray) -> list[BoxOverlay]:
    return [
        BoxOverlay(track.id, track.box, track.score, [sighting.box for sighting in track.tubelet])
        for track in message.tracks
        if track.state != msg.Track.TENTATIVE
    ]


class DebugImagePublisher:
    """Draws each frame's tracks, or its detections if no tracks arrive before the next frame.

    It subscribes to `tracks` only while `debug_image` has a subscriber.
    """

    def __init__(self, node: PipelineNode, topic_prefix: str) -> None:
        self._node, self._tracks_topic = node, f"{topic_prefix}tracks"
        self._publisher = node.add_publisher(Image, f"{topic_prefix}debug_image", 1)
        self._subscription: Any = None
        self._pending: tuple[Header, np.ndarray, Detections] | None = None

    def add_frame(self, message: Any, detections: Detections) -> None:
        if not self._publisher.get_subscription_count():
            self.reset()
            return
        if self._subscription is None:
            self._subscription = self._node.create_subscription(
                msg.TrackArray, self._tracks_topic, self._on_tracks, 1
            )
        self._publish_pending()
        self._pending = message.header, read_image(message, colour=True), detections
        if not self._node.count_publishers(self._node.resolve_topic_name(self._tracks_topic)):
            self._publish_pending()

    def reset(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._subscription = self._pending = None

    def _on_tracks(self, message: msg.TrackArray) -> None:
        if self._pending and self._pending[0].stamp == message.header.stamp:
            self._publish_pending(get_confirmed_overlays(message))

    def _publish_pending(self, overlays: list[BoxOverlay] | None = None) -> None:
        if self._pending:
            (header, image, detections), self._pending = self._pending, None
            overlays = get_detection_overlays(detections) if overlays is None else overlays
            self._publisher.publish(MESSAGES.create_image(header, draw_overlays(image, overlays)))


def make_marker_array(header: Header, tracks: list[Track]) -> MarkerArray:
    """Returns a ray and a label, coloured by threat, for each confirmed track with a bearing."""
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    common = {"header": header, "lifetime": Duration(seconds=1).to_msg()}
    for index, track in enumerate(tracks):
        if track.confirmed and track.bearing:
            x, y, z = (_RAY_LENGTH_M * component for component in track.bearing.ray)
            tip, colour = Point(x=x, y=y, z=z), _THREAT_COLOURS[track.threat]
            ray, label = (Marker(id=index, color=colour, **common) for _ in range(2))
            ray.ns, ray.type, ray.scale.x = "rays", Marker.LINE_LIST, 0.02
            label.ns, label.type, label.scale.z = "labels", Marker.TEXT_VIEW_FACING, 0.3
            ray.points, label.pose.position = [Point(), tip], tip
            label.text = f"#{track.id}:{track.threat.name}"
            markers += [ray, label]
    return MarkerArray(markers=markers)
