"""Converts between boxes and the deltas that a network predicts, for NumPy arrays or tensors."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stdnet_ros.core.boxes import get_centres, get_sizes, make_boxes


@dataclass(frozen=True)
class BoxCoder:
    """Faster R-CNN's (dx, dy, log dw, log dh), relative to an anchor. `xp` is numpy or torch."""

    centre_scale: float = 1.0
    size_scale: float = 1.0
    log_size_range: tuple[float, float] = (-math.inf, math.log(1000 / 16))

    def encode(
        self, centres: Any, sizes: Any, anchor_centres: Any, anchor_sizes: Any, xp: Any = np
    ) -> Any:
        offsets = (centres - anchor_centres) / anchor_sizes / self.centre_scale
        return xp.concatenate([offsets, xp.log(sizes / anchor_sizes) / self.size_scale], -1)

    def decode(
        self, deltas: Any, anchor_centres: Any, anchor_sizes: Any, xp: Any = np
    ) -> tuple[Any, Any]:
        """The (..., 2) centres and sizes for (..., 4) `deltas`."""
        centres = anchor_centres + deltas[..., :2] * self.centre_scale * anchor_sizes
        log_sizes = (deltas[..., 2:] * self.size_scale).clip(*self.log_size_range)
        return centres, anchor_sizes * xp.exp(log_sizes)

    def encode_boxes(self, boxes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        anchor_geometry = get_centres(anchors), get_sizes(anchors)
        return self.encode(get_centres(boxes), get_sizes(boxes), *anchor_geometry)

    def decode_boxes(self, deltas: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        deltas = deltas.astype(float)
        return make_boxes(*self.decode(deltas, get_centres(anchors), get_sizes(anchors)))


LITE_BOX_CODER = BoxCoder(log_size_range=(-2, 4))
"""The anchor is the cell at the region's centre."""
RPN_BOX_CODER = BoxCoder()
HEAD_BOX_CODER = BoxCoder(centre_scale=0.1, size_scale=0.2)


class LiteOutputs(NamedTuple):
    """The columns of stdnet-lite's late stage output: (K,), (K, 4), and (K, 0) or (K, C)."""

    score_logits: Any
    box_deltas: Any
    class_logits: Any


def split_lite_outputs(rows: Any) -> LiteOutputs:
    return LiteOutputs(rows[:, 0], rows[:, 1:5], rows[:, 5:])


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
