"""Runs the stages of a two-stage model on a CPU backend."""

import numpy as np

from stdnet_ros.inference.backends.base import Size, Stage, StageExecutor
from stdnet_ros.inference.backends.cpu import CpuBackend
from stdnet_ros.inference.model_config import HEAD
from stdnet_ros.inference.onnx_utils import build_static_graphs, get_tensor_specs
from stdnet_ros.inference.pipelines.regions import gather_regions


class CpuStageExecutor(StageExecutor):
    def __init__(self, backend: CpuBackend, size: Size) -> None:
        graphs = build_static_graphs(backend.bundle, *size, backend.options.regions)
        self.stages: dict[str, Stage] = {}
        self._inputs, self._outputs = dict[str, np.ndarray](), dict[str, np.ndarray]()
        for file, model in graphs.items():
            specs = get_tensor_specs(model)
            shape, _ = next(iter(specs.values()))
            stage = backend.get_shared_stage(file, model.SerializeToString(), shape)
            self.stages[file], output_names = stage, backend.bundle.config.outputs[file]
            self._inputs.update(zip(specs, stage.inputs, strict=False))
            self._outputs.update(zip(output_names, stage.outputs, strict=True))

    def run_stage(self, stage: str, **inputs: np.ndarray) -> np.ndarray:
        if stage == HEAD:
            inputs["maps"] = self._outputs["maps"]
        for name, values in inputs.items():
            self._inputs[name][: len(values)] = values
        self.stages[stage].run()
        return self.stages[stage].outputs[-1]

    def gather_regions(self, cells: np.ndarray) -> None:
        features = list(self._outputs["features"])
        gather_regions(features, np.insert(cells, 0, 0, axis=1), self._inputs["regions"])
