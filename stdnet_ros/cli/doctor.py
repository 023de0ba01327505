import argparse
import os
import platform
from contextlib import suppress
from importlib import metadata
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from stdnet_ros import __version__
from stdnet_ros.cli import flags
from stdnet_ros.core.image import parse_size
from stdnet_ros.errors import BackendUnavailable, StdnetError, format_error
from stdnet_ros.evaluation.metrics.latency import measure_latencies
from stdnet_ros.inference.backends import BACKENDS
from stdnet_ros.inference.detector import Detector, DetectorSettings
from stdnet_ros.sim.flight import Flight, FlightSettings

_PACKAGES = "numpy", "onnx", "onnxruntime", "openvino", "cuda-bindings", "tensorrt", "torch"
_JETSON_FILES = {"board": "/proc/device-tree/model", "Jetson Linux": "/etc/nv_tegra_release"}
_CALL_COUNT = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_and_size(parser)
    flags.add_settings(parser, DetectorSettings, "precision", "threads", "regions", "engine_cache")
    parser.add_argument("--topic", help="Check this image topic, not the backends. Needs ROS 2.")
    duration = flags.make_bounded_type(float, 0.1, 3600)
    text = "How long to measure --topic, in seconds. Default: 5."
    parser.add_argument("--seconds", type=duration, default=5, help=text)


def run(arguments: argparse.Namespace) -> int:
    """Returns 1 if an installed backend fails, or if the camera fails a check."""
    return _check_camera(arguments) if arguments.topic else _check_backends(arguments)


def _check_camera(arguments: argparse.Namespace) -> int:
    from stdnet_ros.nodes.tools.topic_check import check_topic  # lazy: imports rclpy

    results = list(check_topic(arguments.topic, arguments.seconds))
    for name, measurement, fix, passed in results:
        _print_row(name, measurement if passed else f"{measurement}. CHANGE: {fix}")
    return int(not all(result.passed for result in results))


def _check_backends(arguments: argparse.Namespace) -> int:
    values = flags.get_setting_values(arguments, DetectorSettings)
    width, height = parse_size(arguments.size)
    flight = Flight(FlightSettings(width=width, height=height))
    for name, value in (_get_versions() | {"auto": str(Detector(**values))}).items():
        _print_row(name, value)
    images, has_failure = [frame.image for frame in islice(flight, 6)], False
    for backend in BACKENDS:
        try:
            detector = Detector(**values | {"backend": backend})
            detector.self_test(width, height)
            times = list(islice(measure_latencies(detector, images, flight.rate), _CALL_COUNT))
        except BackendUnavailable as error:
            _print_row(backend, format_error(error))
        except StdnetError as error:
            has_failure = True
            _print_row(backend, f"FAILED: {format_error(error)}")
        else:
            latency = "p50 {:.2f} ms, p99 {:.2f} ms".format(*np.percentile(times, [50, 99]))
            _print_row(backend, f"{detector}; self-test passed; {width}x{height}: {latency}")
    return int(has_failure)


def _get_versions() -> dict[str, str]:
    versions = {
        "stdnet_ros": __version__,
        "system": f"{platform.platform()}, {cv2.getNumberOfCPUs()} cores",
        "Python": platform.python_version(),
        "ROS": os.environ.get("ROS_DISTRO", "not sourced"),
    }
    for name, path in _JETSON_FILES.items():
        with suppress(OSError):
            versions[name] = Path(path).read_text().partition("\n")[0].strip("#\0 ")
    packages = [f"OpenCV {cv2.__version__}"]
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            packages.append(f"{name} {metadata.version(name)}")
    return versions | {"packages": ", ".join(packages)}


def _print_row(name: str, value: str) -> None:
    """Abbreviates the home directory, so that a shared report does not reveal the user name."""
    print(f"{name + ':':14}{value}".replace(f"{Path.home()}/", "~/"), flush=True)
