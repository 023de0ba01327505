"""ONNX's NumPy reference evaluator: slow, but it runs wherever the package is installed."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from stdnet_ros.inference.backends.base import Shape, Stage
from stdnet_ros.inference.backends.cpu import CpuBackend
from stdnet_ros.inference.onnx_utils import allocate_inputs


class OnnxReferenceBackend(CpuBackend):
    name = "onnx_reference"

    def _compile_graph(self, file: str, graph: bytes, shapes: Sequence[Shape]) -> list[Stage]:
        model = onnx.load_from_string(graph)
        evaluator = ReferenceEvaluator(model)
        return [_create_stage(evaluator, allocate_inputs(model, shape)) for shape in shapes]


def _create_stage(evaluator: ReferenceEvaluator, inputs: dict[str, np.ndarray]) -> Stage:
    outputs = [np.array(output, order="C") for output in evaluator.run(None, inputs)]

    def run_graph() -> None:
        for output, values in zip(outputs, evaluator.run(None, inputs), strict=True):
            output[...] = values

    return Stage(list(inputs.values()), outputs, run_graph)


create_backend = OnnxReferenceBackend
