"""Anchors, and the selection of regions and proposals, for inference and training."""

import math
from collections.abc import Sequence

import numpy as np

from stdnet_ros.core.boxes import get_sizes, make_boxes
from stdnet_ros.inference.backends.base import Shape, Size
from stdnet_ros.inference.model_config import AnchorConfig, RegionConfig, TwoStageConfig
from stdnet_ros.inference.pipelines.box_coder import RPN_BOX_CODER
from stdnet_ros.inference.pipelines.nms import apply_nms, select_top_k

_PROPOSAL_NMS_IOU = 0.7
_REGION_NMS_IOU, _PRE_NMS_REGIONS = 0.3, 2000  # STDnet, section 3.3


def generate_anchors(layout: AnchorConfig, rows: int, columns: int, stride: int) -> np.ndarray:
    """(rows x columns x A, 4) boxes, each centred on its cell."""
    cells = np.indices((rows, columns))[::-1].reshape(2, -1, 1).transpose(1, 2, 0)
    return make_boxes((cells + 0.5) * stride, np.array(layout.anchors) * stride).reshape(-1, 4)


def generate_pyramid_anchors(config: TwoStageConfig, shape: Shape) -> tuple[np.ndarray, list[int]]:
    """The anchors of all levels for an input of `shape` (rows, columns), and each level's count."""
    strides = [config.geometry.stride << level for level in range(config.layout.levels)]
    levels = [generate_anchors(config.layout, shape[0] // n, shape[1] // n, n) for n in strides]
    return np.vstack(levels), list(map(len, levels))


def compute_region_boxes(cells: np.ndarray, geometry: RegionConfig) -> np.ndarray:
    """The boxes, in pixels, that the RCL takes around (K, 2) rows and columns."""
    corners = (cells[:, ::-1] - geometry.region // 2) * float(geometry.stride)
    return np.hstack([corners, corners + geometry.region * geometry.stride])


def select_regions(
    logits: np.ndarray, geometry: RegionConfig, count: int, min_logit: float = -np.inf
) -> np.ndarray:
    """The (K, 2) rows and columns of the RCN's best regions over `min_logit`, after NMS."""
    best = select_top_k(logits.ravel(), _PRE_NMS_REGIONS)
    cells = np.column_stack(np.divmod(best[logits.take(best) > min_logit], logits.shape[1]))
    return cells[apply_nms(compute_region_boxes(cells, geometry), _REGION_NMS_IOU, count)]


def select_passing_regions(config: TwoStageConfig, logits: np.ndarray, size: Size) -> np.ndarray:
    """The regions over `min_region_score` in the top-left `size` pixels of a padded image."""
    columns, rows = (-(-side // config.geometry.stride) for side in size)
    score = config.postprocessing.min_region_score
    min_logit = math.log(score / (1 - score))
    return select_regions(logits[:rows, :columns], config.geometry, 1024, min_logit)


def select_proposals(
    rpn_outputs: np.ndarray,
    anchors: np.ndarray,
    level_lengths: Sequence[int],
    size: Size,
    pre_nms_count: int,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` best boxes for (M, 5) logits and deltas, and the index of each one's anchor.

    `level_lengths` split the anchors into levels, of which each has its own top-k and NMS.
    """
    starts, logits = np.cumsum([0, *level_lengths]), np.ascontiguousarray(rpn_outputs[:, 0])
    levels = zip(starts, np.split(logits, starts[1:-1]), strict=False)
    best = np.concatenate([start + select_top_k(level, pre_nms_count) for start, level in levels])
    best = best[np.argsort(-logits[best], kind="stable")]
    boxes = RPN_BOX_CODER.decode_boxes(rpn_outputs[best, 1:], anchors[best]).clip(0, [*size, *size])
    visible = (get_sizes(boxes) >= 1).all(1)
    boxes, best = boxes[visible], best[visible]
    kept = apply_nms(boxes, _PROPOSAL_NMS_IOU, count, starts.searchsorted(best, "right"))
    return boxes[kept], best[kept]


def select_region_proposals(
    config: TwoStageConfig, rpn_outputs: np.ndarray, cells: np.ndarray, size: Size
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """STDnet's RoIs (section 3.2): in the image, each one's region index, and in that region."""
    geometry, layout = config.geometry, config.layout
    origins = np.tile(compute_region_boxes(cells, geometry)[:, :2], 2)
    local_anchors = generate_anchors(layout, geometry.region, geometry.region, geometry.stride)
    anchors = (origins[:, None] + local_anchors).reshape(-1, 4)
    counts = config.postprocessing.pre_nms_proposals, layout.proposals
    rois, indices = select_proposals(
        rpn_outputs[: len(anchors)], anchors, [len(anchors)], size, *counts
    )
    region_indices = indices // len(local_anchors)
    return rois, region_indices, rois - origins[region_indices]
