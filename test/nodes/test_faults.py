"""Camera field cases, overload and backend faults on the running nodes."""

import os
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from field_cases import (
    CAMERA_INFO_TOPIC,
    CASES,
    IMAGE_TOPIC,
    FrameOutput,
    InvalidMessage,
    generate_sky_messages,
    make_image_message,
    make_sky_image,
)
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import DurabilityPolicy, QoSProfile
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage, Image
from stdnet_ros.msg import Status, TrackArray
from vision_msgs.msg import Detection2DArray, LabelInfo

from stdnet_ros.io.ros_messages import to_seconds
from stdnet_ros.nodes.messages import MESSAGES
from stdnet_ros.tracking.settings import TrackerSettings

PROFILE_PATH = Path(__file__).parents[2] / "config" / "fastdds.xml"
SMALL_FRAME_ARGUMENTS = "-p", "frame_sizes:=256x160"


def start_nodes(graph, *arguments, detector="detector"):
    return [
        graph.start_process(name, "-r", f"image:={IMAGE_TOPIC}", *SMALL_FRAME_ARGUMENTS, *arguments)
        for name in (detector, "tracker")
    ]


def warm_up(graph, camera, *outputs):
    """Publishes blank frames until discovery completes and every list in `outputs` is filled.

    Their size and stamps differ from those of every case, so the case starts a new sequence.
    """
    blank = np.full((24, 24), 128, np.uint8)

    def is_frame_processed():
        message = MESSAGES.create_image(MESSAGES.create_header(time.time_ns(), ""), blank)
        if camera.msg_type is CompressedImage:
            png = cv2.imencode(".png", blank)[1].tobytes()
            message = CompressedImage(header=message.header, data=png)
        camera.publish(message)
        graph.spin_for(0.3)
        return all(messages and messages[-1].header == message.header for messages in outputs)

    graph.wait_until(is_frame_processed)
    for messages in outputs:
        messages.clear()


def get_frame_counts(reports):
    statuses = [report.status[0] for report in reports if report.status[0].name == "/detector"]
    pairs = statuses[-1].values if statuses else []
    return {pair.key: int(pair.value) for pair in pairs if pair.key.startswith("frames_")}


@pytest.mark.parametrize("name", CASES)
def test_field_case_on_running_nodes(graph, name):
    """Runs with one remap of `image`, and with simulated time as from a looping bag."""
    generate_messages, check_outputs = CASES[name]
    detector, _ = start_nodes(graph, "-p", "use_sim_time:=true")
    detections = graph.subscribe_topic(Detection2DArray, "detections")
    tracks = graph.subscribe_topic(TrackArray, "tracks")
    statuses = graph.subscribe_topic(Status, "status")
    reports = graph.subscribe_topic(DiagnosticArray, "/diagnostics")
    inputs, clock = (
        list(generate_messages(MESSAGES)),
        graph.node.create_publisher(Clock, "/clock", 1),
    )
    types = {topic: type(item) for topic, item in inputs if not isinstance(item, InvalidMessage)}
    publishers = {topic: graph.create_publisher(types[topic], topic) for topic in types}
    camera = next(topic for topic in types if topic != CAMERA_INFO_TOPIC)
    warm_up(graph, publishers[camera], detections, tracks)
    for topic, message in inputs:
        if isinstance(message, InvalidMessage):
            publishers[topic].publish(message.message)
            graph.wait_until(
                lambda cause=message.cause: any(cause in r.status[0].message for r in reports)
            )
        elif topic == CAMERA_INFO_TOPIC:
            publishers[topic].publish(message)
            graph.spin_for(0.3)
        else:
            clock.publish(Clock(clock=message.header.stamp))
            output = graph.publish_and_wait(publishers[topic], message, tracks)
            assert output.header == message.header
    graph.wait_until(lambda: len(detections) == len(tracks))
    check_outputs(list(map(FrameOutput, detections, tracks)))
    if name == "zero_stamps":
        graph.wait_until(lambda: any(status.causes & Status.BAD_STAMPS for status in statuses))
    assert detector.poll() is None


def test_namespaces_are_isolated(graph):
    for name in ("left", "right"):
        graph.start_process("detector", *SMALL_FRAME_ARGUMENTS, "-r", f"__ns:=/{name}")
    left, right = (
        graph.subscribe_topic(Detection2DArray, f"/{name}/detections") for name in ("left", "right")
    )
    cameras = [graph.create_publisher(Image, f"/{name}/image") for name in ("left", "right")]
    graph.publish_and_wait(
        cameras[0], make_image_message(MESSAGES, 1, "mono8", make_sky_image()), left
    )
    graph.publish_and_wait(
        cameras[1], make_image_message(MESSAGES, 2, "mono8", make_sky_image()), right
    )
    assert [[message.header.stamp.sec for message in side] for side in (left, right)] == [[1], [2]]


CAMERA_SCRIPT = """
import time, numpy as np, rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image
from stdnet_ros.nodes.messages import MESSAGES
from stdnet_ros.nodes.process import init_ros

with init_ros():
    node = rclpy.create_node("camera")
    publisher = node.create_publisher(Image, "image", qos_profile_sensor_data)
    image = np.zeros((1080, 1920, 3), np.uint8)
    message = MESSAGES.create_image(MESSAGES.create_header(0, ""), image)
    while not publisher.get_subscription_count():
        time.sleep(0.05)
    time.sleep(1)
    start = time.monotonic()
    for index in range(110):
        time.sleep(max(start + index / 30 - time.monotonic(), 0))
        message.header.stamp = MESSAGES.create_stamp(time.time_ns())
        publisher.publish(message)
    time.sleep(1)
"""


