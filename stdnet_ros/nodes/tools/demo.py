"""The demo: runs the player and both nodes as processes, and records the tracks."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from tqdm import tqdm

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.ros_messages import to_nanoseconds
from stdnet_ros.io.sources import FrameSource
from stdnet_ros.io.video_writer import open_video_writer
from stdnet_ros.io.visualization import BoxOverlay, draw_overlays
from stdnet_ros.msg import TrackArray
from stdnet_ros.nodes.process import init_ros
from stdnet_ros.nodes.visualization import get_confirmed_overlays

_STARTUP_TIMEOUT_S = 60.0
DISCOVERY_PROFILE = Path(__file__).with_name("fast_discovery.xml")
# Kilted (rclpy 9) warns about the old name, and Humble and Jazzy ignore the new one.
# The ROS wheels do not set ROS_DISTRO.
_IS_KILTED_OR_LATER = int(metadata.version("rclpy").split(".")[0]) >= 9
PROFILE_VARIABLE = f"{'FASTDDS' if _IS_KILTED_OR_LATER else 'FASTRTPS'}_DEFAULT_PROFILES_FILE"


@dataclass
class Recording:
    """The outputs of one demo run, with times in nanoseconds."""

    namespace: str
    detector_description: str = ""
    stamp_by_frame: dict[int, int] = field(default_factory=dict)
    arrival_by_stamp: dict[int, int] = field(default_factory=dict)
    overlays_by_stamp: dict[int, list[BoxOverlay]] = field(default_factory=dict)

    def add_tracks(self, message: TrackArray) -> None:
        stamp = to_nanoseconds(message.header.stamp)
        self.arrival_by_stamp[stamp] = time.time_ns()
        self.overlays_by_stamp[stamp] = get_confirmed_overlays(message)

    def add_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            if status.name == f"{self.namespace}/detector":
                values = {pair.key: pair.value for pair in status.values}
                self.detector_description = "{model} on {backend} ({precision})".format(**values)

    def format_summary(self) -> str:
        stamps, arrivals = np.array(list(self.arrival_by_stamp.items())).T
        processed, total = len(stamps), len(self.stamp_by_frame)
        median_ms, p99_ms = np.percentile((arrivals - stamps) / 1e6, [50, 99])
        track_ids = {box.id for overlays in self.overlays_by_stamp.values() for box in overlays}
        return (
            f"detector:  {self.detector_description}\n"
            f"processed: {processed} of {total} frames ({processed / total:.1%})\n"
            f"rate:      {1e9 * (processed - 1) / np.ptp(arrivals).clip(1):.1f} Hz\n"
            f"latency:   {median_ms:.1f} ms median, {p99_ms:.1f} ms p99, image stamp to tracks\n"
            f"tracks:    {len(track_ids)} confirmed"
        )

    def write_video(self, source: FrameSource, output_path: Path) -> None:
        with open_video_writer(output_path, source.frame_rate) as write_frame:
            for frame in tqdm(source, "annotating", source.frame_count, disable=None, leave=False):
                overlays = self.overlays_by_stamp.get(self.stamp_by_frame.get(frame.number, -1), [])
                write_frame(draw_overlays(frame.image, overlays))


def restrict_dds_to_localhost() -> None:
    """Keeps the DDS traffic of this process and its children off the network."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "ROS_LOCALHOST_ONLY", "CYCLONEDDS_URI",
                 "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"):  # fmt: skip
        os.environ.pop(name, None)
    if os.environ.get("ROS_DISTRO") == "humble":  # later distributions deprecate this variable
        os.environ["ROS_LOCALHOST_ONLY"] = "1"


def record_tracks(input_path: Path, output_directory: Path) -> Recording:
    """Plays `input_path` through both nodes, in a unique namespace that no planner uses."""
    restrict_dds_to_localhost()
    os.environ[PROFILE_VARIABLE] = str(DISCOVERY_PROFILE)
    namespace, stamps_path = f"/stdnet_demo_{os.getpid()}", output_directory / "stamps.csv"
    recording, processes = Recording(namespace), dict[str, subprocess.Popen]()
    with init_ros([]) as shutdown, ExitStack() as stack:
        node = Node("recorder", namespace=namespace)
        node.create_subscription(TrackArray, "tracks", recording.add_tracks, 100)
        node.create_subscription(DiagnosticArray, "/diagnostics", recording.add_diagnostics, 10)

        def spin_until(is_done: Callable[[], object], deadline: float = np.inf) -> None:
            while not is_done():
                rclpy.spin_once(node, timeout_sec=0.05)
                if shutdown.requested:
                    raise KeyboardInterrupt
                for name, process in processes.items():
                    if process.poll() is not None and not is_done():
                        raise StdnetError(f"the {name} exited with status {process.returncode}")
                if time.monotonic() > deadline:
                    raise StdnetError(f"a node did not start within {_STARTUP_TIMEOUT_S:.0f} s")

        def start_process(name: str, arguments: list[str], is_ready: Callable[[], object]) -> None:
            process = subprocess.Popen([sys.executable, "-m", *arguments], stdin=subprocess.PIPE)
            processes[name] = stack.enter_context(process)
            stack.callback(process.send_signal, signal.SIGINT)
            spin_until(is_ready, time.monotonic() + _STARTUP_TIMEOUT_S)

        # Upstream first: a node warns if its input topic has no publisher.
        play = ["stdnet_ros", "play", str(input_path.resolve()), "--start-paused"]
        play += ["--topic", f"{namespace}/image", "--stamps", str(stamps_path)]
        start_process("player", play, lambda: node.count_publishers("image"))
        for name, topic in [("detector", "image"), ("tracker", "detections")]:
            command = [f"stdnet_ros.nodes.{name}", "--ros-args", "-r", f"__ns:={namespace}"]
            start_process(name, command, partial(node.count_subscribers, topic))
        spin_until(lambda: recording.detector_description, time.monotonic() + _STARTUP_TIMEOUT_S)
        player_input = processes["player"].stdin
        assert player_input is not None
        player_input.close()  # resumes the player
        spin_until(lambda: processes["player"].poll() == 0)
    if not recording.arrival_by_stamp:
        raise StdnetError("the nodes processed no frame")
    rows = np.loadtxt(stamps_path, np.int64, delimiter=",", skiprows=1, ndmin=2)
    recording.stamp_by_frame = dict(rows.tolist())
    return recording
