"""stdnet-lite on the GPU: its two stages and the kernels around them, as one CUDA graph."""

import gc
from collections.abc import Sequence

import numpy as np

from stdnet_ros.core.boxes import to_opencv_homography
from stdnet_ros.inference.backends.base import Candidates, Pipeline, PipelineState, Size
from stdnet_ros.inference.cuda import structs
from stdnet_ros.inference.cuda.device import Buffer, Device
from stdnet_ros.inference.cuda.executor import CudaStages, RegionGatherer, check_finite
from stdnet_ros.inference.frame_buffer import MAX_HISTORY_FRAMES, ImagePyramid
from stdnet_ros.inference.model_config import LATE, LiteConfig
from stdnet_ros.inference.pipelines.lite import decode_candidates
from stdnet_ros.inference.pipelines.pyramid import PyramidLevel, compute_pyramid_levels


class Preprocessor:
    """Keeps the last frames' luma on the device, and fills each level's input from them."""

    def __init__(self, device: Device, inputs: dict[PyramidLevel, Buffer]) -> None:
        self._device, self._levels, self._inputs = device, list(inputs), list(inputs.values())
        shape = self._levels[0].height, self._levels[0].width
        frame_count = self._inputs[0].shape[3]
        # Slots by frame serial, least recently used first. Unused slots have negative keys.
        self._slots = {-1 - slot: slot for slot in range(MAX_HISTORY_FRAMES + frame_count)}
        self._frames = device.allocate_buffer((len(self._slots), *shape), np.uint8)
        self._host_frame = device.allocate_pinned(shape, np.uint8)
        self._alignments = device.allocate_buffer((frame_count,), structs.ALIGNMENT)
        self._host_alignments = device.allocate_pinned((frame_count,), structs.ALIGNMENT)
        layouts = [
            structs.create_struct(
                structs.INPUT_LAYOUT,
                width=level.width,
                height=level.height,
                left=level.margin[1] * level.stride,
                top=level.margin[0] * level.stride,
                input_width=buffer.shape[2],
                input_height=buffer.shape[1],
            )
            for level, buffer in inputs.items()
        ]
        self._layouts = device.create_buffer(np.stack(layouts))

    def upload_frame(self, frame: ImagePyramid) -> int:
        """Uploads `frame` unless it is on the device already. Returns its slot."""
        if (slot := self._slots.pop(frame.serial, None)) is None:
            self._device.synchronize()  # the last copy from the pinned array must be complete
            slot = self._slots.pop(next(iter(self._slots)))
            self._host_frame[:] = frame.levels[0]
            self._device.copy_to_device(self._frames, self._host_frame, slot)
        self._slots[frame.serial] = slot
        return slot

    def set_frames(self, frames: Sequence[ImagePyramid]) -> None:
        for alignment, frame in zip(self._host_alignments, frames, strict=True):
            alignment["slot"], alignment["valid_region"] = self.upload_frame(frame), 0
            if frame is not frames[0]:
                alignment["valid_region"] = frame.get_valid_region()
                alignment["to_frame"] = np.linalg.inv(to_opencv_homography(frame.to_current))

    def enqueue_inputs(self) -> None:
        self._device.copy_to_device(self._alignments, self._host_alignments)
        self._fill_input(0, "warp_and_interleave", self._frames, self._alignments, self._layouts)
        for index, source in enumerate(self._inputs[:-1], 1):
            factor = self._levels[index].scale // self._levels[index - 1].scale
            self._fill_input(index, "downsample_level", source, self._layouts, index, factor)

    def _fill_input(self, level_index: int, kernel: str, *arguments: Buffer | int) -> None:
        _, height, width, frame_count = (target := self._inputs[level_index]).shape
        self._device.launch_kernel(kernel, height * width, *arguments, frame_count, target)


class CudaLitePipeline(Pipeline):
    """Only the selected peaks and the late stage's outputs return to the host, for decoding."""

    def __init__(self, stages: CudaStages, config: LiteConfig, size: Size) -> None:
        self._device = device = stages.device
        self._config, levels = config, compute_pyramid_levels(*size, config.geometry)
        self._early = {level: stages.load_stage(level.graph_name) for level in levels}
        self._late = stages.load_stage(LATE)
        inputs = {level: stage.buffers["frames"] for level, stage in self._early.items()}
        self._preprocessor = Preprocessor(device, inputs)
        maps = [self._early[level].describe_maps(level.cells, level.margin) for level in levels]
        self._gatherer = RegionGatherer(device, maps, self._late.buffers["regions"])
        self._head_outputs = device.allocate_pinned(self._late.buffers["answers"].shape, np.float32)
        self._scales = np.array([level.scale for level in levels])
        row_counts, self._column_counts = np.transpose([level.cells for level in levels])
        self._level_starts = np.cumsum([0, *row_counts * self._column_counts])
        self._peaks = device.allocate_buffer((int(self._level_starts[-1]),), structs.PEAK)
        self._prefiltered = device.allocate_buffer(self._peaks.shape, structs.PEAK)
        gc.collect()  # freeing a buffer during the capture would invalidate it
        self._launch_graph = device.capture_graph(self._enqueue_frame)

    def upload_frame(self, current: ImagePyramid) -> None:
        self._device.activate_context()
        self._preprocessor.upload_frame(current)

    def __call__(self, frames: Sequence[ImagePyramid], state: PipelineState) -> Candidates:
        self._device.activate_context()
        self._preprocessor.set_frames(frames)
        (self._launch_graph or self._enqueue_frame)()
        self._device.synchronize()
        counters = self._gatherer.host_counters
        peaks = self._gatherer.host_selected[: int(counters["peak_count"])]
        levels = self._level_starts.searchsorted(peaks["cell_index"], "right") - 1
        offsets = peaks["cell_index"] - self._level_starts[levels]
        cells = np.column_stack([levels, *np.divmod(offsets, self._column_counts[levels])])
        outputs, logits = check_finite(self._head_outputs[: len(peaks)]), peaks["logit"]
        dropped_count = max(int(counters["strong_count"]) - len(peaks), 0)
        return decode_candidates(self._config, outputs, logits, cells, self._scales, dropped_count)

    def _enqueue_frame(self) -> None:
        self._preprocessor.enqueue_inputs()
        for stage in self._early.values():
            stage.enqueue()
        self._enqueue_selection(self._gatherer.counters, self._gatherer.selected)
        self._gatherer.enqueue_gather()
        self._late.enqueue()
        self._device.copy_to_host(self._gatherer.host_selected, self._gatherer.selected)
        self._device.copy_to_host(self._gatherer.host_counters, self._gatherer.counters)
        self._device.copy_to_host(self._head_outputs, self._late.buffers["answers"])

    def _enqueue_selection(self, counters: Buffer, selected: Buffer) -> None:
        launch, peaks, prefiltered = self._device.launch_kernel, self._peaks, self._prefiltered
        count, min_logit = peaks.size, float(self._config.postprocessing.min_peak_logit)
        thresholds = min_logit, float(self._config.postprocessing.overflow_logit)
        self._device.clear_buffer(counters)
        launch("find_peaks", count, self._gatherer.levels, count, *thresholds, counters, peaks)
        launch("prefilter_peaks", count, peaks, selected.size, min_logit, counters, prefiltered)
        launch("rank_peaks", count, prefiltered, selected.size, counters, selected)
