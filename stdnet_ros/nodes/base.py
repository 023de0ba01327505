"""The base class of the nodes: parameters, lifecycle, diagnostics and resource ownership."""

import difflib
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import InvalidParameterValueException
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.parameter import Parameter

from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.nodes.diagnostics import REPORT_PERIOD_S, InputMonitor
from stdnet_ros.nodes.subscription import MatchedSubscription, MessageCallback, TopicCandidates
from stdnet_ros.settings import Settings, SettingSpec, setting
from stdnet_ros.utils.memory import release_memory


@dataclass(frozen=True)
class NodeSettings(Settings):
    autostart: bool = setting(True, "Configure and activate the node without a lifecycle manager.")


class PipelineNode(LifecycleNode):
    """A lifecycle node with a ROS parameter for every setting in `groups`.

    `configured_resources` is closed on cleanup, and `active_resources` on deactivation.
    Methods take unresolved topic names, because rclpy applies the remap rules itself.
    """

    def __init__(self, name: str, groups: Sequence[type[Settings]]) -> None:
        super().__init__(name)
        self.configured_resources, self.active_resources = ExitStack(), ExitStack()
        self._specs = {key: spec for group in groups for key, spec in group.get_specs().items()}
        self._is_configured = False
        for key, spec in self._specs.items():
            try:
                self.declare_parameter(key, spec.default, _make_descriptor(spec))
            except InvalidParameterValueException as error:
                cause = format_error(error)
                raise StdnetError(f"{key} must be {spec.constraint_text}: {cause}") from error
        self._warn_of_unknown_parameters()
        self.add_on_set_parameters_callback(self._on_set_parameters)
        service = next(service for service in self.services if service.srv_type is ChangeState)
        service.callback = partial(self._on_change_state, service.callback)

    def configure_pipeline(self) -> None:
        """Builds the pipeline and creates the publishers."""
        raise NotImplementedError

    def activate_pipeline(self) -> None:
        """Creates the subscriptions and timers."""
        raise NotImplementedError

    def apply_settings(self, changes: dict[str, Any]) -> None:
        """Applies validated `changes` of dynamic settings to the configured pipeline."""
        raise NotImplementedError

    def get_setting_values(self, group: type[Settings]) -> dict[str, Any]:
        return {name: self.get_parameter(name).value for name in group.get_specs()}

    def add_publisher(self, message_type: type, topic: str, qos: Any = 10) -> Any:
        publisher = self.create_publisher(message_type, topic, qos)
        self.configured_resources.callback(self.destroy_publisher, publisher)
        return publisher

    def add_subscription(
        self, candidates: TopicCandidates, callback: MessageCallback, depth: int
    ) -> MatchedSubscription:
        subscription = MatchedSubscription(self, candidates, callback, depth)
        self.active_resources.callback(subscription.close)
        return subscription

    def add_steady_timer(self, period_s: float, callback: Callable[[], None]) -> None:
        """Adds a timer that keeps running while simulated time is paused."""
        timer = self.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self.active_resources.callback(self.destroy_timer, timer)

    def subscribe_with_diagnostics(
        self,
        candidates: TopicCandidates,
        callback: MessageCallback,
        depth: int,
        get_values: Callable[[], dict[str, object]],
        camera_name: str = "",
    ) -> InputMonitor:
        """Subscribes to a main input, and reports on it with the extra keys from `get_values`."""
        name = self.get_fully_qualified_name() + (f": {camera_name}" if camera_name else "")
        subscription = self.add_subscription(candidates, callback, depth)
        monitor = InputMonitor(self, subscription)

        def publish_diagnostics() -> None:
            message = DiagnosticArray(status=[monitor.make_status(name, get_values())])
            message.header.stamp = self.get_clock().now().to_msg()
            self._diagnostics_publisher.publish(message)

        self.add_steady_timer(REPORT_PERIOD_S, publish_diagnostics)
        self.get_logger().info(f"subscribed to {subscription.resolved_topic}")
        return monitor

    def run_autostart(self) -> bool:
        """Configures and activates the node if `autostart` is set. Returns False on failure."""
        if not NodeSettings(**self.get_setting_values(NodeSettings)).autostart:
            return True
        triggers = self.trigger_configure, self.trigger_activate
        return all(trigger() == TransitionCallbackReturn.SUCCESS for trigger in triggers)

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition("configure", self._create_resources)

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition("activate", self.activate_pipeline)

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition("deactivate", self.active_resources.close)

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition("clean up", self._release_resources)

    on_shutdown = on_error = on_cleanup

    def _warn_of_unknown_parameters(self) -> None:
        """rclpy ignores an undeclared parameter, and has no public list of the given ones."""
        for name in self._parameter_overrides:
            if not self.has_parameter(name) and not name.startswith("qos_overrides."):
                (nearest,) = difflib.get_close_matches(name.lower(), self._parameters, 1, cutoff=0)
                message = f"the unknown parameter {name} is ignored; the nearest name is {nearest}"
                self.get_logger().warning(message)

    def _run_transition(self, verb: str, action: Callable[[], None]) -> TransitionCallbackReturn:
        """Runs `action` and logs its exception, which rclpy would discard.

        ERROR makes rclpy call `on_error`, which leaves the node unconfigured.
        """
        try:
            action()
        except Exception as error:
            is_expected = isinstance(error, StdnetError | OSError)
            cause = format_error(error) if is_expected else traceback.format_exc()
            self.get_logger().error(f"failed to {verb}: {cause}")
            return TransitionCallbackReturn.ERROR
        return TransitionCallbackReturn.SUCCESS

    def _create_resources(self) -> None:
        self.configure_pipeline()
        self._diagnostics_publisher = self.add_publisher(DiagnosticArray, "/diagnostics")
        self._is_configured = True

    def _release_resources(self) -> None:
        self._is_configured = False
        self.active_resources.close()
        self.configured_resources.close()
        release_memory()

    def _on_change_state(self, change_state: Callable, request: Any, response: Any) -> Any:
        """Rejects an invalid transition, which raises out of the executor on Humble and Jazzy."""
        try:
            return change_state(request, response)
        except RuntimeError as error:  # the base of RCLError, which rclpy does not export
            self.get_logger().warning(
                f"rejected lifecycle transition {request.transition.id}: {format_error(error)}"
            )
            return ChangeState.Response(success=False)

    def _on_set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        """Validates and also applies `parameters`, because Humble has no post-set callback."""
        changes = {item.name: item.value for item in parameters if item.name in self._specs}
        try:
            for name, value in changes.items():
                self._specs[name].validate_value(name, value)
                if self._is_configured and not self._specs[name].dynamic:
                    raise StdnetError(f"{name} is read on configure: clean the node up first")
        except StdnetError as error:
            return SetParametersResult(successful=False, reason=str(error))
        if self._is_configured and changes:
            self.apply_settings(changes)
        return SetParametersResult(successful=True)


def _make_descriptor(spec: SettingSpec) -> ParameterDescriptor:
    """Uses dynamic typing, so that 1 is valid for a float and `spec` reports type errors."""
    descriptor = ParameterDescriptor(description=spec.description, dynamic_typing=True)
    descriptor.additional_constraints = spec.constraint_text
    if spec.bounds:
        low, high = map(spec.value_type, spec.bounds)
        if spec.value_type is int:
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
        else:
            descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    return descriptor
