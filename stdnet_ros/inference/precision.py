"""The graphs that a GPU runs. TensorRT 11 has no precision flags, so the types are in the graph.

ONNX Runtime's converters are not used: importing it aborts on a JetPack 6 Orin with cores offline.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array, to_array

from stdnet_ros.errors import GpuError
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.onnx_utils import build_static_graphs, get_stage_file

_FP16_QDQ_OPSET = 19  # the first in which QuantizeLinear and DequantizeLinear take FP16
_MIN_SCALE = 1e-4  # just above FP16's subnormal range
_MIN_CHANNELS = 8


def resolve_gpu_precision(bundle: Bundle, precision: str) -> str:
    """Returns what a GPU runs for the setting `precision`, or raises GpuError."""
    if precision == "bf16":
        raise GpuError("on a GPU, precision must be auto, fp32 or int8, not bf16")
    if precision == "int8" and "calibration" not in bundle.card:
        raise GpuError(f"int8 on a GPU needs a model from `stdnet calibrate`, not {bundle.name}")
    return "fp16" if precision == "auto" else precision


def build_gpu_graphs(
    bundle: Bundle, width: int, height: int, regions: int, precision: str
) -> dict[str, onnx.ModelProto]:
    """Returns `build_static_graphs` in `precision`. In int8, unquantised layers use FP16."""
    precision = resolve_gpu_precision(bundle, precision)
    graphs = build_static_graphs(bundle, width, height, regions)
    for name, model in graphs.items():
        if precision == "int8":
            _insert_qdq_nodes(model, bundle.card["calibration"][get_stage_file(name)])
        if precision != "fp32":
            _convert_to_fp16(model.graph, bundle.config.outputs[get_stage_file(name)][-1])
    return graphs


def find_quantizable_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Returns the inner convolutions. The stem and the output layers are too sensitive for INT8."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    convolutions = (node for node in model.graph.node if node.op_type == "Conv")
    return [node for node in convolutions if min(shapes[node.input[1]][:2]) >= _MIN_CHANNELS]


def _insert_qdq_nodes(model: onnx.ModelProto, ranges: dict[str, float]) -> None:
    """Quantises symmetrically: inputs to +/- `ranges[name]`, and kernels per output channel."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in find_quantizable_nodes(model):
        kernel_limits = np.abs(to_array(constants[node.input[1]])).max((1, 2, 3))
        for index, limit in enumerate([np.array(ranges[node.input[0]]), kernel_limits]):
            scale = np.asarray(np.maximum(limit / 127, _MIN_SCALE), np.float32)
            source, name = node.input[index], f"{node.output[0]}.{index}"
            operands = [f"{name}.scale", f"{name}.zero"]
            graph.initializer.extend(map(from_array, (scale, np.zeros_like(scale, "i1")), operands))
            axis, position = 0 if scale.ndim else None, list(graph.node).index(node)
            steps = ("DequantizeLinear", f"{name}.q", name), ("QuantizeLinear", source, f"{name}.q")
            for operator, tensor, output in steps:  # each is inserted before the previous one
                inserted = helper.make_node(operator, [tensor, *operands], [output], axis=axis)
                graph.node.insert(position, inserted)
            node.input[index] = name
    next(opset for opset in model.opset_import if not opset.domain).version = _FP16_QDQ_OPSET


def _convert_to_fp16(graph: onnx.GraphProto, fp32_output: str) -> None:
    del graph.value_info[:]
    scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    for constant in graph.initializer:
        if constant.data_type == TensorProto.FLOAT and constant.name not in scales:
            constant.CopyFrom(from_array(to_array(constant).astype(np.float16), constant.name))
    for tensor in (*graph.input, *graph.output):
        if tensor.type.tensor_type.elem_type == TensorProto.FLOAT and tensor.name != fp32_output:
            tensor.type.tensor_type.elem_type = TensorProto.FLOAT16
    fp16_output = f"{fp32_output}.half"
    for node in graph.node:
        if node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT:
            node.attribute[0].i = TensorProto.FLOAT16
        if node.output[0] == fp32_output:
            node.output[0] = fp16_output
    graph.node.append(helper.make_node("Cast", [fp16_output], [fp32_output], to=TensorProto.FLOAT))
