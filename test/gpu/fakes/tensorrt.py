"""A fake TensorRT for the fake driver. A plan is its ONNX graph, which ONNX Runtime executes.

It lets the code around TensorRT run, and verifies nothing about TensorRT itself.
"""

import ctypes
from types import SimpleNamespace

import numpy as np
import onnx

from stdnet_ros.inference.backends.onnxruntime import ort
from stdnet_ros.inference.onnx_utils import get_tensor_specs

__version__ = "10.3.0"
BuilderFlag = SimpleNamespace(TF32=5)
MemoryPoolType = SimpleNamespace(WORKSPACE=0)
NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)
ILogger, IProgressMonitor = type("ILogger", (), {"Severity": int}), object
_PLAN_HEADER = b"plan"


class Builder:
    def __init__(self, logger):
        self._flags = {BuilderFlag.TF32}

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return bytearray(_PLAN_HEADER)

    def create_builder_config(self):
        return SimpleNamespace(
            clear_flag=self._flags.discard,
            set_memory_pool_limit=lambda pool, size: None,
            create_timing_cache=lambda data: SimpleNamespace(serialize=lambda: data + b"timing"),
            set_timing_cache=lambda cache, ignore_mismatch: True,
        )

    def build_serialized_network(self, network, config):
        assert BuilderFlag.TF32 not in self._flags, "FP32 layers would be rounded to TF32"
        return network


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, graph):
        self._network.extend(graph)
        return True


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, plan):
        if not plan.startswith(_PLAN_HEADER):
            return None
        graph = plan.removeprefix(_PLAN_HEADER)
        return SimpleNamespace(create_execution_context=lambda: _ExecutionContext(graph))


class _ExecutionContext:
    def __init__(self, graph):
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = ort.InferenceSession(graph, options)
        self._specs = get_tensor_specs(onnx.load_from_string(graph))
        self._arrays = arrays = {}
        input_names = [tensor.name for tensor in session.get_inputs()]
        output_names = [tensor.name for tensor in session.get_outputs()]

        def run_session(_):
            outputs = session.run(output_names, {name: arrays[name] for name in input_names})
            for name, output in zip(output_names, outputs, strict=True):
                arrays[name][:] = output

        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(run_session)

    def set_tensor_address(self, name, address):
        shape, dtype = self._specs[name]
        memory = (ctypes.c_char * int(np.prod(shape) * dtype.itemsize)).from_address(address)
        self._arrays[name] = np.frombuffer(memory, dtype).reshape(shape)
        return address % 256 == 0

    def execute_async_v3(self, stream):
        driver = ctypes.CDLL("libcuda.so.1")
        return not driver.cuLaunchHostFunc(ctypes.c_void_p(stream), self._callback, None)
