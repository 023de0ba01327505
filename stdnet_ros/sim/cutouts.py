"""Extracts a real object and its tight box from a smooth background."""

from dataclasses import dataclass

import cv2
import numpy as np

from stdnet_ros.core.boxes import get_centres, get_sizes
from stdnet_ros.sim.sprites import Sprite, get_mask_box

_BORDER_PX = 2  # the band around a label from which the background is estimated
_DILATION_KERNEL = np.ones((5, 5), np.uint8)


@dataclass(frozen=True, eq=False)
class Cutout:
    sprite: Sprite
    box: np.ndarray  # the object's tight box in the frame
    contrast_to_noise: float  # peak contrast over the background's standard deviation


def extract_cutout(luma: np.ndarray, label: np.ndarray) -> Cutout | None:
    """Returns the object in the loose box `label`; None for clutter or for several objects."""
    x1, y1 = (label[:2] - _BORDER_PX).clip(min=0).astype(int)
    x2, y2 = np.ceil(label[2:] + _BORDER_PX).clip(min=0).astype(int)
    patch = luma[y1:y2, x1:x2].astype(np.float32)
    if min(patch.shape) < 2 * _BORDER_PX + 4:
        return None
    border = np.ones(patch.shape, bool)
    border[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX] = False
    y, x = np.indices(patch.shape, np.float32)
    plane = np.stack([x, y, np.ones_like(x)], axis=-1)
    residual = patch - plane @ np.linalg.lstsq(plane[border], patch[border], rcond=None)[0]
    noise_sigma, peak = max(float(residual[border].std()), 0.6), float(np.abs(residual).max())
    if peak < 7 * noise_sigma:
        return None
    mask = (np.abs(residual) > max(0.28 * peak, 3.5 * noise_sigma)).astype(np.uint8)
    dilated_mask = cv2.dilate(mask, _DILATION_KERNEL)
    if cv2.connectedComponents(dilated_mask)[0] - 1 != 1 or mask[border].any():
        return None
    extent = get_mask_box(mask)
    box = extent + np.array([x1, y1, x1, y1])
    if (np.abs(get_centres(box) - get_centres(label)) > 0.35 * get_sizes(label)).any():
        return None
    residual *= dilated_mask
    opacity = (np.abs(residual) / (0.6 * peak)).clip(max=1)
    layers = np.stack([opacity, residual / peak], axis=-1).astype(np.float32)
    return Cutout(Sprite(layers, extent), box, peak / noise_sigma)
