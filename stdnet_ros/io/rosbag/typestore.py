"""Message types for rosbags: the standard ROS 2 types, vision_msgs 4 and this package's."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from stdnet_ros.io.ros_messages import MessageFactory
from stdnet_ros.io.rosbag.packets import PACKET_DEFINITIONS

_MESSAGE_DIRECTORIES = {"vision_msgs": "vision_msgs/msg", "stdnet_ros": "msg"}


@cache
def get_ros2_typestore() -> Typestore:
    """Also serves Humble bags, which store no definitions: the types that are read are equal."""
    store, types = get_typestore(Stores.ROS2_JAZZY), dict[str, Any]()
    for package, directory in _MESSAGE_DIRECTORIES.items():
        for path in (Path(__file__).parents[1] / directory).glob("*.msg"):
            types |= get_types_from_msg(path.read_text("utf-8"), f"{package}/msg/{path.stem}")
    for name, text in PACKET_DEFINITIONS.items():
        types |= get_types_from_msg(text, name)
    store.register(types)
    return store


def create_message(type_name: str, /, **fields: Any) -> Any:
    """Creates a message whose other fields have rclpy's default values."""
    store = get_ros2_typestore()
    for name, definition in store.fielddefs[type_name][1]:
        if name not in fields:
            fields[name] = _create_default(*definition)
    if type_name == "geometry_msgs/msg/Quaternion" and not any(fields.values()):
        fields["w"] = 1.0
    return store.types[type_name](**fields)


def _create_default(node_type: Nodetype, detail: Any) -> Any:
    if node_type == Nodetype.NAME:
        return create_message(detail)
    if node_type == Nodetype.BASE:
        return "" if detail[0] == "string" else 0
    (element_type, element), length = detail[0], detail[1] if node_type == Nodetype.ARRAY else 0
    return np.zeros(length, element[0]) if element_type == Nodetype.BASE else []


MESSAGES = MessageFactory(create_message, np.asarray)
