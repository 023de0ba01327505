"""Selects and loads a backend."""

import ctypes
import logging
import platform
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from stdnet_ros.errors import BackendUnavailable, GpuError, format_error
from stdnet_ros.inference.backends.base import Backend, BackendOptions
from stdnet_ros.inference.bundle import Bundle

BACKENDS = "tensorrt", "openvino", "onnxruntime", "torch"
"""The backends that a user can select. Each is a module with a `create_backend` function."""

_EXTERNAL_MODULES = {"torch": "stdnet_ros.models.backend"}
_LOG = logging.getLogger(__name__)


def load_backend(name: str, bundle: Bundle, options: BackendOptions) -> Backend:
    try:
        module = import_module(_EXTERNAL_MODULES.get(name, f"{__name__}.{name}"))
        return module.create_backend(bundle, options)
    except (ImportError, OSError, GpuError) as error:
        raise BackendUnavailable(f"backend {name} is unavailable: {format_error(error)}") from error


def load_portable_backend(bundle: Bundle, options: BackendOptions) -> Backend:
    """ONNX Runtime, or ONNX's slow NumPy evaluator where ONNX Runtime cannot be imported."""
    try:
        return load_backend("onnxruntime", bundle, options)
    except BackendUnavailable as error:
        if not isinstance(error.__cause__, ImportError):
            raise
        _LOG.warning("%s. The CPU runs ONNX's reference evaluator, which is far slower", error)
    return load_backend("onnx_reference", bundle, options)


def load_cpu_backend(bundle: Bundle, options: BackendOptions) -> Backend:
    if options.precision == "int8" and "calibration" in bundle.card and not bundle.int8_stages:
        options = replace(options, precision="auto")  # the bundle has INT8 for TensorRT only
    if platform.machine().lower() in ("x86_64", "amd64"):
        with suppress(BackendUnavailable):
            return load_backend("openvino", bundle, options)
    return load_portable_backend(bundle, options)


def load_fastest_backend(bundle: Bundle, options: BackendOptions) -> tuple[Backend, str]:
    """The fastest available backend, and the reason why an NVIDIA GPU, if present, is unused."""
    cause = ""
    if _has_nvidia_gpu():
        try:
            return load_backend("tensorrt", bundle, options), ""
        except BackendUnavailable as error:
            cause = str(error)
    return load_cpu_backend(bundle, options), cause


def _has_nvidia_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:  # a container may have the GPU but not its driver
        return Path("/proc/driver/nvidia").exists() or Path("/sys/devices/platform/gpu.0").exists()
