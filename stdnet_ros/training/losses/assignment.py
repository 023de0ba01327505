"""Assigns the cells of stdnet-lite's feature map to objects."""

import torch
from torch import Tensor

from stdnet_ros.inference.pipelines.pyramid import MAX_OBJECT_SIDE
from stdnet_ros.training.data.types import BOX, INDEX, LOOSE_BOX_SCALE, QUALITY, LabelQuality

_MIN_BACKGROUND_SIZE = 60.0  # larger objects are background: a coarser level detects them
_BOX_WEIGHTS = {
    LabelQuality.APPROXIMATE: 0.3,
    LabelQuality.LOOSE: 0.0,
    LabelQuality.IGNORED: 0.0,
    LabelQuality.HIGH_PRIORITY: 1.5,
}


class CellAssignment:
    """Matches (B, H, W) cells to (N, 7) objects by centre distance, as IoU misses tiny objects."""

    def __init__(self, objects: Tensor, shape: torch.Size, stride: int) -> None:
        self.stride, (_, row_count, column_count) = stride, shape
        self.crop_indices, self.qualities = objects[:, INDEX].long(), objects[:, QUALITY].long()
        top_left, bottom_right = objects[:, BOX].chunk(2, dim=1)
        self.centres, self.sizes = (top_left + bottom_right) / 2, bottom_right - top_left
        loose, ignored = (self.qualities == q for q in (LabelQuality.LOOSE, LabelQuality.IGNORED))
        extents = self.sizes.amax(1) * torch.where(loose, LOOSE_BOX_SCALE, 1.0)
        crop_size = stride * torch.tensor([column_count, row_count])
        in_crop = ((self.centres > 0) & (self.centres < crop_size)).all(1)
        self.positive_mask = in_crop & ~ignored & (extents <= MAX_OBJECT_SIDE)
        box_weights = torch.tensor([_BOX_WEIGHTS.get(quality, 1.0) for quality in LabelQuality])
        self.box_weights = box_weights[self.qualities] * in_crop

        dx = ((torch.arange(column_count) + 0.5) * stride - self.centres[:, :1]).abs()[:, None]
        dy = ((torch.arange(row_count) + 0.5) * stride - self.centres[:, 1:]).abs()[:, :, None]

        def select_cells(half_sizes: Tensor) -> Tensor:
            return (dx <= half_sizes[:, 0, None, None]) & (dy <= half_sizes[:, 1, None, None])

        core_sizes = self.sizes * torch.where(loose, 0.4, 0.2)[:, None]
        self.core_masks = select_cells(core_sizes.clamp(min=3.0))
        """(N, H, W): the cells of which one must be a peak."""
        has_zone = (extents <= _MIN_BACKGROUND_SIZE) | loose | ignored
        zones = select_cells((self.sizes / 2 + 3).clamp(min=6.0)) & has_zone[:, None, None]
        # The nearest object wins each cell. A key is its distance, with its index as remainder.
        modulus, indices = max(len(objects), 1), torch.arange(len(objects))[:, None, None]
        unassigned = 2**30 * modulus
        keys = torch.where(zones, (8 * (dx + dy)).long() * modulus + indices, unassigned)
        nearest = torch.full(shape, unassigned).scatter_reduce_(
            0, self.crop_indices[:, None, None].expand_as(keys), keys, "amin"
        )
        self.matches = torch.where(nearest < unassigned, nearest % modulus, -1)
        """(B, H, W): each cell's object index, or -1 for background."""

    def find_best_cells(self, logits: Tensor) -> Tensor:
        """Returns (N, 3): the crop, row and column of each object's strongest core cell."""
        flat = logits[self.crop_indices].masked_fill(~self.core_masks, -1e4).flatten(1).argmax(1)
        return torch.stack([self.crop_indices, flat // logits.shape[2], flat % logits.shape[2]], 1)

    def compute_negative_weights(self) -> Tensor:
        """Returns (B, H, W) weights. Off-centre cells of tight boxes count, to separate crowds."""
        weights = (self.matches < 0).float()
        crops, rows, columns = torch.nonzero(self.matches >= 0).T
        matches = self.matches[crops, rows, columns]
        offsets = (torch.stack([columns, rows], 1) + 0.5) * self.stride - self.centres[matches]
        heat = (-0.5 * (offsets / (self.sizes[matches] / 5).clamp(min=2)).square().sum(1)).exp()
        is_tight = (self.positive_mask & (self.qualities == LabelQuality.TIGHT))[matches]
        is_off_centre = is_tight & ~self.core_masks[matches, rows, columns]
        weights[crops, rows, columns] = (1 - heat).square() * is_off_centre
        return weights
