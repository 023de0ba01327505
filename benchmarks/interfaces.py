"""Latency of the API, the command and the live nodes, by frame size, encoding and core count.

python benchmarks/interfaces.py [--only api command nodes] [--sizes 1280x720] [--model BUNDLE]

It needs Linux, and ROS 2 for the nodes, whose DDS traffic it restricts to this machine.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
from common import make_ping_pong, print_table

from stdnet_ros import Detector
from stdnet_ros.core.image import parse_sizes
from stdnet_ros.io.ros_messages import read_image

ENCODINGS = "mono8", "bgr8", "bayer_rggb8", "jpeg"
DDS_PROFILE = Path(__file__).parents[1] / "config/fastdds.xml"
CORE_IDS = sorted(os.sched_getaffinity(0))[:2]
FRAME_COUNT, FRAME_RATE_HZ, CALL_COUNT = 6, 30, 60
FIRST_OUTPUT_TIMEOUT_S = 60


def load_images(directory: Path) -> list[np.ndarray]:
    return make_ping_pong(list(np.load(directory / "frames.npy", mmap_mode="r")))


def encode_image(image: np.ndarray, encoding: str) -> dict:
    """Returns the fields of an `Image`, or for "jpeg" of a `CompressedImage`, of a BGR `image`."""
    if encoding == "jpeg":
        data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
        return {"format": "jpeg", "data": data.tobytes()}
    if encoding == "mono8":
        image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    elif encoding == "bayer_rggb8":
        mosaic = image[..., 1].copy()
        mosaic[::2, ::2], mosaic[1::2, 1::2] = image[::2, ::2, 2], image[1::2, 1::2, 0]
        image = mosaic
    layout = {"height": len(image), "width": image.shape[1], "step": image[0].nbytes}
    return layout | {"encoding": encoding, "data": image.tobytes()}


def create_image_messages(factory: Any, directory: Path, encoding: str) -> list:
    type_name = "sensor_msgs/msg/" + ("CompressedImage" if encoding == "jpeg" else "Image")
    messages = []
    for fields in (encode_image(image, encoding) for image in load_images(directory)):
        data = factory.create_sequence(np.frombuffer(fields.pop("data"), np.uint8))
        messages.append(factory.create_message(type_name, **fields))
        messages[-1].data = data
    return messages


def start_python(core_count: int, *arguments: object, **options: Any) -> subprocess.Popen:
    taskset = "taskset", "-c", ",".join(map(str, CORE_IDS[:core_count]))
    return subprocess.Popen([*taskset, sys.executable, *map(str, arguments)], **options)


def format_peak_rss_mb(pid: int | str) -> str:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return f"{next(int(line.split()[1]) for line in lines if 'VmHWM' in line) * 1024 / 1e6:.0f}"


def run_api_child(directory: Path, model: str, start_time: float) -> None:
    detector = Detector(model)
    detector.detect(load_images(directory)[0], 0)
    print(f"{time.time() - start_time:.2f}", format_peak_rss_mb("self"))
    for encoding in ENCODINGS:
        messages = [SimpleNamespace(**encode_image(i, encoding)) for i in load_images(directory)]
        latencies = []
        for index, message in enumerate(islice(cycle(messages), CALL_COUNT)):
            start = time.perf_counter()
            detector.detect(read_image(message, detector.bundle.uses_colour), index / FRAME_RATE_HZ)
            latencies.append(time.perf_counter() - start)
        print(f"{1e3 * np.median(latencies):.1f}")


def measure_api(directory: Path, model: str, core_count: int) -> list[str]:
    arguments = __file__, "--model", model, "--child", directory, time.time()
    child = start_python(core_count, *arguments, stdout=subprocess.PIPE, text=True)
    return child.communicate()[0].split()


def write_input(directory: Path, encoding: str, frame_count: int) -> Path:
    """Returns the path of a video (for "h264") or an MCAP file, which it writes if necessary."""
    from stdnet_ros.io.rosbag.typestore import MESSAGES
    from stdnet_ros.io.rosbag.writer import open_bag_writer
    from stdnet_ros.io.video_writer import open_video_writer

    path = directory / ("clip.mp4" if encoding == "h264" else f"{encoding}.mcap")
    if path.exists():
        return path
    if encoding == "h264":
        with open_video_writer(path, FRAME_RATE_HZ) as write:
            for image in islice(cycle(load_images(directory)), frame_count):
                write(image)
        return path
    messages = cycle(create_image_messages(MESSAGES, directory, encoding))
    with open_bag_writer(path) as write:
        for number, message in enumerate(islice(messages, frame_count), 1):
            stamp_ns = number * 10**9 // FRAME_RATE_HZ
            message.header = MESSAGES.create_header(stamp_ns, "camera")
            write("/image", stamp_ns, message)
    return path


def measure_command(directory: Path, model: str, core_count: int) -> Iterator[str]:
    frame_count = min(300, 2**28 // load_images(directory)[0][..., 0].size)
    for encoding in "h264", *ENCODINGS:
        path = write_input(directory, encoding, frame_count)
        os.sync()
        arguments = "-m", "stdnet_ros", "track", path, "--model", model, "--out", directory / "out"
        start = time.time()
        if start_python(core_count, *arguments, stdout=subprocess.DEVNULL).wait():
            sys.exit("stdnet track failed")
        yield f"{frame_count / (time.time() - start):.0f}"


def measure_nodes(directory: Path, model: str, core_count: int) -> list[str]:
    import rclpy
    from stdnet_ros.msg import TrackArray

    from stdnet_ros.nodes.messages import MESSAGES

    node, executor = rclpy.create_node("camera"), rclpy.executors.SingleThreadedExecutor()
    executor.add_node(node)
    latencies, processes, cells = [], [], []

    def record_latency(message: TrackArray) -> None:
        latencies.append(time.time() - float(message.header.frame_id))

    def publish_frame(publisher: Any, message: Any) -> None:
        deadline = time.time() + 1 / FRAME_RATE_HZ
        message.header = MESSAGES.create_header(time.time_ns(), str(time.time()))
        publisher.publish(message)
        while (remaining_s := deadline - time.time()) > 0:
            executor.spin_once(remaining_s)

    node.create_subscription(TrackArray, "tracks", record_latency, 50)
    height, width, _ = load_images(directory)[0].shape
    parameters = "--ros-args", "-p", f"frame_sizes:={width}x{height}", "-p", f"model:={model}"
    try:
        for encoding in ENCODINGS:
            messages = create_image_messages(MESSAGES, directory, encoding)
            topic = "image/compressed" if encoding == "jpeg" else "image"
            publisher, stream = node.create_publisher(type(messages[0]), topic, 2), cycle(messages)
            start = time.time()
            processes = processes or [
                start_python(core_count, "-m", module, *flags, stderr=subprocess.DEVNULL)
                for module, flags in [
                    ("stdnet_ros.nodes.detector", parameters),
                    ("stdnet_ros.nodes.tracker", ()),
                ]
            ]
            latencies.clear()
            while not latencies:
                publish_frame(publisher, next(stream))
                if time.time() > start + FIRST_OUTPUT_TIMEOUT_S:
                    sys.exit(f"the nodes published no tracks within {FIRST_OUTPUT_TIMEOUT_S} s")
            cells = cells or [f"{time.time() - start:.1f}"]
            for count in FRAME_RATE_HZ // 2, CALL_COUNT:  # the warm-up, then the measurement
                latencies.clear()
                for message in islice(stream, count):
                    publish_frame(publisher, message)
            processed_fraction = min(len(latencies) / CALL_COUNT, 1)
            cells.append(f"{1e3 * np.median(latencies):.1f} ({processed_fraction:.0%})")
            node.destroy_publisher(publisher)
        cells[1:1] = [format_peak_rss_mb(process.pid) for process in processes]
    finally:
        for process in processes:
            process.send_signal(signal.SIGINT)
            process.wait()
        node.destroy_node()
    return cells


def init_local_ros() -> None:
    import rclpy

    from stdnet_ros.nodes.tools.demo import restrict_dds_to_localhost

    restrict_dds_to_localhost()
    os.environ["ROS_DOMAIN_ID"] = "101"  # apart from a robot's nodes
    if os.getenv("ROS_DISTRO") != "humble":  # as in the launch files
        for name in "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE":
            os.environ[name] = str(DDS_PROFILE)
    rclpy.init(args=[])


BENCHMARKS = {
    "api": (measure_api, ["First output, s", "MB", *(f"{name}, ms" for name in ENCODINGS)]),
    "command": (measure_command, [f"{name}, frames/s" for name in ("h264", *ENCODINGS)]),
    "nodes": (
        measure_nodes,
        ["First output, s", "Detector, MB", "Tracker, MB"]
        + [f"{name}, ms (processed)" for name in ENCODINGS],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--sizes", default="320x256, 1280x720, 1920x1080, 3840x2160")
    parser.add_argument("--cores", nargs="+", type=int, choices=[1, 2], default=[2, 1])
    parser.add_argument("--model", default="stdnet-lite")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return run_api_child(Path(arguments.child[0]), arguments.model, float(arguments.child[1]))
    from stdnet_ros.sim.flight import Flight, FlightSettings  # not in the child's start-up time

    if "nodes" in arguments.only:
        init_local_ros()
    tables = {name: [] for name in arguments.only}
    for width, height in parse_sizes(arguments.sizes):
        with tempfile.TemporaryDirectory() as scratch:
            directory, flight = Path(scratch), Flight(FlightSettings(11, width, height))
            np.save(directory / "frames.npy", [f.image for f in islice(flight, FRAME_COUNT)])
            for name, rows in tables.items():
                for core_count in arguments.cores:
                    cells = BENCHMARKS[name][0](directory, arguments.model, core_count)
                    rows.append((f"{width}x{height}", core_count, *cells))
    for name, rows in tables.items():
        print(f"{name}\n")
        print_table(("Frame", "Cores", *BENCHMARKS[name][1]), rows)


if __name__ == "__main__":
    main()
