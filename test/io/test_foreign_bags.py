"""Bags that rosbag2 did not write, or that have older message layouts."""

import struct

import numpy as np
import pytest
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1
from rosbags.typesys import Stores, get_typestore

from stdnet_ros import StdnetError
from stdnet_ros.io.inputs import open_input
from stdnet_ros.io.ros_messages import read_detections
from stdnet_ros.io.rosbag.reader import BagReader
from stdnet_ros.io.rosbag.typestore import MESSAGES, get_ros2_typestore

IMAGE, DETECTIONS = "sensor_msgs/msg/Image", "vision_msgs/msg/Detection2DArray"
PIXELS = np.arange(48, dtype=np.uint8).reshape(6, 8)


def serialize_image(encoding):
    message = MESSAGES.create_image(MESSAGES.create_header(10**9, "nose"), PIXELS)
    if encoding == "cdr":
        return bytes(get_ros2_typestore().serialize_cdr(message, IMAGE))
    message.header.seq = 0
    return bytes(get_typestore(Stores.ROS1_NOETIC).serialize_ros1(message, IMAGE))


def write_mcap(path, profile, *channels):
    """Each channel has a type name, a schema encoding, a message encoding and one payload."""
    with path.open("wb") as file:
        (writer := McapWriter(file)).start(profile)
        for index, (type_name, schema_encoding, encoding, payload) in enumerate(channels):
            schema_id = writer.register_schema(type_name, schema_encoding, b"")
            channel_id = writer.register_channel(f"/topic{index}", encoding, schema_id)
            writer.add_message(channel_id, 10**9, payload, 10**9)
        writer.finish()
    return path


@pytest.mark.parametrize("profile", ["", "ros1", "ros2"])
def test_mcap_of_any_profile_is_whole(tmp_path, profile):
    channel = IMAGE, "ros2msg", "cdr", serialize_image("cdr")
    if profile == "ros1":
        channel = "sensor_msgs/Image", "ros1msg", "ros1", serialize_image("ros1")
    telemetry = "Battery", "jsonschema", "json", b"{}"
    source = open_input(write_mcap(tmp_path / "a.mcap", profile, telemetry, channel))
    assert [frame.image.squeeze().tolist() for frame in source] == [PIXELS.tolist()]
    assert (source.is_partial, source.warnings) == (False, [])


def test_unsupported_serialization_is_named_in_error(tmp_path):
    path = write_mcap(tmp_path / "a.mcap", "", ("foxglove.RawImage", "protobuf", "protobuf", b""))
    with pytest.raises(StdnetError, match=r"a\.mcap: .*foxglove.RawImage as protobuf, 1\)$"):
        open_input(path)


def test_ros1_image_may_have_appended_fields(tmp_path):
    with rosbag1.Writer(tmp_path / "a.bag") as writer:
        connection = writer.add_connection("/a", IMAGE, typestore=get_typestore(Stores.ROS1_NOETIC))
        writer.write(connection, 10**9, serialize_image("ros1") + struct.pack("<f", 0.001))
    (frame,) = open_input(tmp_path / "a.bag")
    assert np.array_equal(frame.image.squeeze(), PIXELS)


def serialize_old_detections(encoding):
    """Two detections in Foxy's or ROS 1's layout, each with a `source_img`."""
    data = bytearray()

    def pack_values(code, *values):
        for value in values:
            data.extend(bytes(-len(data) % struct.calcsize(code) if encoding == "cdr" else 0))
            data.extend(struct.pack(f"<{code}", value))

    def pack_string(text):
        encoded = text.encode() + b"\0" * (encoding == "cdr")
        pack_values("I", len(encoded))
        data.extend(encoded)

    def pack_header():
        pack_values("I", *[0] * (encoding == "ros1"), 5, 0)
        pack_string("nose")

    pack_header()
    pack_values("I", 2)
    for _ in range(2):
        pack_header()
        pack_values("I", 1)
        pack_string("3") if encoding == "cdr" else pack_values("q", 3)
        pack_values("d", 0.75, *[0] * 43, 30, 15, 0, 20, 10)  # score, pose with covariance, box
        pack_header()
        pack_values("I", 0, 0)
        pack_string("")
        pack_values("B", 0)
        pack_values("I", 0, 0)
        if encoding == "cdr":
            pack_values("B", 0)
            pack_string("")
    return b"\0\1\0\0" * (encoding == "cdr") + bytes(data)


@pytest.mark.parametrize(("profile", "encoding"), [("ros2", "cdr"), ("ros1", "ros1")])
def test_old_vision_msgs_are_read(tmp_path, profile, encoding):
    channel = DETECTIONS, f"{profile}msg", encoding, serialize_old_detections(encoding)
    ((_, message),) = BagReader(write_mcap(tmp_path / "a.mcap", profile, channel)).read_messages(
        "/topic0"
    )
    detections = read_detections(message)
    assert detections.boxes.tolist() == [[20, 10, 40, 20]] * 2
    assert (detections.scores[0], detections.class_ids[0], detections.stamp) == (0.75, "3", 5)
    assert message.detections[0].id == ""


def test_invalid_detections_error_names_the_bag(run_cli, tmp_path):
    write_mcap(tmp_path / "a.mcap", "ros2", (DETECTIONS, "ros2msg", "cdr", b"\0\1\0\0"))
    stderr = run_cli("eval", "a.mcap", "--recorded", "--out", "out").stderr
    assert f"a.mcap: a message on /topic0 is not a valid {DETECTIONS}" in stderr
