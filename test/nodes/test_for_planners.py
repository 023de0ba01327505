"""The topics that a planner uses, and the example planner."""

import itertools
import runpy
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped, Quaternion, QuaternionStamped
from nav_msgs.msg import Odometry
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image, Imu
from std_msgs.msg import Header, String
from stdnet_ros.msg import Status, Track, TrackArray
from vision_msgs.msg import Detection2DArray
from visualization_msgs.msg import MarkerArray

from stdnet_ros import Camera, Detections, Tracker
from stdnet_ros.core.boxes import make_boxes
from stdnet_ros.io import ros_messages
from stdnet_ros.nodes.messages import MESSAGES
from stdnet_ros.tracking.status import Cause

PLANNER_PATH = Path(__file__).parents[2] / "examples" / "planner.py"
CAMERA_INFO = CameraInfo(
    width=640, height=360, k=[500.0, 0.0, 319.5, 0.0, 500.0, 179.5, 0.0, 0.0, 1.0]
)


def make_header(seconds):
    return Header(stamp=MESSAGES.create_stamp(round((100 + seconds) * 1e9)), frame_id="nose")


def make_attitude_message(message_type, header, quaternion):
    message = pose = message_type(header=header)
    while hasattr(pose, "pose"):
        pose = pose.pose
    pose.orientation = Quaternion(**dict(zip("xyzw", quaternion, strict=True)))
    return message


def start_camera(graph, topic="image"):
    """Publishes the result of the publisher's `make_image` at 30 Hz, unless that is None."""
    rng, frame_indices = np.random.default_rng(0), itertools.count()
    publisher = graph.create_publisher(Image, topic)
    publisher.make_noise = lambda: rng.integers(120, 124, (48, 64), np.uint8)
    publisher.make_image = publisher.make_noise

    def publish_frame():
        if publisher.make_image:
            publisher.publish(
                MESSAGES.create_image(make_header(next(frame_indices) / 30), publisher.make_image())
            )

    graph.node.create_timer(1 / 30, publish_frame)
    return publisher


@pytest.mark.parametrize("message_type", [Imu, Odometry, PoseStamped])
def test_late_attitude_gives_the_api_tracks_and_an_advisory(graph, message_type):
    graph.start_process("tracker", "-r", "image:=/camera/image_raw", "-p", "mount_pitch:=-5")
    graph.start_process(PLANNER_PATH)
    tracks = graph.subscribe_topic(TrackArray, "tracks")
    markers = graph.subscribe_topic(MarkerArray, "markers")
    statuses = graph.subscribe_topic(Status, "status")
    advisories = graph.subscribe_topic(String, "advisory")
    source = graph.create_publisher(Detection2DArray, "detections")
    calibration = graph.create_publisher(CameraInfo, "/camera/camera_info")
    autopilot = graph.create_publisher(message_type, "attitude", qos_profile_sensor_data)
    calibration.publish(CAMERA_INFO)
    graph.wait_until(lambda: statuses and statuses[-1].field_of_view_valid)
    assert statuses[-1].horizontal_field_of_view == pytest.approx(2 * np.arctan(320 / 500))
    assert advisories[-1].data.startswith("BLIND")

    tracker = Tracker(Camera.from_info(CAMERA_INFO), mount_pitch=-5)
    for index in range(40):
        header, yaw = make_header(index / 10), 0.1 * np.sin(index / 5)
        quaternion = [0.0, 0.0, float(np.sin(yaw / 2)), float(np.cos(yaw / 2))]
        tracker.attitude.add(ros_messages.to_seconds(header.stamp), quaternion)
        ray = np.array([[1, 0, 0.1]]) @ tracker.attitude.get_rotation(
            ros_messages.to_seconds(header.stamp)
        )
        box = make_boxes(tracker.camera.project_rays(ray), np.array([60, 25]) / (6 - index / 10))
        detections = Detections(
            box, np.array([0.9]), ros_messages.to_seconds(header.stamp), class_ids=["uav"]
        )
        source.publish(MESSAGES.create_detections(header, detections))
        graph.spin_for(0.01)
        autopilot.publish(make_attitude_message(message_type, header, quaternion))
        graph.wait_until(lambda index=index: len(tracks) > index)
        (expected,) = tracker.update(detections)
    (track,) = tracks[-1].tracks
    assert track.threat == expected.threat == Track.THREAT_COLLISION
    assert track.azimuth == pytest.approx(expected.bearing.azimuth)
    assert track.bearing_covariance[3] == pytest.approx(expected.bearing.elevation_sigma**2)
    assert track.line_of_sight_rate.y == pytest.approx(
        expected.line_of_sight_rate.vector[1], abs=1e-3
    )
    assert track.inverse_time_to_contact == pytest.approx(1 / 2.1, rel=0.15)
    assert (track.camera_fixed_valid, track.camera_fixed) == (True, False)
    assert tracks[0].tracks[0].inverse_time_to_contact_sigma == np.inf
    graph.wait_until(lambda: any(message.data.startswith("TURN RIGHT") for message in advisories))
    assert markers[-1].markers[-1].text == "#1:COLLISION"


