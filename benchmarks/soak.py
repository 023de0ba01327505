"""A soak test of both live nodes, with injected faults. Exits with 1 if a check fails.

python benchmarks/soak.py [--frames 100000] [--rate 200]
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import rclpy
from common import make_ping_pong
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import Image
from stdnet_ros.msg import Status, TrackArray
from tqdm import tqdm
from vision_msgs.msg import Detection2DArray

from stdnet_ros.core.image import LumaConverter
from stdnet_ros.nodes.messages import MESSAGES
from stdnet_ros.nodes.process import init_ros
from stdnet_ros.nodes.tools.demo import restrict_dds_to_localhost
from stdnet_ros.sim.flight import Flight, FlightSettings

FRAME_SIZES = (320, 256), (256, 192)
TIMEOUT_S = 0.5  # the maximum latency, and the maximum delay before the status turns BLIND


class Harness:
    """Publishes frames, runs the nodes and records their outputs. `frame_id` is a frame number."""

    def __init__(self) -> None:
        self.node, self.executor = rclpy.create_node("soak"), SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.processes: dict[str, subprocess.Popen] = {}
        self.counts, self.failures = Counter(), Counter()
        self.detector_counts, self.latest_detector_counts = Counter(), {}
        self.publish_times: dict[int, float] = {}
        self.last_numbers = {"detections": -1, "tracks": -1}
        self.track_times, self.statuses, self.max_latency_s = [], [], 0.0
        for message_type, topic in [(Detection2DArray, "detections"), (TrackArray, "tracks")]:
            self.node.create_subscription(message_type, topic, partial(self.on_output, topic), 500)
        self.node.create_subscription(Status, "status", self.on_status, 50)
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self.on_diagnostics, 10)
        self.camera = self.node.create_publisher(Image, "image", 60)

    def on_output(self, topic: str, message: Detection2DArray | TrackArray) -> None:
        number, now = int(message.header.frame_id), time.monotonic()
        self.counts[topic] += 1
        self.failures["outputs out of order"] += number <= self.last_numbers[topic]
        self.failures["outputs for a corrupt frame"] += number not in self.publish_times
        self.last_numbers[topic] = number
        self.max_latency_s = max(self.max_latency_s, now - self.publish_times.get(number, now))
        if topic == "tracks":
            self.track_times.append(now)

    def on_status(self, message: Status) -> None:
        self.statuses.append((time.monotonic(), message.level))

    def on_diagnostics(self, message: DiagnosticArray) -> None:
        status = message.status[0]
        if status.name.endswith("detector"):
            counters = [pair for pair in status.values if pair.key.startswith("frames_")]
            self.latest_detector_counts = {pair.key: int(pair.value) for pair in counters}

    def spin_for(self, duration_s: float) -> None:
        deadline = time.monotonic() + duration_s
        self.executor.spin_once(timeout_sec=0)
        while (remaining_s := deadline - time.monotonic()) > 0:
            self.executor.spin_once(timeout_sec=remaining_s)

    def start_node(self, name: str) -> None:
        sizes = ",".join(f"{width}x{height}" for width, height in FRAME_SIZES)
        flags = f"--ros-args -p frame_sizes:={sizes} -p threads:=1 --log-level fatal".split()
        command = [sys.executable, "-m", f"stdnet_ros.nodes.{name}", *flags]
        self.processes[name] = subprocess.Popen(command)
        self.spin_for(6)

    def kill_node(self, name: str) -> None:
        if name == "detector":
            self.collect_detector_counts()
        self.processes[name].kill()
        self.processes[name].wait()

    def restart_camera(self) -> None:
        self.spin_for(0.3)
        self.node.destroy_publisher(self.camera)
        self.spin_for(1)
        self.camera = self.node.create_publisher(Image, "image", 60)
        self.spin_for(1)

    def collect_detector_counts(self) -> None:
        """Waits for diagnostics that cover every published frame, and accumulates their counts."""
        self.spin_for(2.2)
        self.detector_counts.update(self.latest_detector_counts)
        self.latest_detector_counts = {}

    def get_rss_mb(self) -> np.ndarray:
        paths = (Path(f"/proc/{process.pid}/statm") for process in self.processes.values())
        return np.array([path.read_text().split()[1] for path in paths], int) * 4096 / 1e6

    def check_statuses(self) -> None:
        track_times = np.array(self.track_times)
        for now, level in self.statuses:
            recent = track_times[slice(*track_times.searchsorted([now - TIMEOUT_S, now]))]
            is_blind, is_streaming = level == Status.BLIND, False
            if len(recent) > 1:
                is_streaming = now - recent[0] > 0.3 and np.diff([*recent, now]).max() < 0.1
            self.failures["statuses not BLIND without tracks"] += not is_blind and not len(recent)
            self.failures["statuses BLIND while tracks arrive"] += bool(is_blind and is_streaming)


def create_image_messages(size: tuple[int, int]) -> list[Image]:
    images = [
        LumaConverter()(frame.image) for frame in islice(Flight(FlightSettings(1, *size)), 60)
    ]
    header = MESSAGES.create_header(0, "")
    return [MESSAGES.create_image(header, image) for image in make_ping_pong(images)]


def publish_frames(harness: Harness, frame_count: int, rate: float) -> np.ndarray:
    """Returns samples of the nodes' resident memory in MB, from the last 75% of the run."""
    rng, clips = np.random.default_rng(0), list(map(create_image_messages, FRAME_SIZES))
    stamp, deadline, dead_node, rss_samples = 1e9, time.monotonic(), "", []
    for number in tqdm(range(frame_count), disable=None):
        percent, remainder = divmod(number, frame_count // 100)
        if not remainder:
            if percent in (5, 10):
                dead_node = "detector" if percent == 5 else "tracker"
                harness.kill_node(dead_node)
            elif percent in (6, 11):
                harness.start_node(dead_node)
                dead_node = ""
            elif percent % 20 == 15:
                harness.restart_camera()
            if percent >= 25:
                rss_samples.append(harness.get_rss_mb())
        stamp += rng.choice([-100, -0.1, 0, 3600]) if rng.random() < 0.001 else 1 / 30
        clip = clips[percent // 3 % 2]
        message, is_corrupt = clip[number % len(clip)], rng.random() < 0.01
        message.header = MESSAGES.create_header(round(stamp * 1e9), str(number))
        message.step = message.width - int(is_corrupt)
        deadline = max(deadline + 1 / rate, time.monotonic() - 0.02)
        harness.spin_for(deadline - time.monotonic())
        harness.counts["frames to a dead detector" if dead_node == "detector" else "frames"] += 1
        if not is_corrupt:
            harness.publish_times[number] = time.monotonic()
        harness.camera.publish(message)
    harness.collect_detector_counts()
    return np.array(rss_samples)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--rate", type=float, default=200, help="Hz; stamps advance as at 30 Hz.")
    arguments = parser.parse_args()
    restrict_dds_to_localhost()
    os.environ["ROS_DOMAIN_ID"] = "101"  # apart from a robot's nodes
    with init_ros([]):
        harness = Harness()
        counts, detector_counts, failures = (
            harness.counts,
            harness.detector_counts,
            harness.failures,
        )
        try:
            for name in ("detector", "tracker"):
                harness.start_node(name)
            rss_mb = publish_frames(harness, arguments.frames, arguments.rate)
        finally:
            for process in harness.processes.values():
                process.send_signal(signal.SIGINT)
            failures["crashes"] = sum(process.wait() != 0 for process in harness.processes.values())
    harness.check_statuses()
    dropped_count = detector_counts["frames_skipped"] + detector_counts["frames_refused"]
    failures["frames unaccounted for"] = abs(
        counts["frames"] - counts["detections"] - dropped_count
    )
    failures["stale outputs"] = int(harness.max_latency_s > TIMEOUT_S)
    failures["nodes whose memory grew by 5%"] = int((rss_mb.max(0) > 1.05 * rss_mb[0]).sum())
    print(dict(counts), dict(detector_counts), f"statuses: {len(harness.statuses)}", sep="\n")
    print(f"maximum latency: {1e3 * harness.max_latency_s:.0f} ms")
    print(f"resident MB: {rss_mb[0]}, at most {rss_mb.max(0)}")
    print({name: int(count) for name, count in failures.items()})
    return int(any(failures.values()))


if __name__ == "__main__":
    sys.exit(main())
