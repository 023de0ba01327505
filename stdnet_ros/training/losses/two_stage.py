"""The losses of STDnet and TinyDet. Training is approximate joint: proposals have no gradient."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_area, box_iou

from stdnet_ros.core.boxes import get_centres, get_sizes, make_boxes
from stdnet_ros.inference.pipelines import rpn
from stdnet_ros.inference.pipelines.box_coder import HEAD_BOX_CODER, RPN_BOX_CODER
from stdnet_ros.models.stdnet import Stdnet
from stdnet_ros.models.tinydet import TinyDet
from stdnet_ros.training.config import TrainConfig
from stdnet_ros.training.data.types import BOX, CLASS, INDEX, QUALITY, Batch, LabelQuality

BACKGROUND, IGNORED = -1, -2
_RPN_SAMPLE_COUNT = 256
_to_tensor = partial(torch.tensor, dtype=torch.float32)


class Targets(NamedTuple):
    boxes: np.ndarray
    class_ids: np.ndarray
    ignored_boxes: np.ndarray


class Matcher(NamedTuple):
    """The IoU thresholds that make a candidate a positive or background."""

    positive_iou: float
    negative_iou: float
    best_match_iou: float = 2.0  # from this IoU, an object's best candidate is also a positive

    def match_boxes(self, candidate_boxes: np.ndarray, targets: Targets) -> np.ndarray:
        """Returns each candidate's object index, `BACKGROUND` or `IGNORED`."""
        candidates, ignored = _to_tensor(candidate_boxes), _to_tensor(targets.ignored_boxes)
        matches, areas = torch.full((len(candidates),), BACKGROUND), box_area(candidates)
        ious = box_iou(ignored, candidates)
        intersections = ious * (box_area(ignored)[:, None] + areas) / (1 + ious)
        matches[((intersections > areas / 2) | (ious >= self.negative_iou)).any(0)] = IGNORED
        if len(targets.boxes) and len(candidates):
            ious = box_iou(_to_tensor(targets.boxes), candidates)
            max_ious, object_indices = ious.max(0)
            matches[max_ious >= self.negative_iou] = IGNORED
            matches = torch.where(max_ious >= self.positive_iou, object_indices, matches)
            max_ious, candidate_indices = ious.max(1)
            is_matched = max_ious >= self.best_match_iou
            matches[candidate_indices[is_matched]] = torch.nonzero(is_matched)[:, 0]
        return matches.cpu().numpy()


_RCN_MATCHER = Matcher(0.8, 0.3, 0.5)  # STDnet, section 3.1
_STDNET_RPN_MATCHER, _TINYDET_RPN_MATCHER = Matcher(0.7, 0.3, 0.01), Matcher(0.5, 0.3, 0.3)
_HEAD_MATCHER = Matcher(0.5, 0.5)


def sample_matches(
    matches: np.ndarray, count: int, positive_fraction: float, priorities: np.ndarray | None = None
) -> np.ndarray:
    """Returns up to `count` indices, positives first: random, or by descending `priorities`."""
    if priorities is None:
        order = torch.randperm(len(matches)).cpu().numpy()
    else:
        order = (-priorities).argsort()
    positives = order[matches[order] >= 0][: int(count * positive_fraction)]
    return np.r_[positives, order[matches[order] == BACKGROUND][: count - len(positives)]]


def match_regions(regions: np.ndarray, targets: Targets) -> np.ndarray:
    """Matches the RCN's regions to boxes enlarged to a region's size, so that IoU applies."""
    size, ignored = get_sizes(regions[0]), targets.ignored_boxes
    boxes = make_boxes(get_centres(targets.boxes), size)
    ignored = make_boxes(get_centres(ignored), get_sizes(ignored).clip(min=size))
    return _RCN_MATCHER.match_boxes(regions, Targets(boxes, targets.class_ids, ignored))


