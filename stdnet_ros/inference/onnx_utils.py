"""Validates a bundle's ONNX graphs, fixes their shapes, and counts their cost."""

import math
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.inference.backends.base import Shape
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.families import get_family
from stdnet_ros.inference.model_config import EARLY


def validate_graph(path: Path, data: bytes) -> None:
    """Rejects a graph with control flow, custom operators or external data."""
    try:
        model = onnx.load_from_string(data)
    except DecodeError as error:
        raise StdnetError(f"{path}: {format_error(error)}") from error
    graph, types = model.graph, onnx.AttributeProto
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    allowed = types.INT, types.INTS, types.FLOAT, types.FLOATS, types.STRING, types.TENSOR
    tensors = *graph.initializer, *(attribute.t for attribute in attributes)
    if (
        model.functions
        or graph.sparse_initializer
        or any(node.domain for node in graph.node)
        or any(attribute.type not in allowed for attribute in attributes)
        or any(tensor.external_data for tensor in tensors)
    ):
        raise StdnetError(
            f"{path}: a bundle's graph may hold only ONNX's own operators and its weights"
        )


def build_static_graphs(
    bundle: Bundle, width: int, height: int, regions: int
) -> dict[str, onnx.ModelProto]:
    """The graphs for one frame size, by name, in execution order."""
    graphs, shapes = {}, dict[str, Shape]()
    for name, inputs in get_family(bundle).get_input_shapes((width, height), regions).items():
        graphs[name] = _fix_input_shapes(bundle, get_stage_file(name), shapes | inputs)
        shapes |= {tensor.name: _get_shape(tensor) for tensor in graphs[name].graph.output}
    return graphs


def get_stage_file(graph_name: str) -> str:
    """The bundle file that a static graph was made from."""
    return EARLY if graph_name.startswith("early") else graph_name


def get_tensor_specs(model: onnx.ModelProto) -> dict[str, tuple[Shape, np.dtype]]:
    """The shape and dtype of each input, and then of each output."""
    to_dtype = onnx.helper.tensor_dtype_to_np_dtype
    return {
        tensor.name: (_get_shape(tensor), to_dtype(tensor.type.tensor_type.elem_type))
        for tensor in (*model.graph.input, *model.graph.output)
    }


def allocate_inputs(model: onnx.ModelProto, first_shape: Shape) -> dict[str, np.ndarray]:
    """A zeroed array per input. The first has `first_shape`; the others must be static."""
    specs = list(get_tensor_specs(model).items())[: len(model.graph.input)]
    return {
        name: np.zeros(shape if index else first_shape, dtype)
        for index, (name, (shape, dtype)) in enumerate(specs)
    }


def compute_frame_cost(bundle: Bundle, width: int, height: int) -> tuple[int, int]:
    """The multiply-adds of one frame, over all levels and regions, and the parameter count."""
    graphs = build_static_graphs(bundle, width, height, bundle.config.geometry.regions)
    costs = {name: _compute_graph_cost(model.graph) for name, model in graphs.items()}
    parameter_counts = {get_stage_file(name): count for name, (_, count) in costs.items()}
    return sum(macs for macs, _ in costs.values()), sum(parameter_counts.values())


def _get_shape(tensor: onnx.ValueInfoProto) -> Shape:
    return tuple(dimension.dim_value for dimension in tensor.type.tensor_type.shape.dim)


def _fix_input_shapes(bundle: Bundle, file: str, shapes: dict[str, Shape]) -> onnx.ModelProto:
    data = bundle.read_file(file)
    try:
        model = onnx.load_from_string(data)
        for tensor in model.graph.input:
            dimensions = tensor.type.tensor_type.shape.dim
            for dimension, size in zip(dimensions, shapes[tensor.name], strict=True):
                dimension.dim_value = size
        return onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    except Exception as error:  # protobuf and onnx share no narrower class
        raise StdnetError(f"{bundle.directory / file}: {format_error(error)}") from error


def _compute_graph_cost(graph: onnx.GraphProto) -> tuple[int, int]:
    weight_sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    shapes = {tensor.name: _get_shape(tensor) for tensor in (*graph.value_info, *graph.output)}
    macs, parameter_names = 0, set[str]()
    for node in graph.node:
        if node.op_type in ("Conv", "Gemm"):
            batch, _, *plane = shapes[node.output[0]]
            macs += batch * math.prod(plane) * weight_sizes[node.input[1]]
            parameter_names.update(node.input[1:])
    return macs, sum(weight_sizes.get(name, 0) for name in parameter_names)