@pytest.mark.skipif(os.environ.get("ROS_DISTRO") == "humble", reason="not limited to localhost")
def test_six_megabyte_frames_arrive_with_the_shipped_profile(graph, tmp_path, set_dds_profile):
    graph.start_process("detector", "-p", "frame_sizes:=1920x1080")
    outputs = graph.subscribe_topic(Detection2DArray, "detections")
    reports = graph.subscribe_topic(DiagnosticArray, "/diagnostics")
    (tmp_path / "camera.py").write_text(CAMERA_SCRIPT)
    set_dds_profile(PROFILE_PATH)
    camera = graph.start_process(tmp_path / "camera.py")
    graph.wait_until(lambda: camera.poll() is not None)
    report_count = len(reports)
    graph.wait_until(lambda: len(reports) > report_count)
    assert get_frame_counts(reports)["frames_processed"] == len(outputs)
    assert sum(get_frame_counts(reports).values()) > 0.99 * 110


def test_a_backlog_is_skipped_and_counted(graph):
    detector = graph.start_process("detector", *SMALL_FRAME_ARGUMENTS)
    outputs = graph.subscribe_topic(Detection2DArray, "detections")
    reports = graph.subscribe_topic(DiagnosticArray, "/diagnostics")
    camera = graph.create_publisher(Image, "image", 50)
    # A large frame of a new size keeps the detector busy while the other frames queue up.
    camera.publish(make_image_message(MESSAGES, 1, "mono8", np.zeros((2160, 3840), np.uint8)))
    for _, message in generate_sky_messages(MESSAGES, range(2, 32)):
        camera.publish(message)
    graph.wait_until(lambda: sum(get_frame_counts(reports).values()) == 31)
    assert outputs[-1].header.stamp.sec == 31
    assert get_frame_counts(reports)["frames_skipped"] == 31 - len(outputs) > 20
    assert detector.poll() is None


PATCHED_DETECTOR_SCRIPT = """
import sys, time
from stdnet_ros.nodes.detector import DetectorNode
from stdnet_ros.nodes.process import run_node
from stdnet_ros.inference.pipelines.lite import LitePipeline

call_indices, call_pipeline = iter(range(999)), LitePipeline.__call__
LitePipeline.__call__ = lambda *args: ({}) or call_pipeline(*args)
sys.exit(run_node(DetectorNode))
"""


def test_a_backend_error_shows_in_the_status_and_the_node_recovers(graph, tmp_path):
    (tmp_path / "failing.py").write_text(
        PATCHED_DETECTOR_SCRIPT.format("next(call_indices) == 4 and 1 / 0")
    )
    start_nodes(graph, "-p", "blind_after:=5.0", detector=tmp_path / "failing.py")
    tracks = graph.subscribe_topic(TrackArray, "tracks")
    statuses = graph.subscribe_topic(Status, "status")
    camera = graph.create_publisher(Image, IMAGE_TOPIC)
    for _, message in generate_sky_messages(MESSAGES, np.arange(1, 2, 0.1)):
        graph.publish_and_wait(camera, message, tracks)
    graph.wait_until(
        lambda: any("failed: division by zero" in status.reason for status in statuses)
    )
    graph.wait_until(lambda: statuses[-1].level == Status.OK)
    assert [(track.id, len(track.tubelet)) for track in tracks[-1].tracks] == [(1, 10)]


def test_output_age_under_overload_is_below_two_inferences_and_one_frame(graph, tmp_path):
    (tmp_path / "slow.py").write_text(PATCHED_DETECTOR_SCRIPT.format("time.sleep(0.2)"))
    graph.start_process(tmp_path / "slow.py", *SMALL_FRAME_ARGUMENTS)
    ages, camera = [], graph.create_publisher(Image, "image")

    def record_age(output):
        ages.append(time.time() - to_seconds(output.header.stamp))

    graph.node.create_subscription(Detection2DArray, "detections", record_age, 10)
    for _ in range(60):
        camera.publish(make_image_message(MESSAGES, time.time(), "mono8", make_sky_image()))
        graph.spin_for(1 / 30)
    assert len(ages) > 5
    assert 0.2 < min(ages) <= max(ages) < 2 * 0.2 + 1 / 30


def test_thresholds_change_while_running(graph):
    start_nodes(graph, "-p", "confirm_score:=1.0")
    tracks = graph.subscribe_topic(TrackArray, "tracks")
    detections = graph.subscribe_topic(Detection2DArray, "detections")
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    labels = graph.subscribe_topic(LabelInfo, "label_info", latched)
    camera = graph.create_publisher(Image, IMAGE_TOPIC)
    frames = generate_sky_messages(MESSAGES, np.arange(1, 2, 0.1))

    def process_next_frame():
        output = graph.publish_and_wait(camera, next(frames)[1], tracks)
        return [(track.id, track.state) for track in output.tracks]

    assert [process_next_frame() for _ in range(5)][-1] == [(1, 0)]
    assert graph.set_parameter("tracker", "confirm_score", 0.5).successful
    assert process_next_frame() == [(1, 1)]
    assert graph.set_parameter("detector", "min_score", 1.0).successful
    assert process_next_frame() == [(1, 2)]
    graph.wait_until(lambda: labels[-1].threshold == 1 and not detections[-1].detections)
    (descriptor,) = graph.call_service(
        DescribeParameters, "/tracker/describe_parameters", names=["window"]
    ).descriptors
    assert descriptor.integer_range[0].to_value == 16
    assert descriptor.description == TrackerSettings.get_specs()["window"].description
