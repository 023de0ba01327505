"""COCO AP and AR, overall and for the STDnet paper's object sizes.

The values equal those of pycocotools, whose object per detection is too large for long recordings.
"""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from stdnet_ros.core.boxes import compute_intersections, compute_iou, get_sizes
from stdnet_ros.evaluation.metrics.matching import LabelledFrame

EXTRA_SMALL_AREA = 256  # px², the largest object area in the STDnet paper
# The paper's Table 1. Each bin includes its upper edge, and the first also its lower edge.
_AREA_BINS = list(pairwise([16, 36, 64, 100, 144, 196, 256]))
_AREA_RANGES: list[list[float]] = [[0, 1e10], [0, EXTRA_SMALL_AREA], [*_AREA_BINS[0]]]
_AREA_RANGES += [[low + 1e-6, high] for low, high in _AREA_BINS[1:]]
_MIN_AREAS, _MAX_AREAS = np.array(_AREA_RANGES).T[..., None]
_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)[:, None, None]
_RECALL_THRESHOLDS = np.linspace(0, 1, 101)
_UNMATCHED, _MATCHED_IGNORED, _MATCHED = 0, 1, 2
_SHAPE = len(_IOU_THRESHOLDS), len(_AREA_RANGES)


def _compute_areas(boxes: np.ndarray) -> np.ndarray:
    return get_sizes(boxes.astype(float)).prod(1).round(6)


def _is_in_range(areas: np.ndarray) -> np.ndarray:
    """Returns an (area ranges, N) mask."""
    return (areas >= _MIN_AREAS) & (areas <= _MAX_AREAS)


class _ClassAccumulator:
    """The detections of one class. Only those that overlap a label store their outcomes."""

    def __init__(self) -> None:
        self._label_counts = np.zeros(len(_AREA_RANGES), int)
        self._scores, self._areas = array("d"), array("d")
        self._overlapping_indices, self._outcomes = array("q"), bytearray()  # _SHAPE per index

    def add_frame(
        self, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, ignored: np.ndarray
    ) -> None:
        """In order of score, a box takes the free label with the best IoU, if possible in range."""
        order = np.argsort(-scores, kind="stable")
        boxes, first_index = boxes[order].astype(float), len(self._scores)
        self._scores.extend(scores[order].tolist())
        self._areas.extend((areas := _compute_areas(boxes)).tolist())
        if not len(labels) + len(ignored):
            return
        is_counted = _is_in_range(_compute_areas(labels))
        self._label_counts += is_counted.sum(1)
        overlaps = compute_iou(boxes, labels)
        if len(ignored):  # an ignored region takes any number of boxes, by their covered fraction
            covered = compute_intersections(boxes, ignored) / areas[:, None].clip(min=1e-12)
            overlaps = np.hstack([overlaps, covered])
            is_counted = np.pad(is_counted, ((0, 0), (0, len(ignored))))
        is_free, columns = np.ones((*_SHAPE, overlaps.shape[1]), bool), np.arange(overlaps.shape[1])
        for index in np.flatnonzero(overlaps.max(1) >= _IOU_THRESHOLDS[0, 0]).tolist():
            is_eligible = is_free & (overlaps[index] >= _IOU_THRESHOLDS)
            preferences = is_eligible * (overlaps[index] + 2 * is_counted)
            best = columns[-1] - preferences[..., ::-1].argmax(-1)  # the last of equal ones
            is_free &= ~(is_eligible & (columns == best[..., None]) & (columns < len(labels)))
            best_preferences = preferences.max(-1)
            outcomes = np.where(
                best_preferences > 2, _MATCHED, _MATCHED_IGNORED * (best_preferences > 0)
            )
            self._overlapping_indices.append(first_index + index)
            self._outcomes += outcomes.astype(np.uint8).tobytes()

    def compute_ap_and_recall(self) -> np.ndarray:
        """Returns (2, IoU thresholds, area ranges) values, which are -1 without labels."""
        values, order = (
            np.full((2, *_SHAPE), -1.0),
            np.argsort(-np.array(self._scores), kind="stable"),
        )
        stored = np.frombuffer(self._outcomes, np.uint8).reshape(-1, *_SHAPE)
        indices, outcomes = np.array(self._overlapping_indices), np.zeros(len(order), np.uint8)
        is_in_range = _is_in_range(np.array(self._areas)[order])
        for iou_index, area_index in np.ndindex(*_SHAPE):
            if not (label_count := self._label_counts[area_index]):
                continue
            outcomes[indices] = stored[:, iou_index, area_index]
            ranked = outcomes[order]
            is_scored = (ranked == _MATCHED) | (ranked == _UNMATCHED) & is_in_range[area_index]
            hit_ranks = np.flatnonzero(ranked[is_scored] == _MATCHED) + 1
            hit_counts = np.arange(1, len(hit_ranks) + 1)
            envelope = np.maximum.accumulate((hit_counts / hit_ranks)[::-1])[::-1]
            sampled = np.append(envelope, 0)[
                (hit_counts / label_count).searchsorted(_RECALL_THRESHOLDS)
            ]
            values[:, iou_index, area_index] = sampled.mean(), len(hit_ranks) / label_count
        return values


def compute_coco_metrics(frames: Sequence[LabelledFrame], by_class: bool) -> dict[str, Any]:
    """Each value is in [0, 1], or None if no label has that size."""
    classes: dict[str, _ClassAccumulator] = defaultdict(_ClassAccumulator)
    for frame in frames:
        for name, boxes, scores, labels in frame.split_by_class(by_class):
            classes[name].add_frame(boxes, scores, labels, frame.ground_truth.ignored_boxes)
    names = sorted(classes)
    results = np.reshape([classes[n].compute_ap_and_recall() for n in names], (-1, 2, *_SHAPE))
    precision, recall = results.transpose(1, 2, 0, 3)  # axes: IoU threshold, class, area range

    def get_ap(area_index: int, suffix: str = "") -> dict[str, float | None]:
        values = precision[..., area_index]
        return {f"ap50{suffix}": _compute_mean(values[0]), f"ap{suffix}": _compute_mean(values)}

    class_ap = {name: _compute_mean(precision[:1, index, 0]) for index, name in enumerate(names)}
    return {
        **get_ap(0),
        **get_ap(1, "_extra_small"),
        "ar50_extra_small": _compute_mean(recall[0, :, 1]),
        "ar_extra_small": _compute_mean(recall[..., 1]),
        "ap50_by_class": {name: ap for name, ap in class_ap.items() if name and ap is not None},
        "by_area": {f"{low}-{high}": get_ap(n) for n, (low, high) in enumerate(_AREA_BINS, 2)},
    }


def _compute_mean(values: np.ndarray) -> float | None:
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else None
