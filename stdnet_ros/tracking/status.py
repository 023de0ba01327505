"""The status that indicates whether the tracks can be trusted."""

from dataclasses import dataclass, field
from enum import IntEnum, IntFlag

import numpy as np

from stdnet_ros.core.types import FrameInfo
from stdnet_ros.core.visibility import find_usable_tiles
from stdnet_ros.tracking.view import ViewMonitor

STATUS_PERIOD_S = 0.1

_FAULT_HOLD_S = 0.5  # a fault in a single frame must last until the next status


class Level(IntEnum):
    BLIND = 0
    DEGRADED = 1
    OK = 2


class Cause(IntFlag):
    NO_FRAMES = 1
    FROZEN = 2
    DARK = 4  # too little signal: also a noisy, blurred or obscured image
    SATURATED = 8
    REGIONS_LEFT_OUT = 16
    DETECTOR_DEGRADED = 32
    BAD_STAMPS = 64
    NO_CALIBRATION = 128
    NO_ATTITUDE = 256


@dataclass(frozen=True)
class Status:
    level: Level
    causes: Cause
    """Also flags a calibration or attitude that was never given, which does not lower `level`."""
    reason: str
    frame_age: float | None
    """Seconds since the last frame arrived; None before the first."""
    visibility: np.ndarray | None = field(default=None, compare=False, repr=False)
    """(12, 16): the `Visibility` of each tile of the view; None if the detector reports none."""

    @property
    def usable_tiles(self) -> np.ndarray | None:
        """(12, 16): whether an aircraft could be seen in each tile."""
        return None if self.visibility is None else find_usable_tiles(self.visibility)


class StatusMonitor:
    """Uses arrival times on a steady clock, because stamps can be wrong or stop advancing."""

    def __init__(self) -> None:
        self.missing_inputs = Cause.NO_CALIBRATION | Cause.NO_ATTITUDE
        self._arrival_time: float | None = None
        self.view = ViewMonitor()
        self._faults: dict[Cause, tuple[float, str]] = {}  # the latest time and reason

    def add_frame(self, now: float, info: FrameInfo, faults: dict[Cause, str]) -> None:
        """Records a frame that arrived at `now`. `faults` maps the tracker's causes to reasons."""
        self._arrival_time = now
        if info.regions_left_out:
            faults[Cause.REGIONS_LEFT_OUT] = f"{info.regions_left_out} candidates beyond the budget"
        if info.degraded:
            faults[Cause.DETECTOR_DEGRADED] = info.degraded
        self._faults |= {cause: (now, reason) for cause, reason in faults.items()}

    def get_status(self, now: float, frame_timeout: float) -> Status:
        age = None if self._arrival_time is None else now - self._arrival_time
        has_frames = age is not None and age <= frame_timeout
        reasons, is_blind = {}, not has_frames
        if not has_frames:
            reasons[Cause.NO_FRAMES] = "no frames: the camera or the detector is silent"
        elif view_fault := self.view.get_fault(now):
            reasons[Cause[view_fault.health.name]] = view_fault.reason
            is_blind = view_fault.is_blind
        for cause, (fault_time, reason) in self._faults.items():
            if now - fault_time <= _FAULT_HOLD_S:
                reasons[cause] = reason
        causes = Cause(sum(reasons)) | self.missing_inputs
        level = Level.BLIND if is_blind else Level.DEGRADED if reasons else Level.OK
        grid = self.view.get_grid(now, has_frames)
        return Status(level, causes, "; ".join(reasons.values()), age, grid)
