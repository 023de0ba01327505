"""Camera inputs and faults in bag replay. nodes/test_faults.py runs the same cases live."""

import json
import resource
import struct
import subprocess
import sys
import zlib
from fractions import Fraction

import av
import cv2
import numpy as np
import onnx
import pytest
from field_cases import (
    CASES,
    IMAGE_TOPIC,
    TARGET_CENTRE,
    FrameOutput,
    InvalidMessage,
    generate_thermal_counts,
    make_header,
    make_image_message,
    make_sky_image,
)

from stdnet_ros import Detector, StdnetError
from stdnet_ros.core.boxes import get_centres
from stdnet_ros.core.encodings import decode_raw
from stdnet_ros.core.image import LumaConverter
from stdnet_ros.inference.bundle import write_bundle
from stdnet_ros.io.inputs import open_input
from stdnet_ros.io.rosbag.reader import BagReader
from stdnet_ros.io.rosbag.typestore import MESSAGES
from stdnet_ros.io.rosbag.writer import open_bag_writer


def track_messages(run_cli, directory, messages):
    """Records (topic, message) pairs 0.11 s apart, runs `stdnet track` and returns its stderr."""
    with open_bag_writer(directory / "flight") as write:
        for index, (topic, message) in enumerate(messages, 1):
            payload = message.message if isinstance(message, InvalidMessage) else message
            write(topic, index * 110_000_000, payload)
    result = run_cli("track", "flight", "--out", ".", "--format", "bag")
    assert result.returncode == 0, result.stderr
    return result.stderr


def read_topic(bag_path, topic):
    return [message for _, message in BagReader(bag_path).read_messages(topic)]


@pytest.mark.parametrize("name", CASES)
def test_case_in_bag_replay(name, run_cli, tmp_path):
    generate_messages, check_outputs = CASES[name]
    messages = list(generate_messages(MESSAGES))
    stderr = track_messages(run_cli, tmp_path, messages)
    detections, tracks, statuses = (
        read_topic(tmp_path / "flight.results", topic)
        for topic in ("/detections", "/tracks", "/status")
    )
    invalid = [message for _, message in messages if isinstance(message, InvalidMessage)]
    assert len(tracks) == sum("image" in topic for topic, _ in messages) - len(invalid)
    if invalid:
        assert f"{len(invalid)} frames were refused" in stderr
        assert invalid[0].cause in stderr
    if name == "zero_stamps":
        assert statuses[-1].reason == "a stamp is repeated"
    check_outputs(list(map(FrameOutput, detections, tracks)))


def test_scaling_of_thermal_counts_does_not_flicker():
    to_luma = LumaConverter()
    images = [to_luma(decode_raw(message)) for _, message in generate_thermal_counts(MESSAGES)]
    assert np.ptp([(np.median(image), image[60, 100]) for image in images], axis=0).max() <= 2


