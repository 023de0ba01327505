"""Judges, for each tile of a camera's view, whether an aircraft could be seen there."""

import math
import operator
from collections import deque
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from stdnet_ros.core.health import Health
from stdnet_ros.core.occlusion import OcclusionDetector
from stdnet_ros.core.tile_statistics import (
    GRID_SHAPE,
    MIN_SIDE,
    MIN_STRUCTURE,
    OVERLAY_ROW_COUNT,
    ROW_COUNT,
    TileStatistics,
    compute_checksums,
    get_quantile,
    measure_finest_detail,
    measure_tiles,
    sample_pixels,
)

BLIND_FRACTION = 2 / 3
"""The unusable fraction of the view from which the camera is blind."""

_MEASUREMENT_PERIOD_S = 0.29
_DEFAULT_INTERVAL_S = 1 / 30
_MAX_INTERVAL_S = 1.0

# Levels are on an 8-bit scale.
_BLACK_LEVEL, _DARK_LEVEL, _VIDEO_WHITE_LEVEL, _WHITE_LEVEL = 20, 28, 235, 247
_MIN_SIGNAL_TO_NOISE = 8
_MIN_NOISE_SHARE = 0.7  # of a tile's deviation; with less, it may be texture in motion
_MIN_THERMAL_SIGNAL_TO_NOISE = 200  # a thermal camera's counts have a large offset
_ADC_MAXIMA = 1023, 4095, 16383
_MIN_EDGE_CONTRAST, _MIN_EDGE_COUNT, _MAX_EDGE_WIDTH_PX = 25, 6, 9.0
_MIN_SHARP_DETAIL = 20

_REPEAT_TIMEOUT_S = 1.0
_LIVE_CHECK_PERIOD_S = 0.09
_MAX_CYCLE_FRAMES = 8
_MAX_OVERLAY_ROWS = 4
_MIN_GRAIN = 0.8


class Visibility(IntEnum):
    """The state of a tile. STRUCTURED and FEATURELESS tiles are usable."""

    STRUCTURED = 0
    FEATURELESS = 1  # such as clear sky
    DARK = 2
    SATURATED = 3
    FROZEN = 4
    NOISY = 5
    BLURRED = 6
    OBSCURED = 7  # by fog, cloud or a cover
    UNKNOWN = 8  # no recent frame

    @property
    def health(self) -> Health:
        """The closest `Health` of a frame. Its DARK stands for every lack of signal."""
        if self <= Visibility.FEATURELESS:
            return Health.OK
        return Health.__members__.get(self.name, Health.DARK)


def find_usable_tiles(grid: np.ndarray) -> np.ndarray:
    """Returns the boolean mask of the tiles in which an aircraft could be seen."""
    return grid <= Visibility.FEATURELESS.value


def summarize_faults(grid: np.ndarray) -> tuple[float, Visibility]:
    """Returns the unusable fraction of `grid`, and its most frequent fault if there is one."""
    counts = np.bincount(grid.ravel(), minlength=len(Visibility))[Visibility.DARK :].tolist()
    return sum(counts) / grid.size, Visibility(Visibility.DARK + counts.index(max(counts)))


