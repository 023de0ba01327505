"""Measures the level, noise, structure and sharpness of an image on a grid of tiles."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

GRID_SHAPE = ROW_COUNT, COLUMN_COUNT = 12, 16
OVERLAY_ROW_COUNT = 3
"""The rows of tiles at the top and at the bottom, where a camera may draw text."""
MIN_SIDE = 32
"""The minimum width and height, in pixels, of an image that can be measured."""
MIN_STRUCTURE = 1.0
"""A tile with less `structure` is featureless. Sky has about 0.3, and terrain 2 to 8."""

_SAMPLES_PER_SIDE = 5  # of a tile
_NEIGHBOUR_OFFSET = 2  # pixels; demosaicing correlates the noise of adjacent pixels
_MEAN_DIFFERENCE_PER_SIGMA = 1.13  # of two samples of Gaussian noise
_BAND_PASS = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]], np.float32) / 4
_BAND_PASS_PER_SIGMA = 0.9  # the filter's mean absolute response to Gaussian noise
_MAX_COARSE_PIXELS = 2**15
_MAX_CHECKSUM_PIXELS = 2**17
_LINE_COUNT = 12  # of rows, and of columns, on which edges are measured
_EDGE_WINDOW = np.ones((1, 21), np.uint8)  # pixels of the half-size level


@dataclass(frozen=True, eq=False)
class TileStatistics:
    """The arrays have `GRID_SHAPE`, unless stated otherwise."""

    level: np.ndarray
    """The mean, in the sensor's counts."""
    brightness: float
    """The 90th percentile of `level`."""
    spread: float
    """The `measure_spread` of `level`."""
    grain: np.ndarray
    """The sigma of the noise and the finest texture, in counts."""
    noise: np.ndarray
    """An upper bound on the sigma of the temporal noise, in counts."""
    deviation: np.ndarray
    """The sigma of noise and scene together, in counts."""
    structure: np.ndarray
    """The mean contrast of coarse pixels above that of the noise, in gray levels of the luma."""
    count_step: int
    """The common divisor of the counts: 256 or 257 for 8-bit data that was scaled to 16 bits."""
    edges: np.ndarray
    """(2, N): the largest edge contrast on N lines, and its width at their steepest slope."""


def sample_pixels(image: np.ndarray, offset: int = 0) -> np.ndarray:
    """Returns a regular sample of a gray or BGR `image`, shifted by `offset` pixels."""
    height, width = (side - _NEIGHBOUR_OFFSET for side in image.shape[:2])
    size = COLUMN_COUNT * _SAMPLES_PER_SIDE, ROW_COUNT * _SAMPLES_PER_SIDE
    window = image[offset : offset + height, offset : offset + width]
    samples = cv2.resize(window, size, interpolation=cv2.INTER_NEAREST)
    return (samples if samples.ndim == 2 else samples[..., 1]).astype(np.float32)


def compute_checksums(levels: Sequence[np.ndarray]) -> list[int]:
    """Returns a checksum of each row of tiles, on the first small enough image of `levels`."""
    image = next(level for level in levels if level.size <= _MAX_CHECKSUM_PIXELS)
    rows = image[: len(image) // ROW_COUNT * ROW_COUNT].reshape(ROW_COUNT, -1)
    return list(map(zlib.crc32, rows))


def get_quantile(values: np.ndarray, fraction: float) -> float:
    """Returns the nearest-rank quantile, in a tenth of the time of `np.quantile`."""
    return float(np.sort(values, axis=None)[round(fraction * (values.size - 1))])


def measure_spread(level: np.ndarray) -> float:
    """Returns the range from the 10th to the 90th percentile, as a fraction of the latter."""
    low, high = get_quantile(level, 0.1), get_quantile(level, 0.9)
    return (high - low) / max(high, 1)


def measure_tiles(
    image: np.ndarray,
    previous_samples: np.ndarray | None,
    levels: Sequence[np.ndarray],
    gain: float,
) -> TileStatistics:
    """Measures `image`, given the `sample_pixels` of the previous frame if there is one.

    `levels` is the pyramid of its luma, which has `gain` gray levels per count.
    """
    samples = sample_pixels(image)

    def estimate_sigma(other: np.ndarray) -> np.ndarray:
        return _average_tiles(cv2.absdiff(samples, other)) / _MEAN_DIFFERENCE_PER_SIGMA

    # Texture inflates the spatial estimate, and motion the temporal one.
    grain = estimate_sigma(sample_pixels(image, _NEIGHBOUR_OFFSET))
    noise = (
        grain if previous_samples is None else np.minimum(grain, estimate_sigma(previous_samples))
    )
    deviation = estimate_sigma(np.vstack([samples[2:], samples[-4:-2]]))
    octave = next(n for n, luma in enumerate(levels) if luma.size <= _MAX_COARSE_PIXELS)
    contrast = _average_tiles(np.abs(cv2.filter2D(levels[octave], cv2.CV_32F, _BAND_PASS)))
    noise_contrast = get_quantile(noise, 0.25) * gain * _BAND_PASS_PER_SIGMA / 2**octave
    structure = np.sqrt(np.maximum(contrast**2 - noise_contrast**2, 0))
    edges = np.hstack([_measure_edges(levels[1]), _measure_edges(levels[1].T)])
    count_step = int(np.gcd.reduce(samples[len(samples) // 2].astype(int)))
    level = _average_tiles(samples)
    brightness, spread = get_quantile(level, 0.9), measure_spread(level)
    return TileStatistics(
        level, brightness, spread, grain, noise, deviation, structure, count_step, edges
    )


def measure_finest_detail(half_size: np.ndarray) -> float:
    """Returns the highest contrast of a pixel with its neighbours, outside the overlay rows."""
    margin = len(half_size) * OVERLAY_ROW_COUNT // ROW_COUNT
    detail = cv2.filter2D(half_size[margin:-margin], cv2.CV_16S, _BAND_PASS)
    return cv2.norm(detail, cv2.NORM_INF)


def _average_tiles(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (COLUMN_COUNT, ROW_COUNT), interpolation=cv2.INTER_AREA)


def _measure_edges(half_size: np.ndarray) -> np.ndarray:
    """Returns `TileStatistics.edges` for evenly spaced rows of `half_size`."""
    spacing = len(half_size) // _LINE_COUNT
    lines = half_size[spacing // 2 :: spacing].copy()
    contrast = cv2.morphologyEx(lines, cv2.MORPH_GRADIENT, _EDGE_WINDOW).max(1)
    slope = cv2.absdiff(lines[:, 1:], lines[:, :-1]).max(1)
    return np.array([contrast, 2.0 * contrast / np.maximum(slope, 1)])
