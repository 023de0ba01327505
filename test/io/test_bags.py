"""Reads bags from each recorder and storage format, including damaged ones."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
import zstandard
from mcap.reader import make_reader
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from stdnet_ros import Camera, StdnetError
from stdnet_ros.io.inputs import open_input
from stdnet_ros.io.rosbag.typestore import MESSAGES, create_message, get_ros2_typestore
from stdnet_ros.io.rosbag.writer import open_bag_writer
from stdnet_ros.io.sources import InputSettings

IMAGES = np.random.default_rng(0).integers(256, size=(12, 96, 128), dtype=np.uint8)
STAMPS = [10**18 + index * 10**8 for index in range(12)]
IMAGE = "sensor_msgs/msg/Image"


def make_image_message(index):
    return MESSAGES.create_image(MESSAGES.create_header(STAMPS[index], "nose"), IMAGES[index])


def serialize_image(index):
    return bytes(get_ros2_typestore().serialize_cdr(make_image_message(index), IMAGE))


def write_bag(path, indices=range(12), compression=None, **options):
    writer = rosbag2.Writer(path, version=9, **options)
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connection = writer.add_connection("/cam", IMAGE, typestore=get_ros2_typestore())
        for index in indices:
            writer.write(connection, STAMPS[index] + 5, serialize_image(index))
    return path


def write_chunked_mcap(path):
    """Uses the reference MCAP writer, with zstd chunks."""
    path = path.with_suffix(".mcap")
    with path.open("wb") as file:
        writer = McapWriter(file, chunk_size=20_000)
        writer.start("ros2")
        definition = get_ros2_typestore().generate_msgdef(IMAGE, ros_version=2)[0].encode()
        channel = writer.register_channel(
            "/cam", "cdr", writer.register_schema(IMAGE, "ros2msg", definition)
        )
        for index, stamp in enumerate(STAMPS):
            writer.add_message(channel, stamp, serialize_image(index), stamp)
        writer.finish()
    return path


def write_split_bag(path):
    path.mkdir()
    for index in range(12):
        part = write_bag(path.with_name(f"part{index}"), [index])
        (part / f"part{index}.db3").rename(path / f"flight_{index}.db3")
    return path


def write_humble_bag(path):
    with closing(sqlite3.connect(next(write_bag(path).glob("*.db3")))) as database:
        database.executescript(
            "DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;"
            "ALTER TABLE topics DROP COLUMN type_description_hash"
        )
    return path


def write_ros1_bag(path):
    types = get_typestore(Stores.ROS1_NOETIC)
    with rosbag1.Writer(path.with_suffix(".bag")) as writer:
        connection = writer.add_connection("/cam", IMAGE, typestore=types)
        info_type, header = "sensor_msgs/msg/CameraInfo", types.types["std_msgs/msg/Header"]
        info = create_message(
            info_type,
            header=header(0, MESSAGES.create_stamp(0), ""),
            width=128,
            height=96,
            k=np.array([110.0, 0, 64, 0, 110, 48, 0, 0, 1]),
        )
        info.D, info.K, info.R, info.P = info.d, info.k, info.r, info.p
        infos = writer.add_connection("/camera_info", info_type, typestore=types)
        writer.write(infos, STAMPS[0], types.serialize_ros1(info, info_type))
        for index, stamp in enumerate(STAMPS):
            message = make_image_message(index)
            message.header.seq = index
            writer.write(connection, stamp, types.serialize_ros1(message, IMAGE))
    return path.with_suffix(".bag")


def write_compressed_image_bag(path):
    with open_bag_writer(path) as write_message:
        for index, stamp in enumerate(STAMPS):
            fields = {"format": "jpeg", "data": cv2.imencode(".png", IMAGES[index])[1].ravel()}
            header = make_image_message(index).header
            write_message(
                "/cam/compressed",
                stamp,
                create_message("sensor_msgs/msg/CompressedImage", header=header, **fields),
            )
    return path


BAG_WRITERS = {
    "sqlite3": write_bag,
    "mcap": lambda path: write_bag(path, storage_plugin=rosbag2.StoragePlugin.MCAP),
    "single mcap file": write_chunked_mcap,
    "single db3 file": lambda path: next(write_bag(path).glob("*.db3")),
    "metadata path": lambda path: write_bag(path) / "metadata.yaml",
    "special characters": lambda path: write_bag(path).rename(path.with_name("flight #2, 100%?")),
    "zstd by file": lambda path: write_bag(path, compression="FILE"),
    "zstd by message": lambda path: write_bag(path, compression="MESSAGE"),
    "twelve splits, no metadata": write_split_bag,
    "humble": write_humble_bag,
    "ros 1": write_ros1_bag,
    "png labelled as jpeg": write_compressed_image_bag,
}


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("variant", BAG_WRITERS)
def test_bag_variants_give_equal_frames_and_are_not_modified(variant, tmp_path):
    path = BAG_WRITERS[variant](tmp_path / "flight")
    before, source = read_tree(tmp_path), open_input(path)
    frames = list(source)
    assert [(frame.number, frame.stamp_ns) for frame in frames] == list(enumerate(STAMPS, 1))
    assert np.array_equal([frame.image.reshape(96, 128) for frame in frames], IMAGES)
    assert variant != "ros 1" or Camera.from_info(frames[0].camera_info).width == 128
    assert (source.frame_count, source.frame_rate, source.warnings) == (12, 10, [])
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize("variant", ["single mcap file", "single db3 file"])
def test_truncated_bag_gives_readable_frames_and_a_warning(variant, tmp_path):
    path = BAG_WRITERS[variant](tmp_path / "flight")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * 0.93)])
    before, source = read_tree(tmp_path), open_input(path)
    frames = [frame.image[..., 0] for frame in source]
    assert 6 <= len(frames) <= 12
    assert np.array_equal(frames, IMAGES[: len(frames)])
    assert source.is_partial
    assert "only part of the bag" in source.warnings[0]
    assert read_tree(tmp_path) == before


def test_unreadable_bag_error_names_the_cause(tmp_path):
    path = next(BAG_WRITERS["zstd by file"](tmp_path / "flight").glob("*.zstd"))
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(StdnetError, match=r"flight\.db3\.zstd is damaged"):
        open_input(path)


def test_write_ahead_log_is_read(tmp_path):
    file = next(write_bag(tmp_path / "live", range(5)).glob("*.db3"))
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(
            "INSERT INTO messages VALUES (6, 1, ?, ?)", (STAMPS[5], serialize_image(5))
        )
        database.commit()
        shutil.copytree(file.parent, tmp_path / "crashed")
    before, source = read_tree(tmp_path / "crashed"), open_input(tmp_path / "crashed")
    assert (len(list(source)), source.is_partial) == (6, True)
    assert read_tree(tmp_path / "crashed") == before


def test_missing_split_gives_a_warning(tmp_path):
    metadata = write_bag(tmp_path / "flight") / "metadata.yaml"
    values = yaml.safe_load(metadata.read_text())
    values["rosbag2_bagfile_information"]["relative_file_paths"].append("flight_1.db3")
    metadata.write_text(yaml.safe_dump(values))
    assert "flight_1.db3 is missing" in open_input(metadata.parent).warnings[0]


def test_invalid_frame_is_counted_and_numbering_continues(tmp_path):
    with open_bag_writer(tmp_path / "flight") as write_message:
        for index in range(3):
            message = make_image_message(index)
            message.step -= index == 1
            write_message("/cam", STAMPS[index], message)
    source = open_input(tmp_path / "flight")
    assert [frame.number for frame in source] == [1, 3]
    assert "first frame 2: a 128x96 mono8 image cannot have a step of 127" in source.warnings[0]


def test_multiple_cameras_need_topic_setting(tmp_path):
    with open_bag_writer(tmp_path / "flight") as write_message:
        for index, topic in enumerate(["/front/image", "/rear/image", "/debug_image"]):
            write_message(topic, STAMPS[index], make_image_message(index))
    with pytest.raises(StdnetError, match=r"--topic: /front/image, /rear/image$"):
        open_input(tmp_path / "flight")
    (frame,) = open_input(tmp_path / "flight", InputSettings(topic="rear/image"))
    assert frame.stamp_ns == STAMPS[1]


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
@pytest.mark.parametrize("name", ["talker", "wbag", "multiple_files"])
def test_rosbag2_sample_bags_list_their_topics(storage, name):
    path = Path(__file__).parents[3] / "shared/data/rosbag2_samples" / storage / name
    if not path.is_dir():
        pytest.skip("rosbag2's samples are not in ../shared/data")
    with pytest.raises(
        StdnetError, match=r"no camera topic for --topic.*std_msgs/msg/String, [1-9]"
    ):
        open_input(path)


def test_result_bags_include_message_definitions(run_cli, bag, tmp_path):
    for _ in range(2):  # an earlier result may be replaced
        assert run_cli("track", bag, "--out", "out", "--format", "bag,mcap").returncode == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "flight.results",
        "flight.results.mcap",
    }
    metadata = yaml.safe_load((tmp_path / "out/flight.results/metadata.yaml").read_text())
    info = metadata["rosbag2_bagfile_information"]
    assert (info["version"], info["storage_identifier"]) == (8, "sqlite3")  # playable on Humble
    for path in (tmp_path / "out").iterdir():
        with AnyReader([path]) as reader:  # uses only the definitions stored in the bag
            last = {
                c.topic: reader.deserialize(data, c.msgtype) for c, _, data in reader.messages()
            }
        assert set(last) == {
            f"/{n}"
            for n in (
                "detections",
                "frame_info",
                "frame_visibility",
                "visibility",
                "label_info",
                "vision_info",
                "status",
                "tracks",
                "tracked_detections",
                "track_classes",
            )
        }
        assert len(last["/tracked_detections"].detections) == 2
        assert (last["/status"].causes, last["/tracks"].tracks[0].bearing_valid) == (0, True)
    with (tmp_path / "out/flight.results.mcap").open("rb") as file:
        schemas = make_reader(file, validate_crcs=True).get_summary().schemas.values()
    assert {schema.encoding for schema in schemas} == {"ros2msg"}


def test_results_are_atomic_and_never_replace_a_bag(run_cli, tmp_path):
    write_bag(tmp_path / "flight")
    write_bag(tmp_path / "flight.results")
    (tmp_path / "packed.mcap.zstd").write_bytes(zstandard.compress(b"no bag"))
    before = read_tree(tmp_path)
    for arguments in (
        ["flight", "--out", "."],
        ["flight", "--out", "flight"],
        ["packed.mcap.zstd", "--out", "o"],
    ):
        result = run_cli("detect", *arguments, "--format", "mot,bag,mcap")
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    with pytest.raises(KeyError), open_bag_writer(tmp_path / "new") as write_message:
        write_message("/cam", 1, make_image_message(0))
        raise KeyError
    assert read_tree(tmp_path) == before


def test_jpeg_is_decoded_as_luma_and_displayed_in_colour(tmp_path):
    red = cv2.imencode(".jpg", np.full((32, 48, 3), (0, 0, 200), np.uint8))[1].ravel()
    with open_bag_writer(tmp_path / "red.mcap") as write_message:
        header = MESSAGES.create_header(STAMPS[0], "nose")
        write_message(
            "/cam",
            STAMPS[0],
            create_message("sensor_msgs/msg/CompressedImage", header=header, data=red),
        )
    (frame,) = open_input(tmp_path / "red.mcap")
    assert frame.image == pytest.approx(np.full((32, 48), 0.299 * 200), abs=2)
    assert frame.display_image[0, 0] == pytest.approx([0, 0, 200], abs=3)
