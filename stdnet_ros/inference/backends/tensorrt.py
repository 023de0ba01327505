"""TensorRT 10.3 to 11.x. Frames run on the CPU while the engines are not ready or have failed."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stdnet_ros.errors import GpuError, format_error
from stdnet_ros.inference.backends import base, load_cpu_backend
from stdnet_ros.inference.backends.base import Backend, BackendOptions, Candidates, Pipeline
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.cuda import engines
from stdnet_ros.inference.cuda.device import Device
from stdnet_ros.inference.cuda.engine_builder import EngineBuild
from stdnet_ros.inference.cuda.engine_cache import EngineSet
from stdnet_ros.inference.frame_buffer import ImagePyramid
from stdnet_ros.inference.precision import resolve_gpu_precision


class TensorRtBackend(Backend):
    name = "tensorrt"

    def __init__(self, bundle: Bundle, options: BackendOptions) -> None:
        self.precision = resolve_gpu_precision(bundle, options.precision)
        self.bundle, self.options, self._device = bundle, options, Device()
        self.hardware = f"{self._device}, TensorRT {engines.VERSION}"

    @cached_property
    def cpu_backend(self) -> Backend:
        return load_cpu_backend(self.bundle, self.options)

    def create_pipeline(self, width: int, height: int) -> Pipeline:
        engine_set = EngineSet(self._device, self.bundle, self.options, (width, height))
        return _CpuFallbackPipeline(self, engine_set)


class _CpuFallbackPipeline(Pipeline):
    """Delegates to the GPU pipeline when it is available, and otherwise to a CPU pipeline."""

    def __init__(self, backend: TensorRtBackend, engine_set: EngineSet) -> None:
        self._backend, self._engine_set = backend, engine_set
        pipeline = engine_set.load_pipeline()
        self._pipeline = pipeline or self._create_fallback("its engines are being built")
        self._build = None if pipeline else EngineBuild(engine_set)

    def wait_until_ready(self) -> None:
        if build := self._build:
            build.process.wait()
            self._build = None
            if pipeline := self._engine_set.load_pipeline():
                self._pipeline, self.degraded = pipeline, ""
            else:
                self._set_degraded(build.describe_failure())

    def upload_frame(self, current: ImagePyramid) -> None:
        if self._build and self._build.process.poll() is not None:
            self.wait_until_ready()
        try:
            self._pipeline.upload_frame(current)
        except GpuError as error:
            self._pipeline = self._create_fallback(format_error(error))

    def __call__(self, frames: Sequence[ImagePyramid], state: base.PipelineState) -> Candidates:
        try:
            return self._pipeline(frames, state)
        except GpuError as error:
            self._pipeline = self._create_fallback(format_error(error))
            return self._pipeline(frames, state)

    def probe_stages(self, frame: ImagePyramid) -> dict[str, np.ndarray]:
        return self._pipeline.probe_stages(frame)

    def _create_fallback(self, cause: str) -> Pipeline:
        self._set_degraded(cause)
        return self._backend.cpu_backend.create_pipeline(*self._engine_set.size)

    def _set_degraded(self, cause: str) -> None:
        self.degraded = "{}x{} runs on the CPU: {}".format(*self._engine_set.size, cause)


create_backend = TensorRtBackend
