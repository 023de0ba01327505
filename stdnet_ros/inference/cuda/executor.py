"""Binds a model's stages to device buffers, and runs those of the two-stage families."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx

from stdnet_ros.errors import GpuError
from stdnet_ros.inference.backends.base import StageExecutor
from stdnet_ros.inference.cuda import structs
from stdnet_ros.inference.cuda.device import Buffer, Device
from stdnet_ros.inference.model_config import EARLY, ModelConfig
from stdnet_ros.inference.onnx_utils import get_tensor_specs


@dataclass(frozen=True)
class BoundStage:
    enqueue: Callable[[], None]
    buffers: dict[str, Buffer]  # by ONNX tensor name

    def describe_maps(self, cells: tuple[int, ...], margin: tuple[int, int]) -> np.ndarray:
        """Returns the LevelMaps struct of an early stage. Both arguments are (rows, columns)."""
        return structs.create_struct(
            structs.LEVEL_MAPS,
            features=self.buffers["features"].address,
            logits=self.buffers["logits"].address,
            rows=cells[0],
            columns=cells[1],
            top=margin[0],
            left=margin[1],
            map_rows=self.buffers["logits"].shape[1],
            map_columns=self.buffers["logits"].shape[2],
        )


@dataclass(frozen=True)
class CudaStages:
    """The stages of a model at one frame size, whether TensorRT or torch runs them."""

    device: Device
    graphs: dict[str, onnx.ModelProto]
    bind: Callable[[str, dict[str, Buffer]], Callable[[], None]]
    """Takes a graph's name and buffers. Returns a function that enqueues it on `device.stream`."""

    def load_stage(self, name: str, **shared: Buffer) -> BoundStage:
        """Binds the graph `name`, allocating a buffer for each tensor that is not in `shared`."""
        self.device.activate_context()
        buffers = {
            tensor: shared.get(tensor) or self.device.allocate_buffer(*spec)
            for tensor, spec in get_tensor_specs(self.graphs[name]).items()
        }
        return BoundStage(self.bind(name, buffers), buffers)


def check_finite(outputs: np.ndarray) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise GpuError("the network's output is not finite; set precision to fp32")
    return outputs


class RegionGatherer:
    """The RoI Collection Layer: copies the features around the `selected` peaks to `regions`."""

    def __init__(self, device: Device, level_maps: list[np.ndarray], regions: Buffer) -> None:
        self._device, self._regions = device, regions
        self.levels = device.create_buffer(np.stack(level_maps))
        self.selected = device.allocate_buffer(regions.shape[:1], structs.PEAK)
        self.counters = device.allocate_buffer((), structs.PEAK_COUNTERS)
        self.host_selected = device.allocate_pinned(regions.shape[:1], structs.PEAK)
        self.host_counters = device.allocate_pinned((), structs.PEAK_COUNTERS)

    def enqueue_gather(self) -> None:
        count, size, _, channels = self._regions.shape
        words = channels * self._regions.dtype.itemsize // 2
        arguments = self.levels, self.selected, self.counters, count, size, words, self._regions
        self._device.launch_kernel("gather_regions", count * size**2 * words, *arguments)


class CudaStageExecutor(StageExecutor):
    """Stages share the buffers of equally named tensors, so feature maps stay on the device."""

    def __init__(self, stages: CudaStages, config: ModelConfig) -> None:
        self._device = device = stages.device
        self._stages, self._buffers = dict[str, BoundStage](), dict[str, Buffer]()
        for name in stages.graphs:
            self._stages[name] = stages.load_stage(name, **self._buffers)
            self._buffers |= self._stages[name].buffers
        self._output_names = {stage: names[-1] for stage, names in config.outputs.items()}
        self._get_pinned = cache(lambda buffer: device.allocate_pinned(buffer.shape, buffer.dtype))
        if regions := self._buffers.get("regions"):
            maps = self._stages[EARLY].describe_maps(self._buffers["logits"].shape[1:], (0, 0))
            self._gatherer = RegionGatherer(self._device, [maps], regions)

    def run_stage(self, stage: str, **inputs: np.ndarray) -> np.ndarray:
        self._device.activate_context()
        for name, values in inputs.items():
            host_array = self._get_pinned(self._buffers[name])
            host_array[: len(values)] = values
            self._device.copy_to_device(self._buffers[name], host_array)
        self._stages[stage].enqueue()
        output = self._buffers[self._output_names[stage]]
        self._device.copy_to_host(self._get_pinned(output), output)
        self._device.synchronize()
        return check_finite(self._get_pinned(output))

    def gather_regions(self, cells: np.ndarray) -> None:
        gatherer, column_count = self._gatherer, self._buffers["logits"].shape[2]
        gatherer.host_selected["cell_index"][: len(cells)] = cells @ (column_count, 1)
        gatherer.host_counters["peak_count"] = len(cells)
        self._device.copy_to_device(gatherer.selected, gatherer.host_selected)
        self._device.copy_to_device(gatherer.counters, gatherer.host_counters)
        gatherer.enqueue_gather()
