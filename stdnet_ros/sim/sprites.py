"""Renders airframes as sprites, and composites sprites at a subpixel position and size."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.core import boxes
from stdnet_ros.sim.airframes import Airframe, sample_airframe

_SHIFT = 4  # fractional bits of the coordinates in OpenCV's drawing functions


@dataclass(frozen=True, eq=False)
class Sprite:
    layers: np.ndarray  # (H, W, 2) float32: opacity, and shade times opacity
    extent: np.ndarray  # the box of the opaque object within `layers`
    class_name: str | None = None  # as in `Airframe`

    @property
    def size(self) -> np.ndarray:
        return boxes.get_sizes(self.extent)


@dataclass(frozen=True, eq=False)
class Patch:
    """A sprite resampled to the pixel grid of a frame."""

    layers: np.ndarray
    window: tuple[slice, slice]  # the rows and columns of the frame that `layers` covers
    box: np.ndarray  # the object's exact box in the frame

    def composite_onto(
        self, frame: np.ndarray, contrast: float, level: float | None = None
    ) -> None:
        """Draws the object `contrast` gray levels from `level`, by default the background's mean.

        The contrast is amplified, up to saturation, to offset the partial coverage of thin parts.
        """
        pixels = frame[self.window]
        layers = self.layers if frame.ndim == 2 else self.layers[:, :, None]
        opacity, shade = layers[..., 0], layers[..., 1]
        level = float(pixels.mean()) if level is None else level
        mean_shade = float((shade**2).sum() / max(np.abs(shade).sum(), 1e-6))
        contrast = min(max(contrast / max(mean_shade, 0.05), -1.2 * level), 1.2 * (255 - level))
        pixels[:] = (pixels + opacity * (level - pixels) + contrast * shade).clip(0, 255)


def sample_view_angles(rng: Generator) -> np.ndarray:
    """Returns yaw, elevation and roll in radians; most views are upright and nearly level."""
    yaw = rng.uniform(-np.pi, np.pi) if rng.random() < 0.7 else rng.normal(0, 0.1)
    elevation = rng.normal(0, 0.25) if rng.random() < 0.65 else rng.uniform(-1.57, 1.57)
    roll = rng.normal(0, 0.15) if rng.random() < 0.75 else rng.uniform(-np.pi, np.pi)
    return np.array([yaw, elevation, roll])


def sample_sprite(rng: Generator, size_px: int = 192) -> Sprite:
    """Renders a random airframe from a random view."""
    return render_sprite(sample_airframe(rng), sample_view_angles(rng), size_px, gloss=0.3)


def render_sprite(
    airframe: Airframe, angles: np.ndarray, size_px: int = 128, gloss: float = 0.0
) -> Sprite:
    """Renders `airframe` with a longer side of `size_px`. Highlights lower the shade by `gloss`."""
    yaw, elevation, roll = (cv2.Rodrigues(axis)[0] for axis in np.eye(3)[::-1] * angles[:, None])
    rotated = [part.points @ (roll @ elevation @ yaw).T * (1, 1, -1) for part in airframe.parts]
    projected = np.vstack(rotated)[:, 1:]
    scale = size_px / np.ptp(projected, axis=0).max()
    width, height = np.ceil(np.ptp(projected, axis=0) * scale).astype(int) + 3
    layers = np.zeros((height, width, 2), np.float32)
    for index in np.argsort([points[:, 0].mean() for points in rotated]):  # back to front
        part = airframe.parts[index]
        outline = (rotated[index][:, 1:] - projected.min(0)) * scale + 1
        highlight = outline - 0.35 * (outline - outline[outline[:, 1].argmin()])
        canvas = layers if part.opacity == 1 else layers.copy()
        for points, shade in ((outline, part.shade), (highlight, part.shade - gloss)):
            hull = cv2.convexHull((points * 2**_SHIFT).astype(np.int32))
            cv2.fillConvexPoly(canvas, hull, (1.0, max(shade, -1.0)), shift=_SHIFT)
        layers += part.opacity * (canvas - layers)
    return Sprite(layers, get_mask_box(layers[..., 0] > 0.5), airframe.class_name)


def get_mask_box(mask: np.ndarray) -> np.ndarray:
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([x, y, x + width, y + height], float)


def resample_sprite(
    sprite: Sprite, centre: np.ndarray, scale: float, shape: tuple[int, ...]
) -> Patch | None:
    """Scales `sprite` and moves it to `centre`. Returns None outside a frame of `shape`."""
    layers, (height, width) = sprite.layers, sprite.layers.shape[:2]
    left, top = centre - boxes.get_centres(sprite.extent) * scale
    x1, y1 = max(math.floor(left) - 1, 0), max(math.floor(top) - 1, 0)
    x2 = min(math.ceil(left + width * scale) + 1, shape[1])
    y2 = min(math.ceil(top + height * scale) + 1, shape[0])
    if x2 <= x1 or y2 <= y1:
        return None
    # Small sprites are supersampled by `factor`, to model integration over each pixel's area.
    factor = 3 if max(width, height) * scale < 40 else 1
    to_patch = boxes.make_scaling(scale * factor, (left - x1) * factor, (top - y1) * factor)
    if scale * factor < 0.8:
        size = math.ceil(width * scale * factor), math.ceil(height * scale * factor)
        layers = cv2.resize(layers, size, interpolation=cv2.INTER_AREA)
        to_patch = to_patch @ np.diag([width / size[0], height / size[1], 1])
    affine = boxes.to_opencv_homography(to_patch)[:2]
    layers = cv2.warpAffine(layers, affine, ((x2 - x1) * factor, (y2 - y1) * factor))
    layers = cv2.resize(layers, (x2 - x1, y2 - y1), interpolation=cv2.INTER_AREA)
    return Patch(layers, np.s_[y1:y2, x1:x2], boxes.make_boxes(centre, sprite.size * scale))
