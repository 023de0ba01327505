"""Runs a node as a process, with one-line start-up errors and a clean exit on a signal."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import rclpy
from rclpy.exceptions import InvalidTopicNameException
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.nodes.base import PipelineNode
from stdnet_ros.utils.memory import retain_freed_buffers

_SHUTDOWN_SIGNALS = signal.SIGINT, signal.SIGTERM


@dataclass
class ShutdownFlag:
    requested: bool = False


@contextmanager
def init_ros(arguments: Sequence[str] | None = None) -> Iterator[ShutdownFlag]:
    """Initialises rclpy. A signal only sets the yielded flag, so no callback is interrupted."""
    shutdown = ShutdownFlag()
    for signal_number in _SHUTDOWN_SIGNALS:
        signal.signal(signal_number, lambda *_: setattr(shutdown, "requested", True))
    retain_freed_buffers()
    try:
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    except Exception as error:  # rclpy's argument errors have no common base class
        raise StdnetError(f"cannot start ROS: {format_error(error)}") from error
    try:
        yield shutdown
    except InvalidTopicNameException as error:
        raise StdnetError(format_error(error).rstrip(" ^")) from error
    finally:
        for signal_number in _SHUTDOWN_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)  # a second Ctrl-C must not abort shutdown
        rclpy.try_shutdown()


def run_node(create_node: Callable[[], PipelineNode]) -> int:
    """Runs a node until SIGINT or SIGTERM, and returns the exit status."""
    try:
        with init_ros() as shutdown:
            node = create_node()
            try:
                if not node.run_autostart():
                    return 1
                executor = SingleThreadedExecutor()
                executor.add_node(node)
                while not shutdown.requested:
                    executor.spin_once(timeout_sec=0.1)
            finally:
                node.destroy_node()
    except StdnetError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
