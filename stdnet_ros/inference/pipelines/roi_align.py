"""RoIAlign as a weighted gather, since not every TensorRT builder accepts the operator.

The host computes which features each bin reads, so no coordinate is ever rounded to 16 bits.
"""

import numpy as np

from stdnet_ros.inference.model_config import RoiAlignConfig


def get_taps_shape(pooling: RoiAlignConfig, roi_count: int) -> tuple[int, int, int]:
    return roi_count, pooling.bins**2, (2 * pooling.samples) ** 2


def compute_taps(
    pooling: RoiAlignConfig, boxes: np.ndarray, shapes: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each bin of each RoI: the rows of `maps` that it sums, and their weights.

    Each of the (R, 4) `boxes` is in the cells of its own map, whose rows and columns are in
    `shapes` and whose first cell is in `starts`. A position-sensitive cell has one row per bin.
    """
    bins = np.arange(pooling.bins, dtype=np.int32)[:, None]
    depth = pooling.bins**2 if pooling.position_sensitive else 1
    rows, y_weights = _sample_axis(pooling, boxes[:, 1], boxes[:, 3], shapes[:, :1])
    columns, x_weights = _sample_axis(pooling, boxes[:, 0], boxes[:, 2], shapes[:, 1:])
    rows = ((starts[:, None, None] + rows * shapes[:, 1:, None]) * depth).astype(np.int32)
    columns = columns * depth
    if pooling.position_sensitive:
        rows, columns = rows + bins * pooling.bins, columns + bins
    # The outer product is taken along one long axis, on which NumPy is fast.
    shape, tap_count = get_taps_shape(pooling, len(boxes)), rows.shape[2]
    bin_y, bin_x, tap_y, tap_x = np.indices([pooling.bins] * 2 + [tap_count] * 2).reshape(4, -1)
    y, x = bin_y * tap_count + tap_y, bin_x * tap_count + tap_x
    rows, y_weights, columns, x_weights = (
        values.reshape(len(boxes), pooling.bins * tap_count).take(indices, 1)
        for values, indices in [(rows, y), (y_weights, y), (columns, x), (x_weights, x)]
    )
    return (rows + columns).reshape(shape), (y_weights * x_weights).reshape(shape)


def _sample_axis(
    pooling: RoiAlignConfig, low: np.ndarray, high: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(R, bins, 2 x samples): the cells on either side of each sample, and their weights."""
    count = pooling.bins * pooling.samples
    positions = low[:, None] - 0.5 + (high - low)[:, None] * (np.arange(count) + 0.5) / count
    gain = ((positions >= -1) & (positions <= lengths)) / pooling.samples  # 0 outside the map
    positions = positions.clip(0, lengths - 1)
    lower = positions.astype(np.int32)
    indices = np.stack([lower, np.minimum(lower + 1, lengths - 1)], -1)
    weights = np.stack([gain * (lower + 1 - positions), gain * (positions - lower)], -1)
    shape = len(low), pooling.bins, 2 * pooling.samples
    return indices.reshape(shape).astype(np.int32), weights.reshape(shape).astype(np.float32)
