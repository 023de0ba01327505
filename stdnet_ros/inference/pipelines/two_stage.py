"""STDnet and TinyDet on any `StageExecutor`. They read one frame, in colour if it has any."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import cv2
import numpy as np

from stdnet_ros.core.boxes import get_sizes
from stdnet_ros.inference.backends.base import (
    Candidates,
    Pipeline,
    PipelineState,
    Size,
    StageExecutor,
)
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.frame_buffer import ImagePyramid
from stdnet_ros.inference.model_config import EARLY, HEAD, LATE, TwoStageConfig
from stdnet_ros.inference.pipelines import rpn
from stdnet_ros.inference.pipelines.box_coder import HEAD_BOX_CODER, compute_softmax
from stdnet_ros.inference.pipelines.nms import MIN_CANDIDATE_SCORE
from stdnet_ros.inference.pipelines.roi_align import compute_taps


def decode_head_outputs(head_outputs: np.ndarray, rois: np.ndarray, class_count: int) -> Candidates:
    """One candidate per RoI and class, from class logits and per-class or shared box deltas."""
    logits, deltas = np.hsplit(head_outputs.astype(float), [1 + class_count])
    deltas = deltas.reshape(len(rois), deltas.shape[1] // 4, 4)
    boxes = HEAD_BOX_CODER.decode_boxes(deltas, rois[:, None])
    scores = compute_softmax(logits)[:, 1:]
    indices, classes = np.nonzero(scores > MIN_CANDIDATE_SCORE)
    return Candidates(boxes[indices, classes % boxes.shape[1]], scores[indices, classes], classes)


class TwoStagePipeline(Pipeline):
    def __init__(
        self, executor: StageExecutor, bundle: Bundle, size: Size, region_count: int
    ) -> None:
        config = cast(TwoStageConfig, bundle.config)
        self.executor, self._config = executor, config
        self._class_count, self._region_count = len(bundle.classes), region_count
        self._size = config.layout.get_resized_size(*size)
        self._input = np.zeros(config.get_input_shape(*size), np.uint8)
        self._to_source = np.tile(np.divide(size, self._size), 2)

    def __call__(self, frames: Sequence[ImagePyramid], state: PipelineState) -> Candidates:
        candidates = self._detect_candidates(frames[0])
        return candidates._replace(boxes=candidates.boxes * self._to_source)

    def probe_stages(self, frame: ImagePyramid) -> dict[str, np.ndarray]:
        outputs, geometry = {EARLY: self._run_early_stage(frame).copy()}, self._config.geometry
        shape = np.array(self._input.shape[1:3]) // geometry.stride
        if LATE in self._config.outputs:
            self.executor.gather_regions(np.tile(shape // 2, (self._region_count, 1)))
            outputs[LATE], shape = self.executor.run_stage(LATE).copy(), np.full(2, geometry.region)
        box = np.tile(shape[::-1], 2) * [[0.3, 0.3, 0.7, 0.7]]
        return outputs | {HEAD: self._run_head(box, shape[None], np.zeros(1, int)).copy()}

    @abstractmethod
    def _detect_candidates(self, frame: ImagePyramid) -> Candidates:
        """The candidates, in the resized frame's pixels."""

    def _run_early_stage(self, frame: ImagePyramid) -> np.ndarray:
        image = frame.levels[0] if frame.colour is None else frame.colour
        if image.shape[1::-1] != self._size:
            interpolation = cv2.INTER_AREA if self._to_source[0] > 1 else cv2.INTER_LINEAR
            image = cv2.resize(image, self._size, interpolation=interpolation)
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image
        bottom, right = np.subtract(self._input.shape[1:3], image.shape[:2]).tolist()
        cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE, dst=self._input[0])
        return self.executor.run_stage(EARLY, images=self._input)

    def _run_head(self, boxes: np.ndarray, shapes: np.ndarray, starts: np.ndarray) -> np.ndarray:
        taps, weights = compute_taps(self._config.pooling, boxes, shapes, starts)
        return self.executor.run_stage(HEAD, taps=taps, weights=weights)[: len(boxes)]


class StdnetPipeline(TwoStagePipeline):
    def select_cells(self, frame: ImagePyramid) -> tuple[np.ndarray, int]:
        """The (K, 2) cells of the regions that pass the RCN, and the number beyond the budget."""
        (logits,) = self._run_early_stage(frame)
        cells = rpn.select_passing_regions(self._config, logits, self._size)
        return cells[: self._region_count], max(len(cells) - self._region_count, 0)

    def _detect_candidates(self, frame: ImagePyramid) -> Candidates:
        cells, left_out_count = self.select_cells(frame)
        if not len(cells):
            return Candidates(np.empty((0, 4)), np.empty(0), np.empty(0, int))
        self.executor.gather_regions(cells)
        rois, region_indices, local_rois = rpn.select_region_proposals(
            self._config, self.executor.run_stage(LATE), cells, self._size
        )
        side, stride = self._config.geometry.region, self._config.geometry.stride
        shapes = np.full((len(rois), 2), side)
        outputs = self._run_head(local_rois / stride, shapes, region_indices * side**2)
        candidates = decode_head_outputs(outputs, rois, self._class_count)
        return candidates._replace(regions_left_out=left_out_count)


class TinyDetPipeline(TwoStagePipeline):
    @cached_property
    def _anchors(self) -> tuple[np.ndarray, list[int]]:
        return rpn.generate_pyramid_anchors(self._config, self._input.shape[1:3])

    def select_rois(self, frame: ImagePyramid) -> np.ndarray:
        """The (R, 4) proposals, in the resized frame's pixels."""
        counts = self._config.postprocessing.pre_nms_proposals, self._region_count
        rpn_outputs = self._run_early_stage(frame)
        return rpn.select_proposals(rpn_outputs, *self._anchors, self._size, *counts)[0]

    def _detect_candidates(self, frame: ImagePyramid) -> Candidates:
        rois, layout = self.select_rois(frame), self._config.layout
        strides = self._config.geometry.stride << np.arange(layout.pooled_levels)
        shapes = self._input.shape[1:3] // strides[:, None]
        starts = np.cumsum([0, *shapes.prod(1)])
        levels = layout.assign_pooling_levels(np.sqrt(get_sizes(rois).prod(1)))
        outputs = self._run_head(rois / strides[levels, None], shapes[levels], starts[levels])
        return decode_head_outputs(outputs, rois, self._class_count)
