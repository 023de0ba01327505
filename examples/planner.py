"""A minimal planner: subscribes to `tracks` and `status`, and publishes `advisory`.

It shows how to read the topics. It is not a collision avoidance system.

    python3 examples/planner.py --ros-args -r __ns:=/front
"""

import math
import signal
import time

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import String
from stdnet_ros.msg import Status, Track, TrackArray

INPUT_TIMEOUT_S = 0.5


def select_advisory(status: Status | None, tracks: list[Track]) -> str:
    if status is None or status.level == Status.BLIND:
        return f"BLIND: {status.reason if status else 'no status'}"
    confirmed = [track for track in tracks if track.state != Track.TENTATIVE]
    if threats := [track for track in confirmed if track.threat == Track.THREAT_COLLISION]:
        threat = max(threats, key=lambda track: track.inverse_time_to_contact)
        side = "LEFT" if threat.azimuth < math.radians(-10) else "RIGHT"  # head-on: turn right
        return f"TURN {side}: track {threat.id}, about {1 / threat.inverse_time_to_contact:.0f} s"
    if uncleared_ids := [track.id for track in confirmed if track.threat != Track.THREAT_CLEAR]:
        return f"CAUTION: tracks {uncleared_ids}"  # UNKNOWN is not clear
    if status.level != Status.OK:
        return f"CAUTION: {status.reason}"
    if status.causes & (Status.NO_CALIBRATION | Status.NO_ATTITUDE):  # the level can still be OK
        return "CAUTION: threats cannot be assessed without calibration and attitude"
    return "NO THREAT IN VIEW"


class Planner(Node):
    def __init__(self) -> None:
        super().__init__("planner")
        self.status: Status | None = None
        self.tracks: list[Track] = []
        self.status_deadline = self.tracks_deadline = -math.inf
        self.publisher = self.create_publisher(String, "advisory", 10)
        self.create_subscription(Status, "status", self.on_status, 1)
        self.create_subscription(TrackArray, "tracks", self.on_tracks, 1)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(0.1, self.publish_advisory, clock=steady_clock)

    def on_status(self, message: Status) -> None:
        self.status, self.status_deadline = message, time.monotonic() + INPUT_TIMEOUT_S

    def on_tracks(self, message: TrackArray) -> None:
        self.tracks, self.tracks_deadline = message.tracks, time.monotonic() + INPUT_TIMEOUT_S

    def publish_advisory(self) -> None:
        now = time.monotonic()
        status = self.status if now < self.status_deadline else None
        if status and status.level != Status.BLIND and now > self.tracks_deadline:
            status = Status(level=Status.BLIND, reason="no tracks")
        self.publisher.publish(String(data=select_advisory(status, self.tracks)))


if __name__ == "__main__":
    # rclpy's signal handler shuts the context down while the executor runs, which can raise.
    received_signals = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda number, _: received_signals.append(number))
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    executor = SingleThreadedExecutor()
    executor.add_node(planner := Planner())
    while not received_signals:
        executor.spin_once()
    planner.destroy_node()
