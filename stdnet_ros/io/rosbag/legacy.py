"""Decodes messages of ROS 1, and of vision_msgs before version 3, to the current fields."""

from functools import cache
from types import SimpleNamespace
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

DETECTIONS_TYPE = "vision_msgs/msg/Detection2DArray"
_DETECTION = (
    "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox2D bbox\n"
    "sensor_msgs/Image source_img"
)
# These nest their fields as vision_msgs 4 does, which does not change the serialized bytes.
_VISION_DEFINITIONS = {
    "Point2D": "float64 x\nfloat64 y",
    "Pose2D": "Point2D position\nfloat64 theta",
    "BoundingBox2D": "Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\n"
    "geometry_msgs/PoseWithCovariance pose",
    "Detection2DArray": "std_msgs/Header header\nDetection2D[] detections",
}
_RELEASE_DEFINITIONS = {
    Stores.ROS1_NOETIC: {
        "ObjectHypothesis": "int64 class_id\nfloat64 score",
        "Detection2D": _DETECTION,
    },
    Stores.ROS2_FOXY: {
        "ObjectHypothesis": "string class_id\nfloat64 score",
        "Detection2D": f"{_DETECTION}\nbool is_tracking\nstring id",
    },
}


@cache
def _get_typestore(release: Stores) -> Typestore:
    store, types = get_typestore(release), dict[str, Any]()
    for name, text in (_VISION_DEFINITIONS | _RELEASE_DEFINITIONS[release]).items():
        types |= get_types_from_msg(text, f"vision_msgs/msg/{name}")
    store.register(types)
    return store


def decode_foxy_detections(payload: bytes) -> Any:
    return _get_typestore(Stores.ROS2_FOXY).deserialize_cdr(payload, DETECTIONS_TYPE)


def decode_ros1(payload: bytes, type_name: str) -> Any:
    store = _get_typestore(Stores.ROS1_NOETIC)
    message: Any
    if type_name == "sensor_msgs/msg/Image":  # the RealSense SDK appends fields to this type
        definition = store.get_msgdef(type_name)
        message, _ = definition.deserialize_ros1(payload, 0, definition.cls, store)
    else:
        message = store.deserialize_ros1(payload, type_name)
    for detection in message.detections if type_name == DETECTIONS_TYPE else ():
        detection.id = ""
        for result in detection.results:
            result.hypothesis.class_id = str(result.hypothesis.class_id)
    return SimpleNamespace(**{name.lower(): value for name, value in vars(message).items()})
