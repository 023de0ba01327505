"""The running nodes give the same results as the API and as replay."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy, qos_profile_sensor_data
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header
from stdnet_ros.msg import FrameInfo, Track, TrackArray
from vision_msgs.msg import Detection2D, Detection2DArray, LabelInfo

from stdnet_ros import Tracker
from stdnet_ros.io import ros_messages
from stdnet_ros.io.rosbag.reader import BagReader
from stdnet_ros.nodes.messages import MESSAGES

CONFIG_PATH = Path(__file__).parents[2] / "config" / "stdnet.yaml"
BLANK_IMAGE = np.full((48, 64), 128, np.uint8)


def make_header(seconds):
    return Header(
        stamp=MESSAGES.create_stamp(1_800_000_000 * 10**9 + round(seconds * 1e9)), frame_id="nose"
    )


@pytest.mark.parametrize("name", ["stdnet-lite", "tinydet-s"])
def test_custom_classes_appear_in_class_id_and_label_info(graph, overfitted_bundle, name):
    from tiny_models import CLASSES, TRAINING_IMAGE

    graph.start_process(
        "detector", "-p", f"model:={overfitted_bundle(name)}", "-p", "frame_sizes:=128x64"
    )
    detections = graph.subscribe_topic(Detection2DArray, "detections")
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    labels = graph.subscribe_topic(LabelInfo, "label_info", latched)
    message = MESSAGES.create_image(make_header(0), TRAINING_IMAGE)
    output = graph.publish_and_wait(graph.create_publisher(Image, "image"), message, detections)
    left_to_right = sorted(
        output.detections[:2], key=lambda detection: detection.bbox.center.position.x
    )
    assert tuple(detection.results[0].hypothesis.class_id for detection in left_to_right) == CLASSES
    graph.wait_until(lambda: labels)
    class_map = [(entry.class_id, entry.class_name) for entry in labels[0].class_map]
    assert class_map == list(enumerate(CLASSES))


def test_replay_from_a_bag_equals_the_live_nodes(graph, bag, run_cli, tmp_path):
    """The bag's serialised messages are published unchanged, and the outputs are compared."""
    assert run_cli("track", bag, "--out", ".", "--format", "bag").returncode == 0
    for name in ("detector", "tracker"):
        graph.start_process(name, "-r", "image:=/camera/image_raw")
    outputs = {"/detections": Detection2DArray, "/frame_info": FrameInfo, "/tracks": TrackArray}
    live = {topic: graph.subscribe_topic(outputs[topic], topic) for topic in outputs}
    inputs = {
        "/attitude": PoseStamped,
        "/camera/camera_info": CameraInfo,
        "/camera/image_raw": Image,
    }
    publishers = {topic: graph.create_publisher(inputs[topic], topic) for topic in inputs}
    for topic, _, payload in BagReader(bag).read_records(["/attitude", "/camera/camera_info"]):
        publishers[topic].publish(bytes(payload))  # first, because images would delay them
    graph.spin_for(0.5)
    for topic, _, payload in BagReader(bag).read_records(["/camera/image_raw"]):
        graph.publish_and_wait(publishers[topic], bytes(payload), live["/tracks"])
    graph.wait_until(lambda: all(len(messages) == 30 for messages in live.values()))
    for message in live["/tracks"]:
        message.epoch = 1
    for topic, message_type in outputs.items():
        records = BagReader(tmp_path / "flight.results").read_records([topic])
        replayed = [deserialize_message(bytes(payload), message_type) for *_, payload in records]
        expected = flatten_message(live[topic])
        assert flatten_message(replayed) == pytest.approx(expected, rel=1e-9, abs=1e-9)
    assert any(track.line_of_sight_rate_valid for track in live["/tracks"][-1].tracks)


def flatten_message(value):
    if hasattr(value, "get_fields_and_field_types"):
        value = [getattr(value, name) for name in value.get_fields_and_field_types()]
    if isinstance(value, str):
        return list(value.encode())
    if np.isscalar(value):
        return [float(value)]
    return [leaf for item in value for leaf in flatten_message(item)]


