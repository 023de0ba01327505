"""ONNX Runtime, for any CPU. Other modules import `ort` from here, after the checks below."""

import os
from collections.abc import Sequence

import numpy as np

from stdnet_ros.inference.backends.base import Shape, Stage
from stdnet_ros.inference.backends.cpu import CpuBackend
from stdnet_ros.inference.backends.cpu_topology import CPU_DIRECTORY, find_offline_core_fault

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, as the library loads
if _fault := find_offline_core_fault(CPU_DIRECTORY):
    raise ImportError(_fault)

import onnxruntime as ort

_DTYPES = {"tensor(uint8)": np.uint8, "tensor(int32)": np.int32, "tensor(float)": np.float32}


class OnnxRuntimeBackend(CpuBackend):
    name, precisions = "onnxruntime", ("int8", "fp32")

    def _compile_graph(self, file: str, graph: bytes, shapes: Sequence[Shape]) -> list[Stage]:
        return [self._create_stage(graph, shape) for shape in shapes]

    def _create_stage(self, graph: bytes, shape: Shape) -> Stage:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.options.threads
        options.log_severity_level = 4  # errors are raised as exceptions
        # Each session has its own threads, which would spin while the next stage needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        inputs = {
            spec.name: np.zeros(spec.shape if index else shape, _DTYPES[spec.type])
            for index, spec in enumerate(session.get_inputs())
        }
        names = [spec.name for spec in session.get_outputs()]
        outputs = [np.array(output) for output in session.run(names, inputs)]
        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_input(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        for name, array in zip(names, outputs, strict=True):
            binding.bind_output(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        return Stage(list(inputs.values()), outputs, lambda: session.run_with_iobinding(binding))


create_backend = OnnxRuntimeBackend
