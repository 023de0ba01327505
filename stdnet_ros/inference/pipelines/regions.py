"""Between the early and late stages: peak selection and the RoI Collection Layer, in NumPy."""

from collections.abc import Sequence

import numpy as np

from stdnet_ros.inference.backends.base import PipelineState, Shape
from stdnet_ros.inference.model_config import LitePostprocessing


class PeakSelector:
    """Searches the logit maps of all levels at once, stacked vertically on one canvas."""

    def __init__(self, shapes: Sequence[Shape], config: LitePostprocessing) -> None:
        heights, widths = np.array(shapes).T
        self._min_logit, self._overflow_logit = config.min_peak_logit, config.overflow_logit
        self._tops, self._width = np.cumsum([1, *heights + 1]), int(widths.max()) + 2
        canvas = np.full((self._tops[-1], self._width), self._min_logit - 1, np.float32)
        self._views = [
            canvas[top : top + height, 1 : 1 + width]
            for top, (height, width) in zip(self._tops, shapes, strict=False)
        ]
        self._canvas = canvas.ravel()
        self._neighbours = np.add.outer(self._width * np.arange(-1, 2), range(-1, 2)).reshape(9, 1)

    def __call__(
        self, logit_maps: list[np.ndarray], count: int, state: PipelineState
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """The `count` best peaks, their logits, and the number of others over `overflow_logit`.

        Each peak is a level, a row and a column. Equal peaks are taken in that order.
        """
        for view, logit_map in zip(self._views, logit_maps, strict=True):
            view[:] = logit_map
        # Most cells are far below the previous frame's weakest region, and need no peak test.
        threshold = max(min(state.peak_search_logit, self._overflow_logit), self._min_logit)
        indices, logits = self._find_peaks(threshold)
        if len(indices) < count and threshold > self._min_logit:
            indices, logits = self._find_peaks(self._min_logit)
        left_out_count = max(int(np.count_nonzero(logits > self._overflow_logit)) - count, 0)
        best = (-logits).argsort(kind="stable")[:count]
        indices, logits = indices[best], logits[best]
        state.peak_search_logit = float(logits[-1]) - 0.15 if len(best) == count else -np.inf
        rows, columns = np.divmod(indices, self._width)
        levels = self._tops.searchsorted(rows, "right") - 1
        return np.array([levels, rows - self._tops[levels], columns - 1]).T, logits, left_out_count

    def _find_peaks(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        (indices,) = (self._canvas >= threshold).nonzero()
        windows = self._canvas.take(indices + self._neighbours)
        is_peak = windows[4] >= windows.max(0)
        return indices[is_peak], windows[4][is_peak]


def gather_regions(features: list[np.ndarray], cells: np.ndarray, out: np.ndarray) -> None:
    """Copies the region around each cell from its level's (H, W, C) map into (K, size, size, C)."""
    shape, size = out.shape[1:], out.shape[1]
    for index, (level, top, left) in enumerate((cells - [0, size // 2, size // 2]).tolist()):
        y, x = 0 if top > 0 else -top, 0 if left > 0 else -left
        region = features[level][top + y : top + size, left + x : left + size]
        if region.shape == shape:
            out[index] = region
        else:
            out[index] = 0
            out[index, y : y + region.shape[0], x : x + region.shape[1]] = region