def test_live_results_equal_api_results(graph, detector, simulated_frames):
    for name in ("detector", "tracker"):
        graph.start_process(
            name,
            "--params-file",
            str(CONFIG_PATH),
            "-r",
            "__ns:=/front",
            "-r",
            "image:=/camera/raw",
        )
    detections = graph.subscribe_topic(Detection2DArray, "/front/detections")
    infos = graph.subscribe_topic(FrameInfo, "/front/frame_info")
    tracks = graph.subscribe_topic(TrackArray, "/front/tracks")
    tracked = graph.subscribe_topic(Detection2DArray, "/front/tracked_detections")
    labels = graph.subscribe_topic(
        LabelInfo,
        "/front/label_info",
        QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL),
    )
    camera, tracker = graph.create_publisher(Image, "/camera/raw"), Tracker()
    for count, frame in enumerate(simulated_frames, 1):
        header = make_header(frame.stamp)
        camera.publish(MESSAGES.create_image(header, frame.image))
        graph.wait_until(
            lambda count=count: min(map(len, (detections, infos, tracks, tracked))) == count
        )
        assert detections[-1].header == infos[-1].header == tracks[-1].header == header
        expected_detections = detector.detect(frame.image, ros_messages.to_seconds(header.stamp))
        live = ros_messages.read_detections(detections[-1], infos[-1])
        assert live.boxes == pytest.approx(expected_detections.boxes, abs=1e-9)
        assert live.scores.tolist() == expected_detections.scores.tolist()
        assert np.array_equal(live.info.homography, expected_detections.info.homography)
        expected = tracker.update(expected_detections)
        assert [(t.id, t.state) for t in tracks[-1].tracks] == [(t.id, t.state) for t in expected]
        assert np.allclose([t.box for t in tracks[-1].tracks], [t.box for t in expected], atol=1e-6)
    confirmed = [track for track in tracks[-1].tracks if track.state == Track.CONFIRMED]
    assert [detection.id for detection in tracked[-1].detections] == [
        str(track.id) for track in confirmed
    ]
    assert len(confirmed) == 2
    assert any(info.homography_valid for info in infos)
    assert labels[0].class_map[0].class_name == confirmed[0].class_id == "flying"
    assert confirmed[0].tubelet[-1].stamp == header.stamp
    assert confirmed[0].threat == Track.THREAT_UNKNOWN
    assert not any(
        getattr(confirmed[0], name)
        for name in Track.get_fields_and_field_types()
        if name.endswith("_valid") and name != "camera_fixed_valid"
    )


def test_subscription_matches_publisher_qos_and_transport(graph):
    graph.start_process("detector")
    outputs = graph.subscribe_topic(Detection2DArray, "detections")
    raw = MESSAGES.create_image(make_header(0), BLANK_IMAGE)
    jpeg = CompressedImage(
        header=make_header(1), format="jpeg", data=cv2.imencode(".jpg", BLANK_IMAGE)[1].tobytes()
    )
    for topic, message, qos, reliability in [
        ("image", raw, qos_profile_sensor_data, ReliabilityPolicy.BEST_EFFORT),
        ("image", raw, 10, ReliabilityPolicy.RELIABLE),
        ("image/compressed", jpeg, 10, ReliabilityPolicy.RELIABLE),
    ]:
        camera = graph.create_publisher(type(message), topic, qos)
        output = graph.publish_and_wait(camera, message, outputs)
        assert (output.header, list(output.detections)) == (message.header, [])
        (subscription,) = graph.node.get_subscriptions_info_by_topic(f"/{topic}")
        assert subscription.qos_profile.reliability == reliability
        graph.node.destroy_publisher(camera)


def test_invalid_frame_is_reported_and_the_next_frame_is_processed(graph):
    graph.start_process("detector")
    outputs = graph.subscribe_topic(Detection2DArray, "detections")
    reports = graph.subscribe_topic(DiagnosticArray, "/diagnostics")
    camera = graph.create_publisher(Image, "image")
    camera.publish(Image(width=64, height=48, step=64, encoding="bgr8", data=bytes(10)))
    graph.wait_until(lambda: reports and "step of 64" in reports[-1].status[0].message)
    assert not outputs
    graph.publish_and_wait(camera, MESSAGES.create_image(make_header(0), BLANK_IMAGE), outputs)
    graph.wait_until(lambda: reports[-1].status[0].level == DiagnosticStatus.OK)
    values = {pair.key: pair.value for pair in reports[-1].status[0].values}
    assert (values["frames_processed"], values["frames_refused"]) == ("1", "1")
    # No further frames are published.
    graph.wait_until(lambda: reports[-1].status[0].level == DiagnosticStatus.ERROR)


def test_tracker_accepts_external_detections_and_restart_changes_epoch(graph):
    process = graph.start_process("tracker")
    tracks = graph.subscribe_topic(TrackArray, "tracks")
    source = graph.create_publisher(Detection2DArray, "detections")
    valid, invalid = Detection2D(), Detection2D()
    valid.bbox.size_x, valid.bbox.size_y, invalid.bbox.size_x = 6.0, 4.0, float("nan")
    for index in range(5):
        output = graph.publish_and_wait(
            source,
            Detection2DArray(header=make_header(index / 10), detections=[invalid, valid]),
            tracks,
        )
    assert [(track.id, track.state) for track in output.tracks] == [(1, Track.CONFIRMED)]
    process.terminate()
    assert process.wait(10) == 0
    graph.wait_until(lambda: not source.get_subscription_count())
    graph.start_process("tracker")
    graph.wait_until(source.get_subscription_count)
    graph.spin_for(0.5)
    empty = Detection2DArray(header=make_header(1))
    assert graph.publish_and_wait(source, empty, tracks).epoch != output.epoch
