"""All detection metrics, for evaluation and for validation after training."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import mean
from typing import Any, NamedTuple

import numpy as np

from stdnet_ros.core.boxes import get_sizes
from stdnet_ros.evaluation.metrics.centre_ap import CentreAp
from stdnet_ros.evaluation.metrics.coco import compute_coco_metrics
from stdnet_ros.evaluation.metrics.matching import IGNORED, LabelledFrame, compute_iou_costs

_CURVE_POINTS = 200
_SIZE_EDGES = [0, 4, 8, 16, 32, 64, 128]  # px


class Curve(NamedTuple):
    """The operating point at each score threshold, in descending order of threshold."""

    threshold: np.ndarray
    recall: np.ndarray
    precision: np.ndarray
    fppi: np.ndarray  # false positives per image

    @classmethod
    def from_matches(cls, frames: Sequence[LabelledFrame], matches: list[np.ndarray]) -> "Curve":
        indices, scores = np.concatenate(matches), np.concatenate([f.scores for f in frames])
        indices, scores = indices[indices != IGNORED], scores[indices != IGNORED]
        order = np.argsort(-scores, kind="stable")
        ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # last of each equal score
        hits, counts = (indices[order] >= 0).cumsum()[ends], ends + 1
        recall = hits / sum(len(frame.ground_truth.boxes) for frame in frames)
        return cls(scores[order][ends], recall, hits / counts, (counts - hits) / len(frames))

    def get_operating_points(self, prefix: str) -> dict[str, float | None]:
        fppi = self.fppi[self.recall >= 0.5]
        return {
            f"{prefix}fppi_at_recall_50": float(fppi[0]) if len(fppi) else None,
            f"{prefix}recall_at_1_fppi": float(self.recall[self.fppi <= 1].max(initial=0)),
        }

    def find_best_f1_threshold(self) -> float | None:
        f1 = self.recall * self.precision / (self.recall + self.precision).clip(min=1e-12)
        return float(self.threshold[f1.argmax()]) if f1.any() else None

    def sample_points(self) -> dict[str, list[float]]:
        """Returns at most `_CURVE_POINTS` points, evenly spaced along the plotted curve."""
        length = self.recall + np.log1p(100 * self.fppi) / 10
        kept = np.unique(length.searchsorted(np.linspace(0, length.max(initial=0), _CURVE_POINTS)))
        kept = kept[kept < len(length)]
        return {name: values[kept].round(5).tolist() for name, values in self._asdict().items()}


def compute_centre_metrics(frames: Sequence[LabelledFrame], by_class: bool) -> dict[str, Any]:
    """With `by_class`, each metric is the mean over the classes that have labels."""
    classes: dict[str, CentreAp] = defaultdict(CentreAp)
    for frame in frames:
        for name, boxes, scores, labels in frame.split_by_class(by_class):
            classes[name].add_frame(boxes, scores, labels, frame.ground_truth.ignored_boxes)
    ap = [v for c in classes.values() if (v := c.compute_average_precision()) is not None]
    recall = [v for c in classes.values() if (v := c.compute_near_recall(-np.inf)) is not None]
    return {"centre_ap": mean(ap) if ap else None, "near_recall": mean(recall) if recall else None}


def compute_detection_metrics(frames: Sequence[LabelledFrame], by_class: bool) -> dict[str, Any]:
    """Without `by_class`, a detection may match a label of any class."""
    metrics = compute_centre_metrics(frames, by_class) | compute_coco_metrics(frames, by_class)
    metrics["labels"] = sum(len(frame.ground_truth.boxes) for frame in frames)
    if not metrics["labels"]:
        return metrics
    matches = [frame.match_detections(by_class) for frame in frames]
    centre = Curve.from_matches(frames, matches)
    overlap = Curve.from_matches(
        frames, [frame.match_detections(by_class, compute_iou_costs) for frame in frames]
    )
    metrics |= overlap.get_operating_points("") | centre.get_operating_points("centre_")
    return metrics | {
        "suggested_threshold": (threshold := centre.find_best_f1_threshold()),
        "recall_by_size": _compute_recall_by_size(frames, matches, threshold or 0),
        "curves": {"centre": centre.sample_points(), "overlap": overlap.sample_points()},
    }


def _compute_recall_by_size(
    frames: Sequence[LabelledFrame], matches: list[np.ndarray], min_score: float
) -> list[dict]:
    """Returns the recall at `min_score`, binned by the label's longer side."""
    label_counts, hit_counts = np.zeros((2, len(_SIZE_EDGES)), int)
    for frame, indices in zip(frames, matches, strict=True):
        bins = np.searchsorted(_SIZE_EDGES, get_sizes(frame.ground_truth.boxes).max(1)) - 1
        np.add.at(label_counts, bins, 1)
        np.add.at(hit_counts, bins[indices[(indices >= 0) & (frame.scores >= min_score)]], 1)
    names = [*(f"{low}-{high}" for low, high in pairwise(_SIZE_EDGES)), f"over {_SIZE_EDGES[-1]}"]
    rows = zip(names, label_counts.tolist(), hit_counts.tolist(), strict=True)
    return [{"pixels": name, "labels": n, "recall": hits / n} for name, n, hits in rows if n]
