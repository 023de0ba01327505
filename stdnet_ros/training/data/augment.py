"""Geometric and photometric augmentations that apply to every crop."""

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.core.boxes import make_scaling, to_opencv_homography, transform_points
from stdnet_ros.core.image import downsample_by_two

_GRAY_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)
_MIN_WARP_SCALE = 0.55  # below it, bilinear sampling aliases
_TONE_CURVE_PROBABILITY = 0.75
_OLDER_REFERENCE_PROBABILITY = 0.25
_ALIGNMENT_SIGMAS, _ALIGNMENT_PROBABILITIES = (0.08, 0.35, 1.2, 6), (0.35, 0.43, 0.17, 0.05)
_PARALLAX_PROBABILITY = 0.14
_ELASTIC_WARP_PROBABILITY = 0.16


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def warp_crop(frame: np.ndarray, to_crop: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Warps `frame` by the homography `to_crop` to a crop of `size` (width, height)."""
    scale = np.hypot(*to_crop[0, :2])
    if scale < _MIN_WARP_SCALE:  # downsample first, and only the visible part
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * size
        corners = transform_points(np.linalg.inv(to_crop), corners)
        limit = np.array(frame.shape[1::-1]) - 32
        x1, y1 = (corners.min(0) - 16).clip(0, limit.clip(min=0)).astype(int)
        x2, y2 = (corners.max(0) + 16).clip(min=32).astype(int)
        frame, to_crop = frame[y1:y2, x1:x2], to_crop @ make_scaling(1, x1, y1)
        while scale < _MIN_WARP_SCALE and min(frame.shape[:2]) > 1:
            frame, to_crop, scale = downsample_by_two(frame), to_crop @ make_scaling(2), 2 * scale
    matrix = to_opencv_homography(to_crop)
    return cv2.warpPerspective(frame, matrix, size, borderMode=cv2.BORDER_REPLICATE)


def sample_tone_curve(rng: Generator) -> np.ndarray:
    """Returns a float32 lookup table with random gamma, gain and brightness."""
    curve: np.ndarray = _GRAY_LEVELS
    if rng.random() < _TONE_CURVE_PROBABILITY:
        gain, gamma = sample_log_uniform(rng, 0.55, 1.5), sample_log_uniform(rng, 0.65, 1.5)
        curve = (curve**gamma - 0.5) * gain + rng.uniform(0.35, 0.65)
    return (255 * curve).clip(0, 255).astype(np.float32)


def warp_reference_crop(
    rng: Generator,
    frames: np.ndarray,
    homographies: list[np.ndarray | None],
    to_crop: np.ndarray,
    size: tuple[int, int],
) -> np.ndarray:
    """Returns the reference crop of the last of `frames`, with alignment error and parallax.

    A frame without a homography is its own reference.
    """
    index = len(frames) - 1
    for _ in range(2 if rng.random() < _OLDER_REFERENCE_PROBABILITY else 1):
        if (homography := homographies[index]) is not None:
            to_crop, index = to_crop @ homography, index - 1

    def warp_with_error(sigma: float) -> np.ndarray:
        error = np.eye(3)
        error[:2] += rng.normal(0, sigma, (2, 3)) * (0.003, 0.003, 1)
        return warp_crop(frames[index], error @ to_crop, size)

    def sample_field(cell_count: int, channels: int) -> np.ndarray:
        noise = rng.standard_normal((cell_count, cell_count, channels), np.float32)
        return cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)

    crop = warp_with_error(rng.choice(_ALIGNMENT_SIGMAS, p=_ALIGNMENT_PROBABILITIES))
    draw = rng.random()
    if draw < _PARALLAX_PROBABILITY:  # the foreground is a random area or the textured area
        if rng.integers(2):
            foreground = sample_field(4, 1) > 0
        else:
            texture = cv2.dilate(cv2.absdiff(crop, cv2.blur(crop, (15, 15))), np.ones((7, 7)))
            foreground = texture > texture.mean()
        return np.where(foreground, warp_with_error(sample_log_uniform(rng, 0.7, 3)), crop)
    if draw < _PARALLAX_PROBABILITY + _ELASTIC_WARP_PROBABILITY:  # terrain, rolling shutter, wind
        cell_count = int(rng.choice([3, 5, 16]))
        grid = sample_field(cell_count, 2) * sample_log_uniform(rng, 0.15, 1.5 / cell_count**0.35)
        grid[..., 0] += np.arange(size[0], dtype=np.float32)
        grid[..., 1] += np.arange(size[1], dtype=np.float32)[:, None]
        return cv2.remap(crop, grid, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return crop