def test_unsupported_attitude_type_is_logged_within_five_seconds(graph):
    tracker = graph.start_process("tracker")
    graph.subscribe_topic(Status, "status")
    graph.wait_until(lambda: graph.node.count_subscribers("attitude"))
    graph.node.create_publisher(QuaternionStamped, "attitude", 1)
    start = time.monotonic()
    message = "/attitude has the unsupported type geometry_msgs/msg/QuaternionStamped"
    graph.wait_until(lambda: message in tracker.read_log())
    assert time.monotonic() - start < 5


@pytest.mark.parametrize(
    ("level", "causes", "expected"),
    [
        (Status.OK, 0, "NO THREAT"),
        (Status.OK, Status.NO_ATTITUDE, "CAUTION"),
        (Status.OK, Status.NO_CALIBRATION, "CAUTION"),
        (Status.DEGRADED, Status.NO_ATTITUDE, "CAUTION"),
        (Status.BLIND, Status.NO_FRAMES, "BLIND"),
    ],
)
def test_planner_reports_no_threat_only_with_all_inputs(level, causes, expected):
    select_advisory = runpy.run_path(str(PLANNER_PATH))["select_advisory"]
    assert select_advisory(Status(level=level, causes=causes), []).startswith(expected)


def test_status_reports_each_fault_within_half_a_second_and_recovers(graph):
    graph.start_process("tracker")
    detector, statuses = graph.start_process("detector"), graph.subscribe_topic(Status, "status")
    graph.wait_until(lambda: statuses)
    assert (statuses[0].level, statuses[0].frame_age_valid) == (Status.BLIND, False)
    camera = start_camera(graph)

    def assert_blind(cause):
        count, start = len(statuses), time.time()
        graph.wait_until(lambda: statuses[-1].level == Status.BLIND and statuses[-1].causes & cause)
        # No status published more than 0.5 s after the fault may be OK.
        ok_stamps = [
            ros_messages.to_seconds(s.header.stamp)
            for s in statuses[count:]
            if s.level == Status.OK
        ]
        assert max(ok_stamps, default=start) < start + 0.5

    for make_image, cause in [
        (None, Status.NO_FRAMES),
        (lambda: np.full((48, 64), 90, np.uint8), Status.FROZEN),
        (lambda: camera.make_noise() // 20, Status.DARK),
        (lambda: camera.make_noise() + 132, Status.SATURATED),
    ]:
        graph.wait_until(lambda: statuses[-1].level == Status.OK)
        camera.make_image = make_image
        assert_blind(cause)
        camera.make_image = camera.make_noise
    graph.wait_until(lambda: statuses[-1].level == Status.OK)
    detector.send_signal(signal.SIGKILL)
    assert_blind(Status.NO_FRAMES)
    graph.start_process("detector")
    graph.wait_until(lambda: statuses[-1].level == Status.OK)
    assert statuses[-1].header.frame_id == "nose"
    assert all(getattr(Status, cause.name) == cause for cause in Cause)


def test_one_detector_serves_each_camera_fairly_when_overloaded(graph):
    graph.start_process(
        "detector",
        "-p",
        "cameras:=front, rear, left",
        "-p",
        "regions:=1024",
        "-p",
        "threads:=1",
    )
    names = "front", "rear", "left"
    outputs = [graph.subscribe_topic(Detection2DArray, f"{name}/detections") for name in names]
    reports = graph.subscribe_topic(DiagnosticArray, "/diagnostics")
    for name in names:
        start_camera(graph, f"{name}/image")
    graph.wait_until(lambda: all(outputs))
    initial_counts = np.array(list(map(len, outputs)))
    graph.wait_until(lambda: sum(map(len, outputs)) > initial_counts.sum() + 90)
    assert (np.array(list(map(len, outputs))) - initial_counts).min() >= 22
    graph.wait_until(
        lambda: {report.status[0].name for report in reports} == {f"/detector: {n}" for n in names}
    )


def test_debug_image_shows_tracks_only_while_subscribed(graph, simulated_frames):
    for name in ("detector", "tracker"):
        graph.start_process(name)
    statuses, camera = graph.subscribe_topic(Status, "status"), start_camera(graph)
    frames = itertools.cycle([*simulated_frames, *simulated_frames[-2:0:-1]])
    camera.make_image = lambda: next(frames).image
    graph.wait_until(lambda: statuses and statuses[-1].level == Status.OK)
    assert graph.node.count_subscribers("tracks") == 0
    debug_images = graph.subscribe_topic(Image, "debug_image")
    graph.wait_until(lambda: graph.node.count_subscribers("tracks") and len(debug_images) > 10)
    debug_image = ros_messages.read_image(debug_images[-1])
    assert debug_image.shape == (360 + 80, 640, 3)
    assert debug_image[-70:-10, 10:70].mean() > 60  # an inset
