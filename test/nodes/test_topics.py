"""Topic names: remapping, and the warning about a missing publisher."""

import re
import time

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CompressedImage, Image
from stdnet_ros.msg import TrackArray
from vision_msgs.msg import Detection2DArray

from stdnet_ros.nodes.messages import MESSAGES

HEADER = MESSAGES.create_header(10**9, "nose")
BLANK_IMAGE = np.full((48, 64), 128, np.uint8)
RAW_MESSAGE = MESSAGES.create_image(HEADER, BLANK_IMAGE)
PNG_MESSAGE = CompressedImage(header=HEADER, data=cv2.imencode(".png", BLANK_IMAGE)[1].tobytes())


def make_swap_arguments(first, second):
    return ["-r", f"{first}:={second}", "-r", f"{second}:={first}"]


@pytest.mark.parametrize(
    ("topic", "message", "swapped_topics"),
    [
        ("image", RAW_MESSAGE, ["image"]),
        ("image/compressed", PNG_MESSAGE, ["image"]),
        ("image/compressed", PNG_MESSAGE, ["image", "image/compressed"]),
    ],
    ids=["raw", "compressed", "compressed-with-own-rule"],
)
def test_swapped_cameras_are_remapped_once(graph, topic, message, swapped_topics):
    arguments = ["-p", "cameras:=front, rear", "-p", "frame_sizes:=64x48"]
    for name in swapped_topics:
        arguments += make_swap_arguments(f"front/{name}", f"rear/{name}")
    graph.start_process("detector", *arguments)
    front = graph.subscribe_topic(Detection2DArray, "front/detections")
    rear = graph.subscribe_topic(Detection2DArray, "rear/detections")
    reports = graph.subscribe_topic(DiagnosticArray, "/diagnostics")
    camera = graph.create_publisher(type(message), f"rear/{topic}")
    expected = ("/detector: front", f"no messages received on /rear/{topic}")
    graph.wait_until(lambda: expected in [(r.status[0].name, r.status[0].message) for r in reports])
    camera.publish(message)
    graph.wait_until(lambda: front or rear)
    assert (len(front), len(rear)) == (1, 0)


def test_tracker_input_is_remapped_once(graph):
    process = graph.start_process("tracker", *make_swap_arguments("detections", "other"))
    tracks = graph.subscribe_topic(TrackArray, "tracks")
    source = graph.create_publisher(Detection2DArray, "other")
    assert graph.publish_and_wait(source, Detection2DArray(header=HEADER), tracks).header == HEADER
    assert "subscribed to /other" in process.read_log()


def test_debug_image_subscribes_to_the_remapped_tracks(graph):
    arguments = ["-p", "frame_sizes:=64x48", *make_swap_arguments("tracks", "other")]
    graph.start_process("detector", *arguments)
    images = graph.subscribe_topic(Image, "debug_image")
    graph.publish_and_wait(graph.create_publisher(Image, "image"), RAW_MESSAGE, images)
    graph.wait_until(lambda: graph.node.count_subscribers("other"))
    assert not graph.node.count_subscribers("tracks")


def test_wrong_topic_logs_the_available_topics_within_five_seconds(graph):
    graph.node.create_publisher(Image, "/camera/image_raw", 1)
    process = graph.start_process("detector", "-r", "image:=/camera/typo")
    graph.wait_until(lambda: "subscribed to /camera/typo" in process.read_log())
    start_time = time.monotonic()
    expected = "nothing publishes /camera/typo; topics of this type: /camera/image_raw"
    graph.wait_until(lambda: expected in process.read_log())
    assert time.monotonic() - start_time < 5


def test_node_with_a_publisher_logs_only_info_lines(graph):
    """Also covers the middleware's warning about a deprecated profile variable."""
    graph.node.create_publisher(Detection2DArray, "detections", 1)
    process = graph.start_process("tracker")
    reports = graph.subscribe_topic(DiagnosticArray, "/diagnostics")
    graph.wait_until(lambda: len(reports) > 4)
    assert re.fullmatch(r"(\[INFO\].*\n)+", process.read_log())
