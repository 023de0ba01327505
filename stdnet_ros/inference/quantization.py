"""Quantises a bundle: activation ranges for TensorRT, and stdnet-lite's INT8 stages for CPUs.

In the CPU stages each channel has its own scale, which is folded into the kernels before and after
it. Every feature map is therefore plain uint8, and passes between the stages without conversion.
"""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array, to_array

from stdnet_ros.errors import StdnetError
from stdnet_ros.inference.bundle import Bundle, write_bundle
from stdnet_ros.inference.calibration import Ranges, Sample, measure_ranges
from stdnet_ros.inference.model_config import EARLY, LATE
from stdnet_ros.inference.pipelines.packing import INPUT_ZERO_POINT

_SCALE = 2  # of every uint8 tensor; OpenVINO would fold a scale of 1 away and compute in floats
_SCALE_AND_ZERO_POINT = np.array(_SCALE, np.float32), np.array(0, np.uint8)
_MAX_WEIGHT = 63  # 7 bits: without VNNI, x86 adds two products in 16 bits, which 8 bits overflow
_MIN_RANGE_FRACTION = 0.5  # of a tensor's range: headroom for channels that the samples left idle
_SUPPORTED_CHAINS = {
    EARLY: "Cast Sub Transpose (Conv Relu )+Conv Gather",
    LATE: "Transpose (Conv Relu )+Reshape (Gemm Relu )*Gemm",
}
_REQUIRED_ATTRIBUTES = dict[str, Any](
    group=1, auto_pad=b"NOTSET", alpha=1, beta=1, transA=0, transB=1, axis=1, perm=[0, 3, 1, 2]
)


def quantize_bundle(bundle: Bundle, samples: Iterable[Sample], output_directory: Path) -> Bundle:
    """Calibrates on `samples` and saves the result. Existing CPU INT8 stages are kept."""
    ranges = measure_ranges(bundle, samples)
    files = bundle.read_all_files()
    if (int8_names := bundle.config.int8_stages) and not bundle.int8_stages:
        files.update(zip(int8_names, _build_int8_stages(bundle, ranges), strict=True))
    calibration = {
        file: {name: float(maxima.max()) for name, maxima in tensors.items()}
        for file, tensors in ranges.items()
    }
    write_bundle(output_directory, files, bundle.card | {"calibration": calibration})
    return Bundle.open(output_directory)


