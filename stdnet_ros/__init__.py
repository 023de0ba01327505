"""Detects and tracks aircraft a few pixels wide."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

# The generated `stdnet_ros.msg` may be installed in a different directory.
__path__ = extend_path(__path__, __name__)
__version__ = "0.3.0"
__all__ = ["Camera", "Detections", "Detector", "StdnetError", "Threat", "Track", "Tracker"]

if TYPE_CHECKING:
    from stdnet_ros.core.camera import Camera
    from stdnet_ros.core.types import Detections
    from stdnet_ros.errors import StdnetError
    from stdnet_ros.inference.detector import Detector
    from stdnet_ros.tracking.track import Threat, Track
    from stdnet_ros.tracking.tracker import Tracker

_EXPORT_MODULES = {
    "Camera": "core.camera",
    "Detections": "core.types",
    "Detector": "inference.detector",
    "StdnetError": "errors",
    "Threat": "tracking.track",
    "Track": "tracking.track",
    "Tracker": "tracking.tracker",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that a planner can import the messages without the detector's dependencies.
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
