"""Error handling and /diagnostics statistics for a node's main input."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from rclpy.node import Node
from std_msgs.msg import Header

from stdnet_ros.errors import format_error
from stdnet_ros.io.ros_messages import to_nanoseconds
from stdnet_ros.nodes.subscription import MatchedSubscription

REPORT_PERIOD_S = 1.0
_PUBLISHER_TIMEOUT_S = 3.0
_WARNING_PERIOD_S = 30.0


class InputMonitor:
    """Counts and times the frames of `subscription`. A `degraded_reason` sets the level to WARN."""

    def __init__(self, node: Node, subscription: MatchedSubscription) -> None:
        self._node, self._subscription = node, subscription
        self._processed_count = self._rejected_count = 0
        self._last_publisher_time = time.monotonic()
        self._next_warning_time = 0.0
        self.degraded_reason = ""
        self._start_period()

    @contextmanager
    def monitor_frame(self, header: Header) -> Iterator[None]:
        """Times the processing of one frame. An exception is logged and rejects only that frame."""
        start_time = time.perf_counter()
        try:
            yield
        except Exception as error:
            self._rejected_count += 1
            topic = self._subscription.resolved_topic
            self._last_error = f"rejected a message on {topic}: {format_error(error)}"
            self._node.get_logger().error(self._last_error, throttle_duration_sec=1.0)
        else:
            self._processed_count += 1
            self._durations_s.append(time.perf_counter() - start_time)
            now_ns = self._node.get_clock().now().nanoseconds
            self._ages_s.append((now_ns - to_nanoseconds(header.stamp)) / 1e9)

    def make_status(self, name: str, extra_values: dict[str, object]) -> DiagnosticStatus:
        """Returns the status of the current period, and starts the next period."""
        values = extra_values | {
            "frames_processed": self._processed_count,
            "frames_refused": self._rejected_count,
            "frames_skipped": self._subscription.skipped_count,
            "rate_hz": f"{len(self._durations_s) / (time.monotonic() - self._period_start):.1f}",
        }
        missing_input = self._describe_missing_input()
        if self._durations_s:
            values["processing_ms"] = f"{1e3 * median(self._durations_s):.2f}"
            values["output_age_ms"] = f"{1e3 * median(self._ages_s):.2f}"
            warning = self._last_error or self.degraded_reason
            level = DiagnosticStatus.WARN if warning else DiagnosticStatus.OK
            message = warning or "running"
        else:
            level, message = DiagnosticStatus.ERROR, self._last_error or missing_input
        self._start_period()
        pairs = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
        return DiagnosticStatus(
            level=level, name=name, message=message, hardware_id="none", values=pairs
        )

    def _start_period(self) -> None:
        self._period_start, self._last_error = time.monotonic(), ""
        self._durations_s: list[float] = []
        self._ages_s: list[float] = []

    def _describe_missing_input(self) -> str:
        """Returns the message for a period with no frames, and logs a missing publisher."""
        topic, now = self._subscription.resolved_topic, time.monotonic()
        if self._subscription.has_publisher:
            self._last_publisher_time = now
        if now - self._last_publisher_time <= _PUBLISHER_TIMEOUT_S:
            return f"no messages received on {topic}"
        available_topics = self._subscription.format_available_topics()
        message = f"nothing publishes {topic}; topics of this type: {available_topics}"
        if now >= self._next_warning_time:
            self._next_warning_time = now + _WARNING_PERIOD_S
            self._node.get_logger().warning(message)
        return message
