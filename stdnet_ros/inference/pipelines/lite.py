"""stdnet-lite on a CPU: OpenCV and NumPy around its two stages."""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np

from stdnet_ros.core.boxes import make_boxes, make_scaling, to_opencv_homography
from stdnet_ros.inference.backends.base import (
    Candidates,
    Pipeline,
    PipelineState,
    Shape,
    Size,
    Stage,
)
from stdnet_ros.inference.frame_buffer import ImagePyramid
from stdnet_ros.inference.model_config import LiteConfig
from stdnet_ros.inference.pipelines.box_coder import (
    LITE_BOX_CODER,
    compute_softmax,
    split_lite_outputs,
)
from stdnet_ros.inference.pipelines.pyramid import PyramidLevel, compute_pyramid_levels
from stdnet_ros.inference.pipelines.regions import PeakSelector, gather_regions

_IDENTITY = np.eye(3).tolist()


class LitePipeline(Pipeline):
    """`compile_early` compiles the early stage once per input shape.

    `late_stage` may take only half of `region_count`. It then runs on the weaker half only if that
    has a strong peak, or if many regions of the stronger half were positive.
    """

    def __init__(
        self,
        config: LiteConfig,
        size: Size,
        compile_early: Callable[[Sequence[Shape]], list[Stage]],
        late_stage: Stage,
        region_count: int,
    ) -> None:
        self._config, self._late_stage, self._region_count = config, late_stage, region_count
        levels = compute_pyramid_levels(*size, config.geometry)
        shapes = [level.get_input_shape(config.input.channel_count) for level in levels]
        stages = compile_early(shapes)
        self._early_runs = list(dict.fromkeys(stage.run for stage in stages))
        self._warp_buffers = [ImagePyramid(*size) for _ in config.input.frame_offsets_s[1:]]
        self._scales = np.array([level.scale for level in levels])
        self._margins = np.array([(0, *level.margin) for level in levels])
        self._input_writers, self._features, self._logit_maps = [], [], []
        for level, stage in zip(levels, stages, strict=True):
            (top, left), (rows, columns) = level.margin, level.cells
            features, logits = stage.outputs
            self._input_writers.append((level.octave, _create_input_writer(stage.input[0], level)))
            self._features.append(features[0])
            self._logit_maps.append(logits[0, top : top + rows, left : left + columns])
        self._select_peaks = PeakSelector([level.cells for level in levels], config.postprocessing)
        for run in (*self._early_runs, late_stage.run):  # warm-up
            run()

    def __call__(self, frames: Sequence[ImagePyramid], state: PipelineState) -> Candidates:
        cells, logits, left_out_count = self.select_cells(frames, state)
        thresholds = self._config.postprocessing
        count = min(len(cells), len(self._late_stage.input))
        outputs = self._run_late_stage(cells[:count])
        if len(cells) > count:
            is_positive = split_lite_outputs(outputs).score_logits + logits[:count] > 0
            if (
                logits[count] > thresholds.second_batch_logit
                or np.count_nonzero(is_positive) > thresholds.second_batch_fraction * count
            ):
                outputs = np.vstack([outputs, self._run_late_stage(cells[count:])])
            else:
                left_out_count += int(np.count_nonzero(logits[count:] > thresholds.overflow_logit))
                cells, logits = cells[:count], logits[:count]
        return decode_candidates(self._config, outputs, logits, cells, self._scales, left_out_count)

    def select_cells(
        self, frames: Sequence[ImagePyramid], state: PipelineState
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """Runs the early stage on every level, and returns the result of `PeakSelector`."""
        current, *references = frames
        pairs = zip(references, self._warp_buffers, strict=True)
        aligned = [current, *(_warp_frame(frame, current, buffer) for frame, buffer in pairs)]
        for octave, write_input in self._input_writers:
            write_input([frame.levels[octave] for frame in aligned])
        for run in self._early_runs:
            run()
        return self._select_peaks(self._logit_maps, self._region_count, state)

    def _run_late_stage(self, cells: np.ndarray) -> np.ndarray:
        gather_regions(self._features, cells + self._margins[cells[:, 0]], self._late_stage.input)
        self._late_stage.run()
        return self._late_stage.outputs[0][: len(cells)].copy()


def decode_candidates(
    config: LiteConfig,
    head_outputs: np.ndarray,
    logits: np.ndarray,
    cells: np.ndarray,
    level_scales: np.ndarray,
    regions_left_out: int,
) -> Candidates:
    """Decodes the late stage's output for (K, 3) `cells` of level, row and column.

    `logits` are the RCN's at those cells; the late stage predicts a correction to them.
    """
    score_logits, box_deltas, class_logits = split_lite_outputs(head_outputs.astype(float))
    levels, stride = cells[:, 0], config.geometry.stride
    centres, sizes = LITE_BOX_CODER.decode(box_deltas, (cells[:, :0:-1] + 0.5) * stride, stride)
    scores = 1 / (1 + np.exp(-(logits + score_logits).clip(-30, 30)))
    if class_logits.shape[1]:
        scores, classes = scores * compute_softmax(class_logits).max(1), class_logits.argmax(1)
    else:
        classes = np.zeros(len(scores), int)
    keep = (levels == 0) | (sizes.max(1) >= config.geometry.smallest_coarse)
    boxes = make_boxes(centres, sizes) * level_scales[levels, None]
    return Candidates(boxes[keep], scores[keep], classes[keep], regions_left_out)


def _warp_frame(frame: ImagePyramid, current: ImagePyramid, buffer: ImagePyramid) -> ImagePyramid:
    """`frame` in the pixels of `current`, which also fills what `frame` does not cover."""
    if frame.to_current.tolist() == _IDENTITY:
        return frame
    x1, y1, x2, y2 = frame.get_valid_region()
    if x2 <= x1 or y2 <= y1:
        return current
    for border in np.s_[:y1], np.s_[y2:], np.s_[:, :x1], np.s_[:, x2:]:
        buffer.levels[0][border] = current.levels[0][border]
    cv2.warpPerspective(
        frame.levels[0],
        to_opencv_homography(make_scaling(1, -x1, -y1) @ frame.to_current),
        (x2 - x1, y2 - y1),
        dst=buffer.levels[0][y1:y2, x1:x2],
        borderMode=cv2.BORDER_REPLICATE,
    )
    buffer.update_levels()
    return buffer


def _create_input_writer(
    target: np.ndarray, level: PyramidLevel
) -> Callable[[list[np.ndarray]], object]:
    """A function that interleaves luma planes into `target`, with replicated edges as padding."""
    if target.shape[:2] == (level.height, level.width):
        return partial(cv2.merge, dst=target)
    top, left = (margin * level.stride for margin in level.margin)
    bottom, right = target.shape[0] - level.height - top, target.shape[1] - level.width - left
    inner = target[top : top + level.height, left : left + level.width]
    border = top, bottom, left, right, cv2.BORDER_REPLICATE
    return lambda planes: cv2.copyMakeBorder(cv2.merge(planes, dst=inner), *border, dst=target)