class VisibilityEstimator:
    """Judges the frames of one camera, which must have the same size."""

    def __init__(self, width: int, height: int) -> None:
        self._is_measurable = min(width, height) >= MIN_SIDE
        self._occlusion, self._repetition = OcclusionDetector(width, height), _RepetitionDetector()
        self._time, self._measurement_time = 0.0, -math.inf
        self._stamp = math.nan
        self._previous_samples: np.ndarray | None = None
        self._was_exposed, self._grid_health = True, Health.OK
        self._grid = self._last_verdict = np.full(GRID_SHAPE, Visibility.FEATURELESS, np.uint8)
        self._has_grain = self._is_frozen = False

    def update(
        self,
        image: np.ndarray,
        stamp: float,
        levels: Sequence[np.ndarray],
        gain: float,
        alignment: np.ndarray | None,
        health: Health,
    ) -> tuple[Health, np.ndarray | None]:
        """Returns the frame's health, and its grid of `Visibility` unless it is too small.

        `levels` is the pyramid of the luma of `image`, which has `gain` gray levels per count.
        `alignment` is the homography from the previous frame, or None if its fit failed.
        `health` is the result of the whole-frame checks, which has priority unless it is OK.
        """
        if not self._is_measurable:
            return health, None
        interval = stamp - self._stamp
        if not 0 <= interval <= _MAX_INTERVAL_S:
            self._occlusion.clear_references()
        interval = min(interval, _MAX_INTERVAL_S) if interval > 0 else _DEFAULT_INTERVAL_S
        self._time += interval
        self._occlusion.add_motion(self._time, alignment)
        # The luma of a 16-bit image is stretched, which hides its level and its repetition.
        is_8_bit = image.dtype == np.uint8
        counts = levels[0] if is_8_bit else image
        is_exposed = health not in (Health.DARK, Health.SATURATED)
        remaining_s = self._measurement_time + _MEASUREMENT_PERIOD_S - self._time
        if remaining_s <= 0 or is_exposed > self._was_exposed:
            tiles = measure_tiles(counts, self._previous_samples, levels, gain)
            self._judge_tiles(tiles, levels[1], is_8_bit)
            remaining_s = _MEASUREMENT_PERIOD_S
        if remaining_s <= 1.2 * interval:  # the next frame may be measured
            self._previous_samples = sample_pixels(counts)
        self._stamp, self._was_exposed = stamp, is_exposed
        if self._time >= self._repetition.next_check_time:
            checksums = compute_checksums(levels if is_8_bit else [sample_pixels(counts)])
            self._is_frozen = self._repetition.update(self._time, checksums, self._has_grain)
        if self._is_frozen and is_exposed and self._grid_health == Health.OK:
            return Health.FROZEN, np.full(GRID_SHAPE, Visibility.FROZEN, np.uint8)
        return self._grid_health if health == Health.OK else health, self._grid

    def _judge_tiles(self, tiles: TileStatistics, half_size: np.ndarray, is_8_bit: bool) -> None:
        is_featureless = tiles.structure < MIN_STRUCTURE
        usable = is_featureless.astype(np.uint8)  # STRUCTURED or FEATURELESS
        verdict = usable.copy()
        if _is_blurred(tiles, half_size):
            verdict[:] = Visibility.BLURRED
        is_dark, is_noisy = _find_weak_signal(tiles, is_8_bit)
        verdict[is_noisy] = Visibility.NOISY
        verdict[is_dark & is_featureless] = Visibility.DARK
        verdict[_find_saturation(tiles, is_8_bit)] = Visibility.SATURATED
        has_fault = self._is_frozen or summarize_faults(verdict)[0] >= BLIND_FRACTION
        is_occluded = self._occlusion.update(self._time, tiles, has_fault)
        verdict[is_occluded & find_usable_tiles(verdict)] = Visibility.OBSCURED
        # A fault must appear in two consecutive measurements.
        self._grid = np.where(find_usable_tiles(self._last_verdict), usable, verdict)
        self._grid.flags.writeable = False  # several frames share it
        self._last_verdict, self._measurement_time = verdict, self._time
        self._has_grain = get_quantile(tiles.grain, 0.75) >= _MIN_GRAIN
        fraction, fault = summarize_faults(self._grid)
        self._grid_health = fault.health if fraction >= BLIND_FRACTION else Health.OK


