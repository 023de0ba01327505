"""The torch backend: the model's own modules, with the bundle's safetensors, on CUDA or a CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from stdnet_ros.errors import GpuError
from stdnet_ros.inference.backends.base import Backend, BackendOptions, Pipeline, Shape, Stage
from stdnet_ros.inference.backends.cpu import CpuBackend
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.families import get_family
from stdnet_ros.inference.model_config import VERIFIER
from stdnet_ros.inference.onnx_utils import allocate_inputs, get_stage_file
from stdnet_ros.inference.precision import build_gpu_graphs
from stdnet_ros.inference.self_test import run_self_test
from stdnet_ros.models import load_model
from stdnet_ros.models.base import TorchStage
from stdnet_ros.models.layers import fold_batch_norm
from stdnet_ros.models.verifier import load_verifier

_CUDA_DEVICE = "cuda:0"


def _load_stages(bundle: Bundle, device: str, dtype: torch.dtype) -> dict[str, TorchStage]:
    model = fold_batch_norm(load_model(bundle)).requires_grad_(False)
    return model.to(device, dtype, memory_format=torch.channels_last).get_stages()  # type: ignore[call-overload]


def _call_module(module: nn.Module, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    results = module(*inputs)
    return [results] if isinstance(results, Tensor) else results


def _run_module(module: nn.Module, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    for output, result in zip(outputs, _call_module(module, inputs), strict=True):
        output.copy_(result)


class TorchCpuBackend(CpuBackend):
    name = "torch"

    def __init__(self, bundle: Bundle, options: BackendOptions) -> None:
        self._stages = _load_stages(bundle, "cpu", torch.float32)
        if bundle.verifier:
            self._stages[VERIFIER] = load_verifier(bundle).get_stage()
        super().__init__(bundle, options)

    def _compile_graph(self, file: str, graph: bytes, shapes: Sequence[Shape]) -> list[Stage]:
        module, stages = self._stages[file].module, []
        for shape in shapes:
            arrays = list(allocate_inputs(onnx.load_from_string(graph), shape).values())
            inputs = [torch.from_numpy(array) for array in arrays]
            outputs = [result.contiguous() for result in _call_module(module, inputs)]
            run = partial(_run_module, module, inputs, outputs)
            stages.append(Stage(arrays, [output.numpy() for output in outputs], run))
        return stages


class TorchCudaBackend(Backend):
    name = "torch"

    def __init__(self, bundle: Bundle, options: BackendOptions) -> None:
        from stdnet_ros.inference.cuda.device import Device  # needs cuda-bindings

        if options.precision not in ("auto", "fp32"):
            raise GpuError(f"on a GPU its precision must be auto or fp32, not {options.precision}")
        self._bundle, self.options, self._device = bundle, options, Device()
        self._use_fp16, self.hardware = options.precision == "auto", str(self._device)
        self.precision = "fp16" if self._use_fp16 else "fp32"
        dtype = torch.float16 if self._use_fp16 else torch.float32
        self._stages = _load_stages(bundle, _CUDA_DEVICE, dtype)

    def create_pipeline(self, width: int, height: int) -> Pipeline:
        from stdnet_ros.inference.cuda.executor import CudaStages

        bundle, options, size = self._bundle, self.options, (width, height)
        graphs = build_gpu_graphs(bundle, *size, options.regions, options.precision)
        stream = torch.cuda.ExternalStream(int(self._device.stream), device=0)
        pool = torch.cuda.MemPool()  # private, since the CUDA graph holds pointers into it

        def bind_stage(graph_name: str, buffers: dict[str, Any]) -> Callable[[], None]:
            file = get_stage_file(graph_name)
            module, input_names, _ = self._stages[file]
            inputs, outputs = (
                [torch.as_tensor(buffers[name], device=_CUDA_DEVICE) for name in names]
                for names in (input_names, bundle.config.outputs[file])
            )
            torch.cuda.synchronize(0)

            def enqueue_stage() -> None:
                with (
                    torch.cuda.stream(stream),
                    torch.cuda.use_mem_pool(pool, 0),
                    torch.autocast("cuda", torch.float16, self._use_fp16, cache_enabled=False),
                    torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
                ):
                    _run_module(module, inputs, outputs)

            return enqueue_stage

        stages = CudaStages(self._device, graphs, bind_stage)
        pipeline = get_family(bundle).create_cuda_pipeline(stages, size, options.regions)
        run_self_test(pipeline, bundle, options, size)
        return pipeline


def create_backend(bundle: Bundle, options: BackendOptions) -> Backend:
    return (TorchCudaBackend if torch.cuda.is_available() else TorchCpuBackend)(bundle, options)
