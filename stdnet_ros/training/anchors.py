"""Automatic anchors (STDnet, section 3.2.1): k-means that also selects k."""

import numpy as np
from scipy.cluster.vq import kmeans

from stdnet_ros.core.boxes import compute_iou, make_boxes
from stdnet_ros.inference.model_config import TwoStageConfig

_MAX_IOU = 0.5
_MAX_ANCHORS, _MAX_BOXES = 12, 20_000


def cluster_sizes(sizes: np.ndarray) -> np.ndarray:
    """Returns (k, 2) widths and heights by area, for the first k at which two exceed `_MAX_IOU`."""
    rng = np.random.default_rng(0)
    sizes = rng.permutation(sizes.astype(float))[:_MAX_BOXES]
    distinct = np.unique(sizes, axis=0)
    for count in range(1, min(len(distinct), _MAX_ANCHORS) + 1):
        fits = (kmeans(sizes, rng.permutation(distinct)[:count]) for _ in range(10))
        anchors, _ = min(fits, key=lambda fit: fit[1])
        boxes = make_boxes(np.zeros(2), anchors)
        if np.triu(compute_iou(boxes, boxes), 1).max() > _MAX_IOU:
            break
    return anchors[anchors.prod(1).argsort()]


def fit_anchors(config: TwoStageConfig, sizes: np.ndarray) -> tuple[tuple[float, ...], ...]:
    """Returns anchors in cells, for (N, 2) object `sizes` in pixels.

    Pyramid levels share their anchors, so each object is measured on its best-fitting level.
    """
    layout, cells = config.layout, sizes / config.geometry.stride
    mean_area = np.prod(layout.anchors, axis=1).mean()
    levels = (np.log2(cells.prod(1) / mean_area) / 2).round().clip(0, layout.levels - 1)
    return tuple(map(tuple, cluster_sizes(cells / 2 ** levels[:, None]).round(3).tolist()))
