"""The loss of stdnet-lite."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from stdnet_ros.inference.pipelines.box_coder import LITE_BOX_CODER, split_lite_outputs
from stdnet_ros.models.lite import StdnetLite
from stdnet_ros.models.regions import find_peaks
from stdnet_ros.training.config import TrainConfig
from stdnet_ros.training.data.types import CLASS, UNKNOWN_CLASS, Batch, LabelQuality
from stdnet_ros.training.losses.assignment import CellAssignment

_SAMPLING_TEMPERATURE = 0.6  # logits of noise in the selection of regions
_HIGH_PRIORITY_WEIGHT = 2.0  # the RCN sees part of a large object, and would rank it below clutter
_BACKGROUND_WEIGHT = 4.0  # crops contain far more aircraft than real frames do
_DUPLICATE_WEIGHT = 0.2
_MAX_LOGIT_IN_CLUTTER = 3.6  # before `score_offset`


def compute_lite_losses(
    model: StdnetLite, batch: Batch, config: TrainConfig
) -> tuple[dict[str, Tensor], Tensor]:
    """Returns the losses by name, and the (N, 4) crop, x, y and score of background regions."""
    images, stride = torch.tensor(batch.images), model.config.geometry.stride
    # Shuffled, because `_sample_regions` keeps the first objects if there are too many.
    objects = torch.tensor(batch.objects)[torch.randperm(len(batch.objects))]
    features, logits = model.early(images)
    logits = logits.float()
    with torch.no_grad(), torch.autocast(logits.device.type, enabled=False):
        assignment = CellAssignment(objects, logits.shape, stride)
        best_cells, region_count = assignment.find_best_cells(logits), config.regions * len(images)
        cells, matches, weights = _sample_regions(assignment, logits, best_cells, region_count)
        prior = config.sky_logit_prior * torch.tensor(batch.has_sky)[cells[:, 0]]
        if config.sky_logit_prior:
            prior = prior * _compute_smoothness(model, images, assignment, cells)
    outputs = split_lite_outputs(model.run_late_stage(features, logits.detach(), cells))

    is_object, cell_centres = matches >= 0, (cells[:, [2, 1]] + 0.5) * stride
    matches, targets = matches[is_object], is_object.float()
    qualities, is_positive = assignment.qualities[matches], assignment.positive_mask[matches]
    box_errors, iou_targets = _compare_boxes(
        assignment, matches, cell_centres[is_object], outputs.box_deltas[is_object]
    )
    # Tight boxes may be crowded, so their score must also rank duplicates by box quality.
    is_tight = qualities == LabelQuality.TIGHT
    targets[is_object] = torch.where(is_tight, iou_targets, 1.0)
    weights[is_object] = torch.where(is_tight, is_positive.float(), weights[is_object])
    # The network learns to add the prior that the loss subtracts.
    score_loss = functional.binary_cross_entropy_with_logits(
        outputs.score_logits - prior, targets, weights, reduction="sum"
    )
    excess = (outputs.score_logits[is_object] - _MAX_LOGIT_IN_CLUTTER).relu()
    excess = excess * (qualities == LabelQuality.IN_CLUTTER)
    losses = {
        "rcn": 0.5 * _compute_rcn_loss(assignment, logits, best_cells),
        "score": score_loss + 0.1 * functional.huber_loss(excess, torch.zeros_like(excess), "sum"),
        "box": 0.5 * (box_errors * assignment.box_weights[matches]).sum(),
    }
    if outputs.class_logits.shape[1]:
        has_class = is_positive | (assignment.box_weights[matches] > 0)
        class_ids = torch.where(has_class, objects[matches, CLASS].long(), UNKNOWN_CLASS)
        losses["class"] = 0.5 * functional.cross_entropy(
            outputs.class_logits[is_object], class_ids, ignore_index=UNKNOWN_CLASS, reduction="sum"
        )
    regions = torch.column_stack([cells[:, 0], cell_centres, outputs.score_logits.sigmoid()])
    return {name: loss / len(images) for name, loss in losses.items()}, regions[~is_object]


def _compute_rcn_loss(assignment: CellAssignment, logits: Tensor, best_cells: Tensor) -> Tensor:
    """Focal loss, with one positive cell per object."""
    positives = logits[tuple(best_cells.T)]
    is_priority = assignment.qualities == LabelQuality.HIGH_PRIORITY
    weights = torch.where(is_priority, _HIGH_PRIORITY_WEIGHT, 1.0) * assignment.positive_mask
    positive_loss = sigmoid_focal_loss(positives, torch.ones_like(positives), -1, 1) * weights
    negative_weights = logits.sigmoid() * assignment.compute_negative_weights()
    return positive_loss.sum() + 0.5 * (functional.softplus(logits) * negative_weights).sum()


def _compute_smoothness(
    model: StdnetLite, images: Tensor, assignment: CellAssignment, cells: Tensor
) -> Tensor:
    """Returns each region's smoothness from 0 to 1, excluding its centre and its objects."""
    luma = functional.avg_pool2d(images[:, None, :, :, 0].float(), assignment.stride)
    roughness = (luma - functional.avg_pool2d(luma, 3, 1, 1, count_include_pad=False)).abs()
    mask = 1 - functional.max_pool2d((assignment.matches >= 0).float()[:, None], 3, 1, 1)
    regions = model.rcl(torch.cat([roughness * mask, mask], 1), cells)
    centre = slice(regions.shape[2] // 2 - 2, regions.shape[2] // 2 + 3)
    total, count = (regions.sum((2, 3)) - regions[..., centre, centre].sum((2, 3))).T
    return ((1.2 - total / count.clamp(min=1)) / 0.7).clamp(0, 1)


def _sample_regions(
    assignment: CellAssignment, logits: Tensor, best_cells: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns `count` cells, each one's object index or -1, and each one's score weight."""
    positive_mask, qualities = assignment.positive_mask, assignment.qualities
    has_box = (assignment.matches[tuple(best_cells.T)] >= 0) & (assignment.box_weights > 0)
    selected = torch.nonzero(positive_mask | has_box)[: count * 2 // 3, 0]
    peak_mask = find_peaks(logits)
    peak_mask[tuple(best_cells.T)] = False
    noisy = logits + _SAMPLING_TEMPERATURE * torch.logit(torch.rand_like(logits), 1e-6)
    top = noisy.masked_fill_(~peak_mask, -1e4).flatten().topk(count - len(selected))
    peak_cells = torch.stack(torch.unravel_index(top.indices, logits.shape), dim=1)
    peak_matches = assignment.matches[tuple(peak_cells.T)]

    # An object's weight is the probability of sampling a peak with its logit. Otherwise most weak
    # regions would be objects, and the late stage would learn to invert the RCN's score.
    margins = logits[tuple(best_cells.T)] - top.values[-1]
    weights = (margins / _SAMPLING_TEMPERATURE).sigmoid()
    weights = torch.where(qualities == LabelQuality.HIGH_PRIORITY, 1.0, weights) * positive_mask
    # Other peaks on an object are positives, so that duplicates agree on one box and are merged;
    # but inside a loose label they may be on the background.
    duplicate_weights = _DUPLICATE_WEIGHT * (positive_mask & (qualities != LabelQuality.LOOSE))
    peak_weights = torch.cat([duplicate_weights, torch.tensor([_BACKGROUND_WEIGHT])])[peak_matches]
    cells = torch.cat([best_cells[selected], peak_cells])
    return cells, torch.cat([selected, peak_matches]), torch.cat([weights[selected], peak_weights])


def _compare_boxes(
    assignment: CellAssignment, matches: Tensor, cell_centres: Tensor, deltas: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns each prediction's regression error, and a score target from its IoU."""
    centres, sizes = assignment.centres[matches], assignment.sizes[matches].clamp(min=1.5)
    anchors = cell_centres, assignment.stride
    errors = deltas - LITE_BOX_CODER.encode(centres, sizes, *anchors, xp=torch)
    offset_scales = 3 * assignment.stride / (4 + sizes.amax(1, keepdim=True))
    errors = torch.cat([errors[:, :2] * offset_scales, errors[:, 2:]], 1)
    errors = functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=0.1)
    predicted_centres, predicted_sizes = LITE_BOX_CODER.decode(deltas.detach(), *anchors, xp=torch)
    sizes, predicted_sizes = sizes + 2, predicted_sizes + 2  # tolerates an error of one pixel
    overlaps = (sizes + predicted_sizes) / 2 - (centres - predicted_centres).abs()
    intersections = overlaps.minimum(sizes.minimum(predicted_sizes)).clamp(min=0).prod(1)
    ious = intersections / (sizes.prod(1) + predicted_sizes.prod(1) - intersections)
    return errors.sum(1), ((ious - 0.35) / 0.35).clamp(0, 1)