def compute_stdnet_losses(
    model: Stdnet, batch: Batch, config: TrainConfig
) -> tuple[dict[str, Tensor], Tensor]:
    """Returns the losses by name, and the (N, 4) crop, x, y and score of background RoIs."""
    geometry, size = model.config.geometry, batch.images.shape[2:0:-1]
    features, logits = model.early(torch.tensor(batch.images))
    cells = [rpn.select_regions(plane, geometry, config.regions) for plane in _to_array(logits)]
    crop_indices = np.repeat(np.arange(len(cells)), list(map(len, cells)))
    region_features = model.rcl(features, torch.tensor(np.c_[crop_indices, np.vstack(cells)]))
    maps, rpn_outputs = model.late(region_features)
    all_regions = rpn.compute_region_boxes(np.argwhere(np.ones(logits.shape[1:])), geometry)
    side, stride = geometry.region, geometry.stride
    region_anchors = rpn.generate_anchors(model.config.layout, side, side, stride)
    rcn_losses, rpn_losses, rows = [], [], []
    for index, targets in enumerate(_split_targets(batch)):
        region_indices = np.flatnonzero(crop_indices == index)
        regions = rpn.compute_region_boxes(cells[index], geometry)
        origins, outputs = np.tile(regions[:, :2], 2), rpn_outputs[region_indices].reshape(-1, 5)
        anchors = (origins[:, None] + region_anchors).reshape(-1, 4)
        matches = match_regions(all_regions, targets)
        sampled = sample_matches(matches, config.rcn_samples, 0.5)
        rcn_losses.append(_compute_score_loss(logits[index].flatten()[sampled], matches[sampled]))
        rpn_losses.append(_compute_rpn_loss(outputs, anchors, targets, _STDNET_RPN_MATCHER))
        boxes, anchor_indices = rpn.select_proposals(
            _to_array(outputs), anchors, [len(anchors)], size, 12_000, config.proposals
        )
        # Objects inside a region are also proposals, as in Faster R-CNN.
        distances = np.abs(get_centres(regions)[:, None] - get_centres(targets.boxes)).max(2)
        is_inside = distances.min(0) < side * stride / 2
        parents = np.r_[anchor_indices // len(region_anchors), distances.argmin(0)[is_inside]]
        boxes = np.vstack([boxes, targets.boxes[is_inside]])
        matches, head_rows = _build_head_rows(index, boxes, targets)
        head_rows[:, :5] = np.c_[region_indices[parents], boxes - origins[parents]]
        rows.append(head_rows[sample_matches(matches, config.samples, 0.25)])
    losses = {"rcn": torch.stack(rcn_losses).mean(), "rpn": torch.stack(rpn_losses).mean()}
    return _add_head_losses(losses, model, maps, np.vstack(rows))


def compute_tinydet_losses(
    model: TinyDet, batch: Batch, config: TrainConfig
) -> tuple[dict[str, Tensor], Tensor]:
    """Returns the losses by name, and the (N, 4) crop, x, y and score of background RoIs."""
    size = batch.images.shape[2:0:-1]
    maps, rpn_outputs = model.early(torch.tensor(batch.images))
    rpn_outputs = torch.cat([level.reshape(len(batch.images), -1, 5) for level in rpn_outputs], 1)
    anchors, level_lengths = rpn.generate_pyramid_anchors(model.config, batch.images.shape[1:3])
    maps = model.get_poolable_maps(maps)
    rpn_losses, rows = [], []
    for index, targets in enumerate(_split_targets(batch)):
        outputs = rpn_outputs[index]
        rpn_losses.append(_compute_rpn_loss(outputs, anchors, targets, _TINYDET_RPN_MATCHER))
        boxes, _ = rpn.select_proposals(
            _to_array(outputs), anchors, level_lengths, size, 1000, config.proposals
        )
        matches, head_rows = _build_head_rows(index, np.vstack([boxes, targets.boxes]), targets)
        with torch.no_grad():  # online hard example mining
            errors, _ = _compute_head_errors(model, maps, head_rows)
        rows.append(head_rows[sample_matches(matches, config.samples, 0.25, _to_array(errors))])
    losses = {"rpn": torch.stack(rpn_losses).mean()}
    return _add_head_losses(losses, model, maps, np.vstack(rows))


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def _split_targets(batch: Batch) -> list[Targets]:
    """Loose boxes and objects of unknown class cannot train the head, so they are ignored."""
    boxes, class_ids = batch.objects[:, BOX], batch.objects[:, CLASS]
    is_ignored = np.isin(batch.objects[:, QUALITY], [LabelQuality.LOOSE, LabelQuality.IGNORED])
    is_valid = ~is_ignored & (class_ids >= 0)
    masks = (batch.objects[:, INDEX] == index for index in range(len(batch.images)))
    return [
        Targets(boxes[m & is_valid], class_ids[m & is_valid], boxes[m & ~is_valid]) for m in masks
    ]


def _compute_score_loss(logits: Tensor, matches: np.ndarray) -> Tensor:
    labels = _to_tensor(matches >= 0)
    loss = functional.binary_cross_entropy_with_logits(logits.float(), labels, reduction="sum")
    return loss / max(len(matches), 1)


def _compute_rpn_loss(
    outputs: Tensor, anchors: np.ndarray, targets: Targets, matcher: Matcher
) -> Tensor:
    matches = matcher.match_boxes(anchors, targets)
    sampled = sample_matches(matches, _RPN_SAMPLE_COUNT, 0.5)
    positives = sampled[matches[sampled] >= 0]
    deltas = RPN_BOX_CODER.encode_boxes(targets.boxes[matches[positives]], anchors[positives])
    box_loss = functional.smooth_l1_loss(
        outputs[positives, 1:].float(), _to_tensor(deltas), reduction="sum", beta=1 / 9
    )
    score_loss = _compute_score_loss(outputs[sampled, 0], matches[sampled])
    return score_loss + box_loss / max(len(sampled), 1)


def _build_head_rows(
    crop_index: int, boxes: np.ndarray, targets: Targets
) -> tuple[np.ndarray, np.ndarray]:
    """Returns matches, and rows of RoI (5), label (0 is background), deltas (4), crop, x and y."""
    matches, head_targets = _HEAD_MATCHER.match_boxes(boxes, targets), np.zeros((len(boxes), 5))
    mask, indices = matches >= 0, np.full(len(boxes), crop_index)
    head_targets[mask, 0] = targets.class_ids[matches[mask]] + 1
    head_targets[mask, 1:] = HEAD_BOX_CODER.encode_boxes(targets.boxes[matches[mask]], boxes[mask])
    return matches, np.c_[indices, boxes, head_targets, indices, get_centres(boxes)]


def _compute_head_errors(
    model: Stdnet | TinyDet, maps: Any, rows: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Returns each RoI's classification error and box error."""
    rois, labels, target_deltas, _ = _to_tensor(rows).split([5, 1, 4, 3], dim=1)
    outputs, labels = model.classify_rois(maps, rois).float(), labels[:, 0].long()
    class_logits, deltas = outputs.tensor_split([1 + model.class_count], dim=1)
    deltas = deltas.unflatten(1, (-1, 4))  # one box per class, or one for all classes
    deltas = deltas[torch.arange(len(deltas)), (labels - 1).clamp(0, deltas.shape[1] - 1)]
    box_errors = functional.smooth_l1_loss(deltas, target_deltas, reduction="none").sum(1)
    class_errors = functional.cross_entropy(class_logits, labels, reduction="none")
    return class_errors, box_errors * (labels > 0)


def _add_head_losses(
    losses: dict[str, Tensor], model: Stdnet | TinyDet, maps: Any, rows: np.ndarray
) -> tuple[dict[str, Tensor], Tensor]:
    class_errors, box_errors = _compute_head_errors(model, maps, rows)
    count, scores = max(len(rows), 1), 1 - (-class_errors).exp()
    losses |= {"class": class_errors.sum() / count, "box": box_errors.sum() / count}
    return losses, torch.column_stack([_to_tensor(rows[:, -3:]), scores])[rows[:, 5] == 0]
