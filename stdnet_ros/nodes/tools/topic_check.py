"""Checks a live camera topic, and recommends a fix for each problem."""

import time
from collections.abc import Iterator
from functools import partial
from operator import setitem
from typing import Any, NamedTuple

import numpy as np
import rclpy
from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy
from rclpy.validate_topic_name import validate_topic_name
from sensor_msgs.msg import CameraInfo, Image

from stdnet_ros.core.camera import Camera
from stdnet_ros.core.health import Health, classify_exposure
from stdnet_ros.core.image import LumaConverter
from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.io.ros_messages import get_camera_info_topic, read_image, to_seconds
from stdnet_ros.nodes.process import init_ros
from stdnet_ros.nodes.subscription import MatchedSubscription, get_image_candidates

_BEST_EFFORT_FIX = "give the camera's process config/fastdds.xml, or make its publisher reliable"
_DISCOVERY_TIMEOUT_S = 4.0


class CheckResult(NamedTuple):
    name: str
    measurement: str
    fix: str = ""
    passed: bool = False


def check_topic(topic: str, duration_s: float) -> Iterator[CheckResult]:
    """Subscribes to the image `topic` and its calibration for `duration_s` from the first frame."""
    times: list[tuple[float, float]] = []  # arrival time and stamp of each frame
    latest: dict[str, Any] = {}

    def on_image(message: Any) -> None:
        times.append((time.time(), to_seconds(message.header.stamp)))
        latest["image"] = message

    with init_ros([]) as shutdown:
        node = Node("stdnet_doctor")
        validate_topic_name(topic)
        topic = node.resolve_topic_name(topic)
        info_topic = get_camera_info_topic(topic.removesuffix("/compressed"))
        images = MatchedSubscription(node, get_image_candidates(node, topic), on_image, 30)
        MatchedSubscription(node, [(info_topic, CameraInfo)], partial(setitem, latest, "info"), 1)
        timeout = time.time() + _DISCOVERY_TIMEOUT_S
        while time.time() < (times[0][0] if times else timeout) + duration_s:
            if shutdown.requested:
                break
            rclpy.spin_once(node, timeout_sec=0.05)
        available_topics = images.format_available_topics()
    if not images.has_publisher and not times:
        yield CheckResult("topic", f"nothing publishes {topic}", f"try: {available_topics}")
        return
    is_best_effort = images.reliability == ReliabilityPolicy.BEST_EFFORT
    reliability = "best effort" if is_best_effort else "reliable"
    yield CheckResult("QoS", f"{images.resolved_topic} is {reliability}", passed=True)
    loss_fix = _BEST_EFFORT_FIX if is_best_effort else "check the camera's driver and connection"
    if len(times) < 3:
        yield CheckResult("rate", f"{len(times)} frames in {duration_s:g} s", loss_fix)
    else:
        yield from _check_image(latest["image"], latest.get("info"), info_topic)
        yield from _check_timing(np.array(times), loss_fix)


def _check_image(message: Any, info: Any, info_topic: str) -> Iterator[CheckResult]:
    encoding = message.encoding if isinstance(message, Image) else message.format
    try:
        image = read_image(message)
    except StdnetError as error:
        yield CheckResult("encoding", format_error(error), "change the driver's pixel format")
        return
    size, health = image.shape[1::-1], classify_exposure(image, LumaConverter()(image))
    yield CheckResult("encoding", "{}, {}x{}".format(encoding, *size), passed=True)
    fix = "check the lens cap and the exposure"
    yield CheckResult("exposure", health.name.lower(), fix, health == Health.OK)
    fix = "bearings need a calibration for this image size: see camera_calibration"
    try:
        camera = info and Camera.from_info(info)
    except StdnetError as error:
        yield CheckResult("calibration", format_error(error), fix)
        return
    if not camera:
        yield CheckResult("calibration", "K is zero" if info else f"nothing on {info_topic}", fix)
    else:
        text = f"{camera.width}x{camera.height}, {np.degrees(camera.field_of_view[0]):.1f} degrees"
        yield CheckResult("calibration", text, fix, (camera.width, camera.height) == size)


def _check_timing(times: np.ndarray, loss_fix: str) -> Iterator[CheckResult]:
    arrivals, stamps = times.T
    rate, intervals = (len(arrivals) - 1) / np.ptp(arrivals).clip(1e-6), np.diff(stamps)
    fix = "raise the frame rate, or the tracker's blind_after"
    yield CheckResult("rate", f"{rate:.1f} Hz", fix, rate >= 4)
    if invalid_count := int((intervals <= 0).sum()):
        text = f"{invalid_count} of {len(intervals)} are zero, repeated or out of order"
        yield CheckResult("stamps", text, "make the driver stamp each frame with its capture time")
        return
    age_s = float(np.median(arrivals - stamps))
    fix = "the attitude must be stamped with the same clock: see attitude_offset"
    yield CheckResult("stamps", f"{1e3 * age_s:.0f} ms behind this clock", fix, -0.02 < age_s < 0.5)
    expected_count = (intervals / np.percentile(intervals, 20)).round().clip(min=1).sum()
    loss = 1 - len(intervals) / expected_count
    yield CheckResult("losses", f"{loss:.1%}, from the gaps between stamps", loss_fix, loss <= 0.01)
