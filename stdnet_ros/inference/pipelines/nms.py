"""Non-maximum suppression, and each family's final suppression. All results are best first."""

import cv2
import numpy as np

from stdnet_ros.core.boxes import compute_iou, contains_points, get_centres, get_sizes
from stdnet_ros.inference.backends.base import Candidates, Size
from stdnet_ros.inference.model_config import LitePostprocessing, TwoStagePostprocessing

MIN_CANDIDATE_SCORE = 0.001
_MAX_VOTING_BOXES = 2000
_GROUP_OFFSET = 1e5  # pixels: more than any frame's width


def select_top_k(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` highest scores. Of equal scores, the first comes first."""
    threshold = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    indices = np.flatnonzero(scores >= threshold)
    return indices[np.argsort(-scores[indices], kind="stable")[:count]]


def apply_nms(
    boxes: np.ndarray, max_iou: float, count: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """The indices of the first `count` survivors of greedy NMS, per group, of sorted `boxes`."""
    rectangles = np.hstack([boxes[:, :2], get_sizes(boxes)]).astype(float)
    if groups is not None:
        rectangles[:, 0] += groups * _GROUP_OFFSET
    length = 2 * count  # later boxes cannot suppress earlier ones, so a prefix may be enough
    while True:
        prefix = rectangles[:length]
        ranks = np.arange(len(prefix), 0, -1, dtype=np.float32)
        kept = np.array(cv2.dnn.NMSBoxes(prefix, ranks, 0, max_iou), int).ravel()
        if len(kept) >= count or length >= len(boxes):
            return kept[:count]
        length *= 2


def clip_and_filter(candidates: Candidates, size: Size, min_score: float) -> Candidates:
    """Clips the boxes to the frame, and drops those that are empty or under `min_score`."""
    boxes = candidates.boxes.clip(0, [*size, *size])
    keep = (candidates.scores >= min_score) & (get_sizes(boxes) > 0).all(1)
    return Candidates(boxes, *candidates[1:]).select_rows(keep)


def apply_class_nms(candidates: Candidates, max_iou: float) -> Candidates:
    ranked = candidates.select_rows(np.argsort(-candidates.scores, kind="stable"))
    return ranked.select_rows(apply_nms(ranked.boxes, max_iou, len(ranked.boxes), ranked.classes))


def apply_soft_nms(candidates: Candidates, config: TwoStagePostprocessing) -> Candidates:
    """TinyDet's linear soft-NMS: a better box of the same class scales a score by 1 - IoU."""
    unique_boxes, box_indices = np.unique(candidates.boxes, axis=0, return_inverse=True)
    overlap = compute_iou(unique_boxes, unique_boxes)  # all classes share a RoI's box
    decay = np.where(overlap > config.nms_iou, 1 - overlap, 1)
    box_indices, classes = box_indices.ravel(), candidates.classes
    scores, kept, kept_scores = candidates.scores.copy(), list[int](), []
    while len(kept) < config.max_detections and scores.max(initial=0) > MIN_CANDIDATE_SCORE:
        kept.append(best := int(scores.argmax()))
        kept_scores.append(scores[best])
        same_class = classes == classes[best]
        scores[same_class] *= decay[box_indices[best], box_indices[same_class]]
        scores[best] = 0
    return candidates.select_rows(np.array(kept, int))._replace(scores=np.array(kept_scores))


def apply_box_voting(candidates: Candidates, config: TwoStagePostprocessing) -> Candidates:
    """STDnet's NMS, after which each survivor becomes the score-weighted mean of its neighbours."""
    ranked = candidates.select_rows(select_top_k(candidates.scores, _MAX_VOTING_BOXES))
    boxes, scores, classes, _ = ranked
    kept = apply_nms(boxes, config.nms_iou, config.max_detections, classes)
    is_neighbour = compute_iou(boxes[kept], boxes) >= config.vote_iou
    votes = scores * (classes[kept, None] == classes) * is_neighbour
    votes[np.arange(len(kept)), kept] = scores[kept]
    return ranked.select_rows(kept)._replace(boxes=votes @ boxes / votes.sum(1, keepdims=True))


def merge_boxes(candidates: Candidates, config: LitePostprocessing) -> Candidates:
    """stdnet-lite's suppression by centre containment, since tiny duplicates have a low IoU.

    Neighbouring peaks and levels detect the same object, and a fine level may detect a part of a
    near aircraft, so boxes are ranked by their odds times their size. A false large box must not
    hide a far aircraft: it absorbs a much smaller box only from `parent_score`, and a tiny box
    only if it has the higher score.
    """
    margin = config.merge_margin
    padded = candidates.boxes + np.array([-margin, -margin, margin, margin])
    contains = contains_points(padded, get_centres(candidates.boxes))
    if np.count_nonzero(contains) == len(padded):  # each box contains only its own centre
        return candidates.select_rows((-candidates.scores).argsort(kind="stable"))
    sides = get_sizes(candidates.boxes).max(1)
    odds = candidates.scores / (1 - candidates.scores).clip(min=1e-15)
    order = np.argsort(-odds * sides.clip(min=config.tiny_size), kind="stable")
    boxes, scores, classes, left_out_count = candidates.select_rows(order)
    sides, contains = sides[order], contains[order][:, order]
    if classes.any():
        is_same_box = compute_iou(boxes, boxes) > config.merge_class_iou
        contains &= (classes[:, None] == classes) | is_same_box
    much_larger = sides[:, None] > config.merge_size_ratio * sides
    is_duplicate = (contains | contains.T) & ~much_larger & ~much_larger.T
    min_parent_scores = np.maximum(config.parent_score, scores * (sides < config.tiny_size))
    is_parent = contains & much_larger & (scores[:, None] >= min_parent_scores)
    ranks = np.arange(len(boxes))
    suppresses = (is_duplicate | is_parent) & (ranks[:, None] < ranks)
    keep, merged_scores = np.ones(len(boxes), bool), scores.copy()
    for index in np.flatnonzero(suppresses.any(1)):
        if keep[index]:
            merged_scores[index] = scores[is_duplicate[index] & keep].max()
            keep &= ~suppresses[index]
    order = np.flatnonzero(keep)[np.argsort(-merged_scores[keep], kind="stable")]
    return Candidates(boxes[order], merged_scores[order], classes[order], left_out_count)
