"""Matches detections to labels."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stdnet_ros.core.boxes import compute_iou, contains_points, get_centres
from stdnet_ros.io.annotations.types import GroundTruth

FALSE_POSITIVE, IGNORED = -1, -2
CostFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


def compute_centre_costs(labels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Returns (L, D) centre distances, infinite where the label does not contain the centre."""
    distances = np.linalg.norm(get_centres(labels)[:, None] - get_centres(boxes), axis=-1)
    return np.where(contains_points(labels, get_centres(boxes)), distances, np.inf)


def compute_iou_costs(labels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    iou = compute_iou(labels, boxes)
    return np.where(iou >= 0.5, -iou, np.inf)


def is_centre_inside(regions: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Returns the mask of the boxes whose centre is inside any of `regions`."""
    return contains_points(regions, get_centres(boxes)).sum(0) > 0


class LabelledFrame(NamedTuple):
    """One frame's detections and ground truth."""

    boxes: np.ndarray
    scores: np.ndarray
    class_names: Sequence[str]
    ground_truth: GroundTruth

    def split_by_class(
        self, by_class: bool
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        """Yields each class's name, boxes, scores and labels. Without `by_class`, there is one."""
        boxes, scores, names, truth = self
        if not by_class:
            yield "", boxes, scores, truth.boxes
        for name in {*names, *truth.class_names} if by_class else ():
            rows = np.flatnonzero([other == name for other in names])
            label_rows = np.flatnonzero([other == name for other in truth.class_names])
            yield name, boxes[rows], scores[rows], truth.boxes[label_rows]

    def match_detections(
        self, by_class: bool = False, compute_costs: CostFunction = compute_centre_costs
    ) -> np.ndarray:
        """Returns each detection's label index, `FALSE_POSITIVE` or `IGNORED`.

        In order of score, each detection takes the unmatched label with the lowest cost.
        """
        boxes, scores, class_names, ground_truth = self
        costs = compute_costs(ground_truth.boxes, boxes)
        if by_class and costs.size:
            costs[np.array(ground_truth.class_names)[:, None] != np.array(class_names)] = np.inf
        ignored = is_centre_inside(ground_truth.ignored_boxes, boxes)
        matches = np.where(ignored, IGNORED, FALSE_POSITIVE)
        candidates = np.flatnonzero(np.isfinite(costs).any(0))
        for index in candidates[np.argsort(-scores[candidates], kind="stable")]:
            if np.isfinite(costs[:, index]).any():
                matches[index] = label_index = costs[:, index].argmin()
                costs[label_index] = np.inf
        return matches
