"""Detects fog or a cover, by comparing the tiles with those of recent frames.

Either is as featureless as a clear sky. But when the camera turns to the sky, structure leaves
across the edge of the frame, whereas under fog or a cover it disappears where it is.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from stdnet_ros.core.boxes import to_opencv_homography
from stdnet_ros.core.tile_statistics import (
    COLUMN_COUNT,
    GRID_SHAPE,
    MIN_STRUCTURE,
    ROW_COUNT,
    TileStatistics,
    get_quantile,
    measure_spread,
)

_RECENT_AGE_S, _MAX_AGE_S = 0.5, 8.0  # of the references
_MAX_EXTRAPOLATION_S = 2.0  # of the last measured image motion
_ADAPTATION_TIME_S = 30.0
_MIN_REFERENCE_STRUCTURE, _STRONG_STRUCTURE = 1.5, 3.0
_MAX_TRANSMISSION = 0.35  # the fraction of the contrast that fog leaves
_MAX_TOTAL_RATIO = 0.8  # of the total structure; above it, no tiles are compared
_MIN_TILE_COUNT = 16
_MIN_STRONG_TILE_COUNT = 3
_MIN_LOST_FRACTION = 0.6  # of the tiles that should have structure
_MIN_COVERED_FRACTION = 0.35  # of the view
_MAX_COVERED_LEVEL_RATIO = 0.78
_LEVEL_TOLERANCE = 0.06  # relative
_MIN_SKY_SPREAD = 0.12  # the gradient of a clear sky
_IDENTITY = np.eye(3).tolist()


class _Snapshot(NamedTuple):
    time: float
    structure: np.ndarray
    level: np.ndarray
    spread: float
    total_structure: float

    def find_lost_tiles(self, expected: "_Snapshot") -> np.ndarray:
        is_attenuated = self.structure < _MAX_TRANSMISSION * expected.structure
        return is_attenuated & (expected.structure >= _MIN_REFERENCE_STRUCTURE)

    def has_lost_spread(self, expected: "_Snapshot") -> bool:
        is_attenuated = self.spread < _MAX_TRANSMISSION * expected.spread
        return is_attenuated and expected.spread >= _MIN_SKY_SPREAD


class _Occlusion(NamedTuple):
    mask: np.ndarray
    onset: _Snapshot
    expected: _Snapshot

    def has_ended(self, current: _Snapshot) -> bool:
        mask, onset, expected = self
        is_veil = onset.has_lost_spread(expected)
        if is_veil and current.spread > 1.5 * onset.spread + 0.1:
            return True
        lost_structure = expected.structure[mask & onset.find_lost_tiles(expected)]
        has_structure = len(lost_structure) >= _MIN_TILE_COUNT
        if not (is_veil and has_structure):  # in fog, automatic exposure can restore the level
            error, onset_error = (
                get_quantile(np.abs(snapshot.level - expected.level)[mask], 0.75)
                for snapshot in (current, onset)
            )
            if error < onset_error / 2:
                return True
        threshold = MIN_STRUCTURE
        if has_structure:
            # The threshold decays, because the scene behind the occlusion may have changed.
            decay = math.exp((onset.time - current.time) / _ADAPTATION_TIME_S)
            former = min(get_quantile(lost_structure, 0.5) / 2, _STRONG_STRUCTURE)
            threshold = max(former * decay, threshold)
        min_count = min(max(len(lost_structure), _MIN_TILE_COUNT), 3 * _MIN_TILE_COUNT) / 2
        return bool(np.count_nonzero(current.structure[mask] >= threshold) >= min_count)


class OcclusionDetector:
    """An occlusion is fixed to the camera, and lasts until the structure or the level returns."""

    def __init__(self, width: int, height: int) -> None:
        self._to_grid = np.diag([COLUMN_COUNT / width, ROW_COUNT / height, 1])
        self._from_grid = np.linalg.inv(self._to_grid)
        self._occlusion: _Occlusion | None = None
        self._last_step, self._last_step_time = np.eye(3), -math.inf
        self._motion = np.eye(3)  # since the last update
        self.clear_references()

    def clear_references(self) -> None:
        self._references: list[_Snapshot] = []  # oldest first
        self._homographies = np.empty((0, 3, 3))  # from each reference to the last update

    def add_motion(self, time: float, alignment: np.ndarray | None) -> None:
        """Takes the homography from the previous frame: None or the identity if unmeasured."""
        if alignment is not None and alignment.tolist() != _IDENTITY:
            self._last_step, self._last_step_time = alignment, time
        if time - self._last_step_time <= _MAX_EXTRAPOLATION_S:
            self._motion = self._last_step @ self._motion

    def update(self, time: float, tiles: TileStatistics, has_fault: bool) -> np.ndarray:
        """Returns the mask of the occluded tiles.

        A frame that `has_fault` of another kind is no reference, and does not end an occlusion.
        """
        self._homographies, self._motion = self._motion @ self._homographies, np.eye(3)
        # The cap keeps an overlay's text from dominating the total.
        total = float(np.minimum(tiles.structure, _STRONG_STRUCTURE).sum())
        current = _Snapshot(time, tiles.structure, tiles.level, tiles.spread, total)
        if not self._occlusion or (not has_fault and self._occlusion.has_ended(current)):
            self._occlusion = self._find_occlusion(current) if self._references else None
        if self._occlusion or has_fault:
            self.clear_references()
        else:
            start = sum(time - past.time > _MAX_AGE_S for past in self._references)
            self._references = [*self._references[start:], current]
            self._homographies = np.concatenate([self._homographies[start:], [_IDENTITY]])
        return self._occlusion.mask if self._occlusion else np.zeros(GRID_SHAPE, bool)

    def _find_occlusion(self, current: _Snapshot) -> _Occlusion | None:
        """Compares `current` with a recent reference, and with the richest ones."""
        references, is_flat = self._references, current.structure < MIN_STRUCTURE
        recent = max(sum(current.time - past.time >= _RECENT_AGE_S for past in references) - 1, 0)
        # Testing the unwarped reference first saves most of the warps.
        if _find_cover(current, references[recent]) is not None:
            expected = self._warp_reference(recent)
            if (mask := _find_cover(current, expected)) is not None:
                return _Occlusion(mask, current, expected)
        totals = [past.total_structure for past in references]
        for index in recent, totals.index(max(totals)):
            if current.total_structure < _MAX_TOTAL_RATIO * totals[index]:
                expected = self._warp_reference(index)
                if not _has_lost_structure(current, expected):
                    continue
                is_abrupt = totals[-1] >= _MAX_TOTAL_RATIO * totals[index]
                has_gradient = current.spread >= _MIN_SKY_SPREAD
                if is_abrupt and has_gradient and not current.has_lost_spread(expected):
                    self.clear_references()  # a cut to the sky, or a turn too fast to measure
                    return None
                return _Occlusion(is_flat | current.find_lost_tiles(expected), current, expected)
        # In a view of only sky, fog removes the gradient.
        if current.spread < _MAX_TRANSMISSION * _MIN_SKY_SPREAD and _is_sky(current):
            steepest = max(references, key=lambda past: past.spread)
            for expected in references[recent], steepest:
                if not (current.has_lost_spread(expected) and _is_sky(expected)):
                    continue
                # A slow turn to the zenith removes it too, but makes the view darker.
                if expected is references[recent] or current.level.mean() > expected.level.mean():
                    return _Occlusion(is_flat, current, expected)
        return None

    def _warp_reference(self, index: int) -> _Snapshot:
        """Returns a reference as the camera would see it now. New tiles have no structure."""
        reference, size = self._references[index], (COLUMN_COUNT, ROW_COUNT)
        matrix = to_opencv_homography(self._to_grid @ self._homographies[index] @ self._from_grid)
        level = cv2.warpPerspective(reference.level, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        structure = cv2.warpPerspective(reference.structure, matrix, size)
        return reference._replace(structure=structure, level=level, spread=measure_spread(level))


def _is_sky(snapshot: _Snapshot) -> bool:
    """Returns whether the view is featureless, except for an aircraft or an overlay."""
    return bool(np.count_nonzero(snapshot.structure >= MIN_STRUCTURE) < 1.5 * _MIN_TILE_COUNT)


def _has_lost_structure(current: _Snapshot, expected: _Snapshot) -> bool:
    """Returns whether the contrast has fallen throughout the view."""
    structured_count = np.count_nonzero(expected.structure >= _MIN_REFERENCE_STRUCTURE)
    min_count = max(_MIN_TILE_COUNT, _MIN_LOST_FRACTION * structured_count)
    if np.count_nonzero(current.find_lost_tiles(expected)) < min_count:
        return False
    # Strong structure shows that the air is clear, unless it is an overlay on a uniform image.
    strong_count = np.count_nonzero(current.structure >= _STRONG_STRUCTURE)
    is_uniform = current.spread < _MIN_SKY_SPREAD and current.has_lost_spread(expected)
    return bool(strong_count < _MIN_STRONG_TILE_COUNT) or is_uniform


def _find_cover(current: _Snapshot, expected: _Snapshot) -> np.ndarray | None:
    """Returns the featureless tiles that have changed, if many have while others have not."""
    ratio = (current.level + 1) / (expected.level + 1)
    is_flat = current.structure < MIN_STRUCTURE
    is_covered = is_flat & ((ratio < _MAX_COVERED_LEVEL_RATIO) | current.find_lost_tiles(expected))
    if np.count_nonzero(is_covered) < _MIN_COVERED_FRACTION * is_covered.size:
        return None
    # The level of a structured tile also changes with small errors of alignment.
    is_unchanged = np.abs(ratio - 1) < np.where(is_flat, 1, 3) * _LEVEL_TOLERANCE
    is_retained = is_unchanged & (current.structure >= 0.7 * expected.structure)
    if np.count_nonzero(is_retained) < _MIN_TILE_COUNT:
        return None
    return is_covered | (is_flat & ~is_unchanged)
