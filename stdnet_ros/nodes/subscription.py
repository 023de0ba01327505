"""A subscription that matches the topic, message type and reliability of its publishers."""

from collections.abc import Callable, Sequence
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

TopicCandidates = Sequence[tuple[str, type]]
"""Pairs of an unresolved topic name and a message type, in order of preference."""
MessageCallback = Callable[[Any], None]
NEWEST_ONLY = 0
"""The `depth` that delivers only the newest queued message and counts the others as skipped."""
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)

_POLL_PERIOD_S = 0.1
_MAX_BACKLOG = 60  # DDS drops messages beyond this depth, and Humble does not report the loss


def is_remapped(node: Node, topic: str) -> bool:
    return node.resolve_topic_name(topic) != node.resolve_topic_name(topic, only_expand=True)


def get_image_candidates(node: Node, topic: str) -> TopicCandidates:
    """`topic`/compressed follows a remap of `topic`, unless it has a remap rule of its own."""
    base = topic if is_remapped(node, f"{topic}/compressed") else node.resolve_topic_name(topic)
    return [(topic, Image), (topic, CompressedImage), (f"{base}/compressed", CompressedImage)]


def _get_type_name(message_type: type) -> str:
    return f"{message_type.__module__.split('.')[0]}/msg/{message_type.__name__}"


class MatchedSubscription:
    """Subscribes to the first of `candidates` that has a publisher, with the same reliability.

    Best effort loses most large images, and reliable does not match a best-effort publisher.
    """

    def __init__(
        self, node: Node, candidates: TopicCandidates, callback: MessageCallback, depth: int
    ) -> None:
        self._node, self._candidates = node, candidates
        self._type_names = {_get_type_name(message_type) for _, message_type in candidates}
        self._callback, self._depth = callback, depth
        self._endpoint = (*candidates[0], ReliabilityPolicy.RELIABLE)
        self._subscription: Any = None
        self._newest_message: Any = None
        self.skipped_count = self._backlog = self._previous_backlog = 0
        self._guard = node.create_guard_condition(self._deliver_newest)
        self._match_publishers()
        clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._timer = node.create_timer(_POLL_PERIOD_S, self._match_publishers, clock=clock)

    def format_available_topics(self) -> str:
        """Lists the topics that have a publisher and one of the candidates' message types."""
        topics = [
            topic
            for topic, topic_types in self._node.get_topic_names_and_types()
            if self._type_names.intersection(topic_types) and self._node.count_publishers(topic)
        ]
        return ", ".join(topics) or "none"

    def describe_type_mismatch(self) -> str:
        """Returns an error message if the topic has publishers, but none of a supported type."""
        publishers = self._node.get_publishers_info_by_topic(self._endpoint[0])
        type_names = {publisher.topic_type for publisher in publishers}
        if not type_names or type_names & self._type_names:
            return ""
        return (
            f"{self.resolved_topic} has the unsupported type {', '.join(sorted(type_names))}; "
            f"use one of {', '.join(sorted(self._type_names))}"
        )

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        self._node.destroy_subscription(self._subscription)
        self._node.destroy_guard_condition(self._guard)
        self._newest_message = None

    def _store_message(self, message: Any) -> None:
        self.skipped_count += self._newest_message is not None
        self._newest_message, self._backlog = message, self._backlog + 1
        self._guard.trigger()

    def _deliver_newest(self) -> None:
        """The executor takes one message per cycle, so a cycle with none means an empty queue."""
        if self._previous_backlog < self._backlog < _MAX_BACKLOG:
            self._previous_backlog = self._backlog
            self._guard.trigger()
        elif self._newest_message is not None:
            message, self._newest_message = self._newest_message, None
            self._backlog = self._previous_backlog = 0
            self._callback(message)

    def _find_endpoint(self) -> tuple[str, type, Any] | None:
        """Returns the topic, type and reliability of the first candidate with a publisher."""
        for topic, message_type in self._candidates:
            offered = {
                publisher.qos_profile.reliability
                for publisher in self._node.get_publishers_info_by_topic(topic)
                if publisher.topic_type == _get_type_name(message_type)
            }
            if ReliabilityPolicy.BEST_EFFORT in offered:
                return topic, message_type, ReliabilityPolicy.BEST_EFFORT
            if offered:
                return topic, message_type, ReliabilityPolicy.RELIABLE
        return None

    def _match_publishers(self) -> None:
        endpoint = self._find_endpoint()
        self.has_publisher = endpoint is not None
        if self._subscription is not None:
            if endpoint in (None, self._endpoint):
                return
            self._node.destroy_subscription(self._subscription)
        topic, message_type, self.reliability = self._endpoint = endpoint or self._endpoint
        self.resolved_topic = self._node.resolve_topic_name(topic)
        qos = QoSProfile(depth=self._depth or _MAX_BACKLOG, reliability=self.reliability)
        callback = self._store_message if self._depth == NEWEST_ONLY else self._callback
        self._subscription = self._node.create_subscription(message_type, topic, callback, qos)