class _Layer(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray
    attributes: dict[str, Any]
    output_scales: np.ndarray | None
    """The value of one uint8 step in each output channel. None if the output is float."""
    input_zero_point: int = 0


def _read_layers(bundle: Bundle, file: str, ranges: Ranges) -> tuple[list[_Layer], int]:
    """Returns a stage's layers, and how many of them precede the output `features`."""
    graph = onnx.load_from_string(bundle.read_file(file)).graph
    constants = {tensor.name: to_array(tensor).astype(float) for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.output[0] != "features"]
    features = [node.input[0] for node in graph.node if node.output[0] == "features"]
    refusal = f"{bundle.directory / file} cannot be quantised for the CPU"
    operators = " ".join(node.op_type for node in nodes)
    if not re.fullmatch(_SUPPORTED_CHAINS[file], operators):
        raise StdnetError(f"{refusal}: expected {_SUPPORTED_CHAINS[file]}, found {operators}")
    layers, tensor, feature_depth = list[_Layer](), graph.input[0].name, 0
    for node in nodes:
        attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        if [name for name in node.input if name not in constants] != [tensor]:
            raise StdnetError(f"{refusal}: {node.name} has an input other than {tensor}")
        for name, expected in _REQUIRED_ATTRIBUTES.items():
            if attributes.pop(name, expected) != expected:
                raise StdnetError(f"{refusal}: {name} of {node.name} must be {expected}")
        operands, tensor = [constants[name] for name in node.input[1:]], node.output[0]
        if node.op_type == "Sub" and (operands[0] != INPUT_ZERO_POINT).any():
            raise StdnetError(f"{refusal}: {node.name} must subtract {INPUT_ZERO_POINT}")
        if node.op_type in ("Conv", "Gemm"):
            kernel, bias, *_ = *operands, np.zeros(1)
            layers.append(_Layer(kernel, bias, attributes, None))
        elif node.op_type == "Relu":
            min_range = max(_MIN_RANGE_FRACTION * ranges[tensor].max(), 1e-3)
            layers[-1] = layers[-1]._replace(output_scales=ranges[tensor].clip(min_range) / 255.0)
            feature_depth = len(layers) if tensor in features else feature_depth
    return layers, feature_depth


class _GraphBuilder:
    """Builds one INT8 stage. Its input is uint8 and channels last."""

    def __init__(self, input_name: str, channel_count: int) -> None:
        shape = [None, None, None, channel_count]
        input_info = helper.make_tensor_value_info(input_name, TensorProto.UINT8, shape)
        self._graph = helper.make_graph([], "int8", [input_info], [])
        # This Q/DQ pair costs no time, and without it OpenVINO computes in floats.
        tensor = self.add_node("DequantizeLinear", input_name, *_SCALE_AND_ZERO_POINT)
        tensor = self.add_node("Transpose", tensor, perm=[0, 3, 1, 2])
        self.input = self.add_node("QuantizeLinear", tensor, *_SCALE_AND_ZERO_POINT)

    def add_node(
        self, operator: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any
    ) -> str:
        names, constants = [], self._graph.initializer
        for operand in inputs:
            if not isinstance(operand, str):
                constants.append(from_array(operand, f"constant{len(constants)}"))
            names.append(operand if isinstance(operand, str) else constants[-1].name)
        output = output or f"{operator}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_layers(self, tensor: str, input_scales: np.ndarray, layers: list[_Layer]) -> str:
        """Appends `layers` to `tensor`. Saturation to uint8 implements their ReLUs."""
        for kernel, bias, attributes, output_scales, input_zero_point in layers:
            if kernel.ndim == 2:  # a linear layer is a convolution over the whole map
                side = math.isqrt(kernel.shape[1] // len(input_scales))
                kernel = kernel.reshape(len(kernel), len(input_scales), side, side)
            scales = np.full(1, _SCALE) if output_scales is None else output_scales
            kernel = kernel * input_scales[:, None, None] / scales[:, None, None, None]
            weight_scales = (np.abs(kernel).max((1, 2, 3)) / _MAX_WEIGHT).clip(1e-6).astype("f4")
            weights = round_kernel(kernel / weight_scales[:, None, None, None])
            bias = bias / scales - input_zero_point * weight_scales * weights.sum((1, 2, 3))
            zero_points = np.zeros(len(weights), np.int8)
            tensor = self.add_node(
                "Conv",
                self.add_node("DequantizeLinear", tensor, *_SCALE_AND_ZERO_POINT),
                self.add_node("DequantizeLinear", weights, weight_scales, zero_points, axis=0),
                (_SCALE * bias).astype(np.float32),
                **attributes,
            )
            if output_scales is not None:
                tensor = self.add_node("QuantizeLinear", tensor, *_SCALE_AND_ZERO_POINT)
            input_scales = scales
        return tensor

    def serialize_model(self, **output_types: int) -> bytes:
        for name, element_type in output_types.items():
            self._graph.output.append(helper.make_tensor_value_info(name, element_type, None))
        opsets = [helper.make_opsetid("", 18)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=8)
        return model.SerializeToString()


def round_kernel(kernel: np.ndarray) -> np.ndarray:
    """Rounds to int8, preserving each window's sum so that flat areas gain no response."""
    taps = kernel.reshape(*kernel.shape[:2], -1)
    rounded = taps.round()
    deficit = (taps - rounded).sum(2, keepdims=True).round()
    rank = np.argsort(np.argsort((rounded - taps) * np.sign(deficit), 2), 2)
    rounded += np.sign(deficit) * (rank < np.abs(deficit))
    return rounded.reshape(kernel.shape).astype(np.int8)


def _pack_stem(stem: _Layer, stride: int) -> _Layer:
    """Adapts the stem to `compile_packed_stages`, which pads by 1 and pairs adjacent columns."""
    output_count, frame_count, size, _ = stem.kernel.shape
    expected = {"pads": [1] * 4, "strides": [stride] * 2, "dilations": [1, 1]}
    if size != stride + 2 or size % 2 or stem.attributes | expected != stem.attributes:
        raise StdnetError(f"CPU INT8 needs a stem with an even kernel of {stride + 2}, {expected}")
    pairs = stem.kernel.reshape(output_count, frame_count, size, size // 2, 2)
    kernel = pairs.transpose(0, 4, 1, 2, 3).reshape(output_count, -1, size, size // 2)
    attributes = {"strides": [stride, stride // 2]}
    return _Layer(kernel, stem.bias, attributes, stem.output_scales, INPUT_ZERO_POINT)


def _build_int8_stages(bundle: Bundle, ranges: dict[str, Ranges]) -> tuple[bytes, bytes]:
    layers, depth = _read_layers(bundle, EARLY, ranges[EARLY])
    layers[0] = _pack_stem(layers[0], bundle.config.geometry.stride)
    channel_count = 2 * bundle.config.input.channel_count
    if (feature_scales := layers[depth - 1].output_scales) is None:
        raise StdnetError("CPU INT8 needs `features` to be the output of a ReLU")
    early = _GraphBuilder("frames", channel_count)
    features = early.add_layers(early.input, np.ones(channel_count), layers[:depth])
    early.add_node("Transpose", features, perm=[0, 2, 3, 1], output="features")
    logits = early.add_layers(features, feature_scales, layers[depth:])
    early.add_node("Squeeze", logits, np.array([1]), output="logits")

    late = _GraphBuilder("regions", bundle.config.geometry.channels)
    layers, _ = _read_layers(bundle, LATE, ranges[LATE])
    head_outputs = late.add_layers(late.input, feature_scales, layers)
    late.add_node("Squeeze", head_outputs, np.array([2, 3]), output="answers")
    return (
        early.serialize_model(features=TensorProto.UINT8, logits=TensorProto.FLOAT),
        late.serialize_model(answers=TensorProto.FLOAT),
    )
