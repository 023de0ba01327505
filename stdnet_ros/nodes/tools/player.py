"""Publishes a frame source on a camera topic in real time."""

import itertools
import select
import sys
import time
from collections.abc import Callable, Iterator

from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image

from stdnet_ros.io.ros_messages import get_camera_info_topic
from stdnet_ros.io.sources import FrameSource
from stdnet_ros.nodes.messages import MESSAGES
from stdnet_ros.nodes.process import init_ros

_SETTLING_TIME_S = 0.4  # for a new subscriber to match the QoS, and for the last frame to arrive
_POLL_PERIOD_S = 0.02


def publish_frames(
    source: FrameSource,
    topic: str,
    frame_id: str,
    *,
    loop: bool,
    best_effort: bool,
    start_paused: bool,
    subscriber_timeout_s: float,
) -> Iterator[tuple[int, int]]:
    """Yields the number and the stamp in nanoseconds of each frame after publishing it.

    A calibration is published on the sibling `camera_info`, and a bag's attitude on `attitude`.
    """
    with init_ros([]) as shutdown:
        node = Node("player")
        reliability = ReliabilityPolicy.BEST_EFFORT if best_effort else ReliabilityPolicy.RELIABLE
        qos = QoSProfile(depth=5, reliability=reliability)
        image_publisher = node.create_publisher(Image, topic, qos)
        if getattr(source, "info_topic", "") or source.calibration:
            info_publisher = node.create_publisher(CameraInfo, get_camera_info_topic(topic), 5)
        if getattr(source, "attitude_topic", ""):
            attitude_publisher = node.create_publisher(PoseStamped, "attitude", 200)

        def sleep_until(deadline: float, is_done: Callable[[], object] = lambda: False) -> None:
            while not (shutdown.requested or is_done()) and (now := time.monotonic()) < deadline:
                time.sleep(min(deadline - now, _POLL_PERIOD_S))

        while start_paused and not shutdown.requested:
            start_paused = not select.select([sys.stdin], [], [], _POLL_PERIOD_S)[0]
        sleep_until(time.monotonic() + subscriber_timeout_s, image_publisher.get_subscription_count)
        start_time = time.monotonic() + _SETTLING_TIME_S
        start_stamp_ns = time.time_ns() + round(_SETTLING_TIME_S * 1e9)
        loop_offset_s = frame_time_s = 0.0
        first_frame = None
        for _ in itertools.count() if loop else range(1):
            for frame in source:
                first_frame = first_frame or frame
                frame_time_s = loop_offset_s + frame.time
                # One shift for all stamps preserves the offset between attitude and images.
                shift_ns = start_stamp_ns + round(loop_offset_s * 1e9) - first_frame.stamp_ns
                header = MESSAGES.create_header(frame.stamp_ns + shift_ns, frame_id)
                message = MESSAGES.create_image(header, frame.image)
                sleep_until(start_time + frame_time_s)
                if shutdown.requested:
                    return
                image_publisher.publish(message)  # first, or it evicts the rest from shared memory
                if frame.camera_info:
                    info_publisher.publish(MESSAGES.create_camera_info(header, frame.camera_info))
                for sample in frame.attitudes:
                    header = MESSAGES.create_header(round(sample.stamp * 1e9) + shift_ns, frame_id)
                    attitude_publisher.publish(MESSAGES.create_attitude(header, sample.quaternion))
                yield frame.number, frame.stamp_ns + shift_ns
            loop_offset_s = frame_time_s + 1 / source.frame_rate
        sleep_until(time.monotonic() + _SETTLING_TIME_S)
