"""One object per model family. No other inference code depends on which family a bundle has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from stdnet_ros.inference.backends.base import Candidates, Pipeline, Shape, Size
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.model_config import EARLY, HEAD, LATE, LiteConfig, TwoStageConfig
from stdnet_ros.inference.pipelines import nms
from stdnet_ros.inference.pipelines.lite import LitePipeline
from stdnet_ros.inference.pipelines.packing import compile_packed_stages
from stdnet_ros.inference.pipelines.pyramid import compute_pyramid_levels
from stdnet_ros.inference.pipelines.roi_align import get_taps_shape
from stdnet_ros.inference.pipelines.two_stage import (
    StdnetPipeline,
    TinyDetPipeline,
    TwoStagePipeline,
)

if TYPE_CHECKING:
    from stdnet_ros.inference.backends.cpu import CpuBackend

InputShapes = dict[str, dict[str, Shape]]


@dataclass(frozen=True)
class ModelFamily(ABC):
    """The behaviour of a family, for one bundle."""

    bundle: Bundle
    config: Any

    @abstractmethod
    def get_input_shapes(self, size: Size, region_count: int) -> InputShapes:
        """The input shapes of each static graph, except those that an earlier graph outputs."""

    @abstractmethod
    def load_on_cpu(self, backend: "CpuBackend") -> Callable[[Size], Pipeline]:
        """Verifies the stage files, and returns a factory of pipelines by frame size."""

    @abstractmethod
    def create_cuda_pipeline(self, stages: Any, size: Size, region_count: int) -> Pipeline: ...

    @abstractmethod
    def suppress_duplicates(
        self, candidates: Candidates, size: Size, min_score: float
    ) -> Candidates:
        """One box per object of at least `min_score`, clipped to the frame, best first."""

    def select_reference(self, candidates: Candidates) -> Candidates:
        """The candidates that the self-test stores and compares."""
        return candidates


class LiteFamily(ModelFamily):
    config: LiteConfig

    def get_input_shapes(self, size: Size, region_count: int) -> InputShapes:
        geometry, channel_count = self.config.geometry, self.config.input.channel_count
        shapes: InputShapes = {
            level.graph_name: {"frames": level.get_input_shape(channel_count)}
            for level in compute_pyramid_levels(*size, geometry)
        }
        return shapes | {LATE: {"regions": geometry.get_late_input_shape(region_count)}}

    def load_on_cpu(self, backend: "CpuBackend") -> Callable[[Size], Pipeline]:
        bundle, geometry, region_count = self.bundle, self.config.geometry, backend.options.regions
        graphs, use_int8 = bundle.read_graphs(), backend.precision == "int8"
        early, late = bundle.int8_stages if use_int8 else (EARLY, LATE)
        batch_size = -(-region_count // 2) if use_int8 else region_count
        late_shape = geometry.get_late_input_shape(batch_size)
        (late_stage,) = backend.compile_stages(late, graphs[late], [late_shape])
        compile_early = partial(backend.compile_stages, early, graphs[early])
        if use_int8:
            compile_early = partial(compile_packed_stages, compile_early, stride=geometry.stride)
        return lambda size: LitePipeline(self.config, size, compile_early, late_stage, region_count)

    def create_cuda_pipeline(self, stages: Any, size: Size, region_count: int) -> Pipeline:
        from stdnet_ros.inference.cuda.lite import CudaLitePipeline  # needs cuda-bindings

        return CudaLitePipeline(stages, self.config, size)

    def suppress_duplicates(
        self, candidates: Candidates, size: Size, min_score: float
    ) -> Candidates:
        candidates = nms.clip_and_filter(candidates, size, min_score)
        if max_iou := self.config.geometry.overlap:
            return nms.apply_class_nms(candidates, max_iou)
        return nms.merge_boxes(candidates, self.config.postprocessing)


class TwoStageFamily(ModelFamily):
    config: TwoStageConfig
    pipeline_class: ClassVar[type[TwoStagePipeline]]
    apply_nms: Callable[..., Candidates]

    def get_input_shapes(self, size: Size, region_count: int) -> InputShapes:
        config = self.config
        taps_shape = get_taps_shape(config.pooling, config.get_roi_count(region_count))
        shapes: InputShapes = {
            EARLY: {"images": config.get_input_shape(*size)},
            LATE: {"regions": config.geometry.get_late_input_shape(region_count)},
            HEAD: {"taps": taps_shape, "weights": taps_shape},
        }
        return {file: inputs for file, inputs in shapes.items() if file in config.outputs}

    def load_on_cpu(self, backend: "CpuBackend") -> Callable[[Size], Pipeline]:
        from stdnet_ros.inference.backends.cpu_executor import CpuStageExecutor  # imports onnx

        self.bundle.read_graphs()  # rejects a damaged file before the first frame
        return lambda size: self.pipeline_class(
            CpuStageExecutor(backend, size), self.bundle, size, backend.options.regions
        )

    def create_cuda_pipeline(self, stages: Any, size: Size, region_count: int) -> Pipeline:
        from stdnet_ros.inference.cuda.executor import CudaStageExecutor  # needs cuda-bindings

        executor = CudaStageExecutor(stages, self.config)
        return self.pipeline_class(executor, self.bundle, size, region_count)

    def suppress_duplicates(
        self, candidates: Candidates, size: Size, min_score: float
    ) -> Candidates:
        return nms.clip_and_filter(self.select_reference(candidates), size, min_score)

    def select_reference(self, candidates: Candidates) -> Candidates:
        return self.apply_nms(candidates, self.config.postprocessing)


class StdnetFamily(TwoStageFamily):
    pipeline_class, apply_nms = StdnetPipeline, staticmethod(nms.apply_box_voting)


class TinyDetFamily(TwoStageFamily):
    pipeline_class, apply_nms = TinyDetPipeline, staticmethod(nms.apply_soft_nms)


_FAMILIES: dict[str, type[ModelFamily]] = {
    "lite": LiteFamily,
    "stdnet": StdnetFamily,
    "tinydet": TinyDetFamily,
}


def get_family(bundle: Bundle) -> ModelFamily:
    return _FAMILIES[bundle.config.family](bundle, bundle.config)
