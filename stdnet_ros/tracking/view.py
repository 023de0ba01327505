"""Decides which part of the view is usable, from the detector's tiles and the predicted horizon."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stdnet_ros.core.camera import Camera
from stdnet_ros.core.health import Health
from stdnet_ros.core.tile_statistics import COLUMN_COUNT, GRID_SHAPE, OVERLAY_ROW_COUNT, ROW_COUNT
from stdnet_ros.core.types import FrameInfo
from stdnet_ros.core.visibility import BLIND_FRACTION, Visibility, summarize_faults

DEGRADED_FRACTION = 0.35
"""The unusable fraction of the view from which the status is not OK."""

_FAULT_TIMEOUT_S = 0.25  # tolerates a flash, or a codec that repeats a frame or two
_MIN_DEPRESSION = math.sin(math.radians(5))  # haze hides the ground near the horizon
_MIN_GROUND_TILE_COUNT = 32
_MAX_OVERLAY_TILE_COUNT, _MAX_OBJECT_TILE_COUNT = 24, 4  # structured tiles in a featureless view


class ViewFault(NamedTuple):
    health: Health
    is_blind: bool
    reason: str


class ViewMonitor:
    def __init__(self) -> None:
        self._grid: np.ndarray | None = None
        self._fault: ViewFault | None = None
        self._usable_time = -math.inf
        self._is_ground_hidden = False

    def add_frame(
        self, now: float, info: FrameInfo, camera: Camera | None, rotation: np.ndarray | None
    ) -> None:
        """Records a frame that arrived at `now`. `rotation` is optical-to-fixed, with z up."""
        self._grid, self._fault = info.visibility, None
        if self._grid is not None:
            self._check_horizon(self._grid, camera, rotation)
            fraction, fault = summarize_faults(self._grid)
            if fraction >= DEGRADED_FRACTION:
                reason = f"the image is {fault.name.lower()} in {fraction:.0%} of the view"
                self._fault = ViewFault(fault.health, fraction >= BLIND_FRACTION, reason)
        if not (self._fault and self._fault.is_blind):
            if info.health not in (Health.OK, Health.UNKNOWN):
                health = Health(info.health)
                self._fault = ViewFault(health, True, f"the image is {health.name.lower()}")
            elif self._is_ground_hidden and self._grid is not None:
                reason = "the image is obscured: it has no structure below the attitude's horizon"
                self._fault = ViewFault(Visibility.OBSCURED.health, True, reason)
                self._grid = np.maximum(self._grid, np.uint8(Visibility.OBSCURED))
        if self._fault is None:
            self._usable_time = now

    def get_fault(self, now: float) -> ViewFault | None:
        return self._fault if now - self._usable_time > _FAULT_TIMEOUT_S else None

    def get_grid(self, now: float, has_frames: bool) -> np.ndarray | None:
        """Returns the `Visibility` of each tile, or None if the detector reports none."""
        if self._grid is None:
            return None
        if not has_frames:
            return np.full(GRID_SHAPE, Visibility.UNKNOWN, np.uint8)
        fault = self.get_fault(now)
        if fault and fault.is_blind and summarize_faults(self._grid)[0] < BLIND_FRACTION:
            return np.full(GRID_SHAPE, Visibility[fault.health.name], np.uint8)
        return self._grid

    def _check_horizon(
        self, grid: np.ndarray, camera: Camera | None, rotation: np.ndarray | None
    ) -> None:
        """A featureless view is fog if it includes the ground, and until structure returns."""
        is_structured = grid == Visibility.STRUCTURED.value
        centre = is_structured[OVERLAY_ROW_COUNT:-OVERLAY_ROW_COUNT]
        if (
            np.count_nonzero(is_structured) > _MAX_OVERLAY_TILE_COUNT
            or np.count_nonzero(centre) > _MAX_OBJECT_TILE_COUNT
        ):
            self._is_ground_hidden = False
        elif camera and rotation is not None:
            is_ground = _get_tile_rays(camera) @ rotation[2] < -_MIN_DEPRESSION
            is_hidden = is_ground & (grid.ravel() == Visibility.FEATURELESS.value)
            self._is_ground_hidden |= bool(np.count_nonzero(is_hidden) >= _MIN_GROUND_TILE_COUNT)


@lru_cache(8)
def _get_tile_rays(camera: Camera) -> np.ndarray:
    """Returns the (N, 3) rays through the centres of the tiles, in row-major order."""
    rows, columns = np.indices(GRID_SHAPE).reshape(2, -1) + 0.5
    x, y = columns * camera.width / COLUMN_COUNT, rows * camera.height / ROW_COUNT
    return camera.unproject_pixels(np.column_stack([x, y]))