@pytest.mark.parametrize(
    ("faulty_image", "cause"),
    [
        (make_sky_image(seed=4), "frozen"),
        (make_sky_image() // 20, "dark"),
        (make_sky_image() | 254, "saturated"),
        (None, "no frames"),
    ],
)
def test_camera_fault_gives_blind_status_within_half_a_second(
    run_cli, tmp_path, faulty_image, cause
):
    images = [*(make_sky_image(seed=n) for n in range(5)), *[faulty_image] * 6, make_sky_image()]
    messages = [
        ("/other", make_header(MESSAGES, 0))
        if image is None
        else (IMAGE_TOPIC, make_image_message(MESSAGES, 0.11 * number, "mono8", image))
        for number, image in enumerate(images, 1)
    ]
    track_messages(run_cli, tmp_path, messages)
    statuses = read_topic(tmp_path / "flight.results", "/status")
    first_blind = next(status for status in statuses if status.level == status.BLIND)
    assert cause in first_blind.reason
    assert 0.55 < first_blind.header.stamp.sec + first_blind.header.stamp.nanosec / 1e9 <= 1.05
    assert statuses[-1].level == statuses[-1].OK


def encode_packets(codec):
    """Yields 24 frames with B-frames and a key frame every 8. Frame n has gray level 20 + 8 n."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height = 256, 160
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 10)
    parameters = "keyint=8:min-keyint=8:scenecut=0:bframes=2:open-gop=0:repeat-headers=1"
    if codec == "libx265":
        parameters += ":log-level=none:pools=none"
    encoder.options = {f"{codec[3:]}-params": parameters}
    for index in range(24):
        image = np.full((160, 256, 3), 20 + 8 * index, np.uint8)
        frame = av.VideoFrame.from_ndarray(image, "bgr24")
        frame.pts = index
        yield from encoder.encode(frame)
    yield from encoder.encode()


def make_packet_message(type_name, codec, packet):
    header, format_name = make_header(MESSAGES, 100 + packet.pts / 10), codec.replace("libx", "h")
    package, fields = {
        "FFMPEGPacket": ("ffmpeg_image_transport_msgs", {"header": header, "encoding": codec}),
        "CompressedVideo": ("foxglove_msgs", {"timestamp": header.stamp, "format": format_name}),
        "CompressedImage": ("sensor_msgs", {"header": header, "format": format_name}),
    }[type_name]
    data = np.frombuffer(bytes(packet), np.uint8)
    return MESSAGES.create_message(f"{package}/msg/{type_name}", data=data, **fields)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("type_name", ["FFMPEGPacket", "CompressedVideo", "CompressedImage"])
def test_video_packets_decode_from_the_first_key_frame_with_their_own_stamps(
    codec, type_name, tmp_path
):
    with open_bag_writer(tmp_path / "flight") as write:
        for index, packet in enumerate(list(encode_packets(codec))[3:], 1):
            write("/cam/ffmpeg", index * 10**8, make_packet_message(type_name, codec, packet))
    source = open_input(tmp_path / "flight")
    frames = list(source)
    assert [frame.number for frame in frames] == list(range(6, 22))
    assert [frame.stamp for frame in frames] == pytest.approx(100 + np.arange(8, 24) / 10)
    gray_levels = np.array([frame.image.mean() for frame in frames])
    # The round trip through YUV lowers the level by 2.
    assert ((gray_levels - 18) / 8).round().tolist() == list(range(8, 24))
    assert "5 frames were refused, first frame 1: no key frame" in source.warnings[0]
    assert [frame.number for frame in source.read_frames(every=5)] == [6, 11, 16, 21]


@pytest.mark.parametrize(("offset_s", "is_valid"), [(0, False), (-7, True)])
def test_attitude_on_another_clock_needs_its_offset_and_its_loss_degrades_the_status(
    run_cli, bag, tmp_path, offset_s, is_valid
):
    reader = BagReader(bag)
    with open_bag_writer(tmp_path / "late") as write:
        for index, (topic, log_time_ns, payload) in enumerate(reader.read_records(reader.topics)):
            message = reader.decode_message(topic, payload)
            if topic != "/attitude":
                write(topic, log_time_ns, message)
            elif index < 80:  # the attitude stops after 20 frames
                message.header.stamp.sec += 7
                write("/mavros/pose", log_time_ns + 80_000_000, message)
    flags = "late", "--out", ".", "--format", "jsonl,bag", f"--attitude-offset={offset_s}"
    assert "need --attitude, which could be /mavros/pose" in run_cli("track", *flags).stderr
    run_cli("track", *flags, "--attitude", "/mavros/pose")
    tracks = read_topic(tmp_path / "late.results", "/tracks")
    assert bool(tracks[18].tracks[0].line_of_sight_rate_valid) == is_valid
    last_record = json.loads((tmp_path / "late.jsonl").read_text().splitlines()[-1])
    assert last_record["status"] == "DEGRADED"  # also if no sample was ever near a frame


def test_failed_backend_is_reloaded_and_the_frame_is_marked_degraded(monkeypatch):
    detector = Detector(backend="onnxruntime")
    detector.prepare(256, 160)
    # Imported after the detector, which disables its telemetry.
    from onnxruntime import InferenceSession

    def fail_once(*_):
        monkeypatch.undo()
        raise RuntimeError("injected fault")

    monkeypatch.setattr(InferenceSession, "run_with_iobinding", fail_once)
    first, second = (detector.detect(make_sky_image(seed=n), n / 10) for n in range(2))
    assert "onnxruntime failed: injected fault" in first.info.degraded
    assert get_centres(first.boxes[0]) == pytest.approx(TARGET_CENTRE, abs=1)
    assert not second.info.degraded


def make_oversized_png(side):
    """Returns an 8x8 PNG whose header claims `side` pixels for the width and the height."""
    data = bytearray(cv2.imencode(".png", np.zeros((8, 8, 3), np.uint16))[1])
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return data


def test_input_over_a_limit_is_rejected_before_allocation(video, tmp_path):
    (tmp_path / "9000.png").write_bytes(make_oversized_png(9000))
    (tmp_path / "30000.png").write_bytes(make_oversized_png(30_000))
    with (tmp_path / "labels.txt").open("wb") as file:
        file.truncate(5 * 10**9)  # a sparse file, which uses no disk space
    (tmp_path / "detections.txt").write_text("1,-1,5,5,4,4,0.5\n" * 1025)
    for arguments, causes in [
        (["detect", "9000.png", "30000.png"], ["8192 px a side"] * 2),
        (["eval", video, "--labels", "labels.txt"], ["has 5000 MB; the limit is 200"]),
        (["eval", video, "--detections", "detections.txt"], ["1024 detections, not 1025"]),
    ]:
        result = subprocess.run(
            [sys.executable, "-m", "stdnet_ros", *arguments, "--out", "out", "--threads", "1"],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 1
        for line, cause in zip(result.stderr.splitlines(), causes, strict=True):
            assert cause in line


def add_custom_operator(graph):
    graph.node[0].domain = "com.example"


def add_external_data(graph):
    graph.initializer[0].external_data.add(key="location", value="private.bin")


def add_loop(graph):
    graph.node.append(onnx.helper.make_node("Loop", [], ["unused"], body=onnx.GraphProto()))


@pytest.mark.parametrize("modify_graph", [add_custom_operator, add_external_data, add_loop])
def test_bundle_with_unsafe_onnx_graph_is_rejected(modify_graph, fixed_bundle, tmp_path):
    model = onnx.load(fixed_bundle / "late.onnx")
    modify_graph(model.graph)
    files = {
        "early.onnx": (fixed_bundle / "early.onnx").read_bytes(),
        "late.onnx": model.SerializeToString(),
    }
    write_bundle(tmp_path, files, json.loads((fixed_bundle / "card.json").read_bytes()))
    with pytest.raises(StdnetError, match="only ONNX's own operators"):
        Detector(tmp_path)
