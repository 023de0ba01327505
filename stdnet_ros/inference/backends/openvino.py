"""OpenVINO, for x86-64."""

import itertools
import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from stdnet_ros.inference.backends.base import BackendOptions, Shape, Stage
from stdnet_ros.inference.backends.cpu import CpuBackend
from stdnet_ros.inference.bundle import Bundle

_CONVERTER_MODULE = "openvino.tools.ovc"
_FEATURE_TENSORS = {"features", "regions", "maps"}


def import_without_telemetry() -> Any:
    """Imports OpenVINO without its model converter, which sends telemetry as it loads."""
    if "openvino" in sys.modules:
        return sys.modules["openvino"]
    sys.modules[_CONVERTER_MODULE] = None  # type: ignore[assignment]
    try:
        module: Any = import_module("openvino")
    finally:
        del sys.modules[_CONVERTER_MODULE]

    def convert_model(*args: Any, **kwargs: Any) -> Any:
        return import_module(_CONVERTER_MODULE).convert_model(*args, **kwargs)

    module.convert_model = convert_model  # stays available to the host program
    return module


ov = import_without_telemetry()
_get_core = cache(ov.Core)


def has_bf16() -> bool:
    return "BF16" in _get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compile_model(graph: bytes, shapes: Sequence[Shape], threads: int, bf16: bool) -> list[Stage]:
    """Compiles an ONNX graph once per input shape, as one model: a run has a high fixed cost.

    With `bf16`, feature maps are input and output in bf16, which NumPy can copy but not read.
    """
    parts = [_read_model(graph, shape, bf16) for shape in shapes]
    model = ov.Model(
        [result for part in parts for result in part.get_results()],
        [parameter for part in parts for parameter in part.get_parameters()],
    )
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "ENABLE_CPU_PINNING": False,  # the camera driver and the planner share these cores
    }
    request = _get_core().compile_model(model, "CPU", options).create_infer_request()
    run, stages = partial(request.infer, share_outputs=True), []
    indices, outputs = itertools.count(), iter(request.output_tensors)
    for part in parts:
        buffers = [_get_input_buffer(request, next(indices)) for _ in part.inputs]
        stages.append(Stage(buffers, [next(outputs).data for _ in part.outputs], run))
    return stages


def _get_input_buffer(request: Any, index: int) -> np.ndarray:
    """The zeroed buffer of an input. The caller must keep it for as long as the request runs."""
    buffer = request.get_input_tensor(index).data
    if buffer.dtype == np.uint8 and buffer.shape[-1] <= 4:
        # At an even address, OpenCV would interleave the frames with stores that bypass the cache.
        buffer = np.empty(buffer.size + 1, np.uint8)[1:].reshape(buffer.shape)
        request.set_input_tensor(index, ov.Tensor(buffer, shared_memory=True))
    buffer[:] = 0
    return buffer


def _read_model(graph: bytes, shape: Shape, bf16_features: bool) -> Any:
    model = _get_core().read_model(graph)
    model.reshape({0: list(shape)})
    processor = ov.preprocess.PrePostProcessor(model)
    ports = (model.input(0), processor.input(0)), (model.output(0), processor.output(0))
    for tensor, info in ports:
        if bf16_features and tensor.names & _FEATURE_TENSORS:
            info.tensor().set_element_type(ov.Type.bf16)
    return processor.build()


class OpenVinoBackend(CpuBackend):
    name = "openvino"

    def __init__(self, bundle: Bundle, options: BackendOptions) -> None:
        self.precisions = ("int8", "bf16", "fp32") if has_bf16() else ("int8", "fp32")
        super().__init__(bundle, options)

    def _compile_graph(self, file: str, graph: bytes, shapes: Sequence[Shape]) -> list[Stage]:
        return compile_model(graph, shapes, self.options.threads, self.precision == "bf16")


create_backend = OpenVinoBackend