def _find_weak_signal(tiles: TileStatistics, is_8_bit: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the masks of the dark tiles and of the noisy tiles.

    An aircraft's contrast is proportional to the scene's brightness above the black level.
    """
    counts_per_level = 1 if is_8_bit else _estimate_counts_per_level(tiles)
    dark_level = float(_DARK_LEVEL * counts_per_level)
    if not is_8_bit:
        dark_level = min(dark_level, _MIN_THERMAL_SIGNAL_TO_NOISE * get_quantile(tiles.noise, 0.5))
    black_level = min(_BLACK_LEVEL * counts_per_level, 0.7 * tiles.brightness)
    max_noise = (np.maximum(tiles.level, tiles.brightness) - black_level) / _MIN_SIGNAL_TO_NOISE
    is_noisy = tiles.noise > np.maximum(max_noise, _MIN_NOISE_SHARE * tiles.deviation)
    return tiles.level < dark_level, is_noisy


def _estimate_counts_per_level(tiles: TileStatistics) -> int:
    """Returns the counts per 8-bit level of a 16-bit image, whose sensor has 12, 14 or 16 bits."""
    if tiles.count_step >= 256 or tiles.brightness >= 2**14:
        return 257
    if tiles.brightness < 2**12:
        return 16
    return 257 if tiles.spread < 0.05 else 64  # uniform: the black level of a 16-bit sensor


def _find_saturation(tiles: TileStatistics, is_8_bit: bool) -> np.ndarray:
    """Returns the mask of the tiles that are white, or on a plateau at a lower clipping level."""
    counts_per_level = 1 if is_8_bit else 257
    is_clipped = tiles.level >= _WHITE_LEVEL * counts_per_level
    for limit in _VIDEO_WHITE_LEVEL * counts_per_level, *(() if is_8_bit else _ADC_MAXIMA):
        if abs(tiles.brightness - limit) <= 0.005 * limit:
            is_clipped |= tiles.level >= 0.99 * limit
    if not is_8_bit:  # only clipping removes all noise from raw counts
        is_clipped |= (tiles.deviation == 0) & (tiles.level >= tiles.brightness)
    return is_clipped


def _is_blurred(tiles: TileStatistics, half_size: np.ndarray) -> bool:
    """Returns whether the edges are wide, and no sharp detail shows that the lens is in focus."""
    contrast, width = tiles.edges
    widths = width[contrast >= _MIN_EDGE_CONTRAST]
    if len(widths) < _MIN_EDGE_COUNT or get_quantile(widths, 0.3) <= _MAX_EDGE_WIDTH_PX:
        return False
    return measure_finest_detail(half_size) < _MIN_SHARP_DETAIL


class _RepetitionDetector:
    """Detects frames that repeat recent ones everywhere except in an overlay, such as a clock.

    A codec also repeats most of a still scene, but it updates blocks throughout the frame.
    """

    def __init__(self) -> None:
        self._history: deque[list[int]] = deque(maxlen=_MAX_CYCLE_FRAMES)
        self._change_times = [0.0] * ROW_COUNT  # of each row of tiles
        self._was_live, self._cyclic_count = False, 0
        self.next_check_time = 0.0
        """Earlier frames may be skipped, because the whole image was changing."""

    def update(self, time: float, checksums: list[int], has_grain: bool) -> bool:
        """Returns whether the image is frozen, given the `checksums` of its rows at `time`."""
        if not self._history:
            self._history.append(checksums)
            return False
        previous, centre = self._history[-1], slice(OVERLAY_ROW_COUNT, -OVERLAY_ROW_COUNT)
        is_new = [row[0] not in row[1:] for row in zip(checksums, *self._history, strict=True)]
        self._history.append(checksums)
        self._change_times = [
            time if new else last for new, last in zip(is_new, self._change_times, strict=True)
        ]
        if all(is_new):
            self._was_live, self.next_check_time = True, time + _LIVE_CHECK_PERIOD_S
        # In a cycle of buffers, every row changes back to that of an older frame.
        has_changed = all(map(operator.ne, checksums[centre], previous[centre]))
        is_cyclic = has_changed and not any(is_new[centre])
        self._cyclic_count = self._cyclic_count + 1 if is_cyclic else 0
        if self._cyclic_count > 1:
            return True
        is_live = [time - last < _REPEAT_TIMEOUT_S for last in self._change_times]
        if self._was_live:
            return not any(is_live[centre]) or sum(is_live) <= _MAX_OVERLAY_ROWS
        # In a rendered scene without noise, only the moving objects change.
        return not any(is_live[centre] if has_grain else is_live)
