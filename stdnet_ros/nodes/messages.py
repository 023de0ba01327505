"""The message factory for rclpy's message classes."""

import array
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from stdnet_ros.io.ros_messages import MessageFactory


@cache
def _import_message_type(name: str) -> type:
    package, _, class_name = name.split("/")
    return getattr(import_module(f"{package}.msg"), class_name)


def _create_message(name: str, /, **fields: Any) -> Any:
    return _import_message_type(name)(**fields)


def _to_array(values: np.ndarray) -> array.array:
    """Converts `values` to array.array, which rclpy accepts without checking every element."""
    packed = array.array(values.dtype.char)
    packed.frombytes(values.data.cast("B") if values.size else b"")
    return packed


MESSAGES = MessageFactory(_create_message, _to_array)
