"""Centre AP and near recall: accuracy against labels that are too loose for IoU."""

from array import array

import numpy as np

from stdnet_ros.core.boxes import get_sizes
from stdnet_ros.evaluation.metrics.matching import IGNORED, LabelledFrame
from stdnet_ros.io.annotations.types import GroundTruth

NEAR_AREA = 48 * 48  # px²; larger labels and their matches count only toward near recall


class CentreAp:
    """Accumulates frames. A detection is correct if its centre is in an unmatched label."""

    def __init__(self) -> None:
        self.far_labels = self.near_labels = 0
        self._hit_scores, self._false_scores = array("d"), array("d")  # except near labels' hits
        self._near_scores: list[float] = []

    def add_frame(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        labels: np.ndarray,
        ignored: np.ndarray | None = None,
    ) -> None:
        is_near = get_sizes(labels).prod(1) > NEAR_AREA
        self.near_labels += int(is_near.sum())
        self.far_labels += int((~is_near).sum())
        ground_truth = GroundTruth(labels, ignored_boxes=labels[:0] if ignored is None else ignored)
        matches = LabelledFrame(boxes, scores, (), ground_truth).match_detections()
        for score, match in zip(scores.tolist(), matches.tolist(), strict=True):
            if match >= 0 and is_near[match]:
                self._near_scores.append(score)
            elif match != IGNORED:
                (self._hit_scores if match >= 0 else self._false_scores).append(score)

    def compute_average_precision(self) -> float | None:
        """Returns the area under the precision envelope, or None without far labels."""
        # False positives sort first among equal scores, so that ties gain nothing.
        order = np.argsort(-np.array(self._false_scores + self._hit_scores), kind="stable")
        hits = order >= len(self._false_scores)
        precision = hits.cumsum() / np.arange(1, len(hits) + 1)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        return float(envelope[hits].sum() / self.far_labels) if self.far_labels else None

    def compute_near_recall(self, min_score: float) -> float | None:
        hit_count = sum(score >= min_score for score in self._near_scores)
        return hit_count / self.near_labels if self.near_labels else None

    def compute_precision_between(self, low: float, high: float) -> float:
        """Returns the precision of the detections with scores in (low, high], or NaN if none."""
        hit_count = sum(low < score <= high for score in self._hit_scores)
        count = hit_count + sum(low < score <= high for score in self._false_scores)
        return hit_count / count if count else float("nan")

    def count_false_positives(self, min_score: float) -> int:
        return sum(score >= min_score for score in self._false_scores)
