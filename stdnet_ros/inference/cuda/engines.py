"""Every call into TensorRT, using only the API that versions 10.3 to 11.x share."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import SupportsInt

from stdnet_ros.errors import GpuError

try:
    import tensorrt as trt
except ImportError as error:
    if "libnvdla_compiler" not in str(error):
        raise
    remedy = "run `sudo apt install nvidia-l4t-dla-compiler` on the Jetson host"
    raise ImportError(f"{error}; {remedy}") from error

VERSION: str = trt.__version__
_MAJOR, _MINOR = map(int, VERSION.split(".")[:2])
if (_MAJOR, _MINOR) < (10, 3):
    raise ImportError(f"TensorRT 10.3 or later is required, but {VERSION} is installed")

_MAX_WORKSPACE_BYTES = 1 << 30  # the default is all memory, which a Jetson shares with its CPU
_PROGRESS_PERIOD_S = 5.0


class _ErrorLogger(trt.ILogger):
    """Keeps TensorRT's last error messages for the exception that follows them."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._errors: deque[str] = deque(maxlen=3)

    def log(self, severity: trt.ILogger.Severity, msg: str) -> None:
        if severity in (trt.ILogger.Severity.ERROR, trt.ILogger.Severity.INTERNAL_ERROR):
            self._errors.append(msg)

    def create_error(self, action: str, cause: str = "") -> GpuError:
        cause = cause or "; ".join(self._errors) or "no error was logged"
        self._errors.clear()
        return GpuError(f"TensorRT cannot {action}: {cause}")


_LOGGER = _ErrorLogger()  # TensorRT uses the first logger that it receives for the whole process


class _ProgressMonitor(trt.IProgressMonitor):
    def __init__(self, report: Callable[[str], None]) -> None:
        trt.IProgressMonitor.__init__(self)
        self._report, self._lock, self._report_time = report, threading.Lock(), time.monotonic()
        self._step_counts: dict[str, int] = {}

    def phase_start(
        self, phase_name: str, parent_phase: str | None, num_steps: SupportsInt
    ) -> None:
        self._step_counts[phase_name] = int(num_steps)

    def step_complete(self, phase_name: str, step: SupportsInt) -> bool:
        with self._lock:
            if time.monotonic() - self._report_time > _PROGRESS_PERIOD_S:
                self._report_time = time.monotonic()
                self._report(f"{phase_name} {int(step) + 1}/{self._step_counts.get(phase_name)}")
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


def build_engine(
    graph: bytes, timing_cache: bytes, report: Callable[[str], None]
) -> tuple[bytes, bytes]:
    """Builds an ONNX `graph` in its own types. Returns the plan and the updated timing cache."""
    builder = trt.Builder(_LOGGER)
    # From TensorRT 11, every network is strongly typed and the flag is deprecated.
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED) if _MAJOR < 11 else 0
    network = builder.create_network(flags)
    parser = trt.OnnxParser(network, _LOGGER)
    if not parser.parse(graph):
        raise _LOGGER.create_error("parse the graph", str(parser.get_error(0)))
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default; rounds FP32 to 10-bit mantissas
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _MAX_WORKSPACE_BYTES)
    config.progress_monitor = monitor = _ProgressMonitor(report)
    cache = config.create_timing_cache(timing_cache)
    if cache is None or not config.set_timing_cache(cache, False):  # corrupt, or another GPU's
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
    plan = builder.build_serialized_network(network, config)
    del monitor  # kept until here because the builder holds only a raw pointer
    if plan is None:
        raise _LOGGER.create_error("build an engine")
    return bytes(plan), bytes(cache.serialize())  # type: ignore[call-overload]


class Engine:
    """A deserialised engine bound to device `addresses` by tensor name. Calling it enqueues it."""

    def __init__(self, plan: bytes, addresses: dict[str, int], stream: int) -> None:
        self._stream, self._runtime = stream, trt.Runtime(_LOGGER)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise _LOGGER.create_error("load the engine")
        self._context = self._engine.create_execution_context()
        if self._context is None:
            raise _LOGGER.create_error("create an execution context")
        for name, address in addresses.items():
            if not self._context.set_tensor_address(name, address):
                raise _LOGGER.create_error(f"bind the tensor {name}")

    def __call__(self) -> None:
        if not self._context.execute_async_v3(self._stream):
            raise _LOGGER.create_error("run the engine")

    def __del__(self) -> None:
        for attribute in ("_context", "_engine", "_runtime"):  # the order that TensorRT requires
            self.__dict__.pop(attribute, None)
