"""Pairs frames with the tracker's optional inputs. The tracker node and replay both use it."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from stdnet_ros.core.camera import Camera
from stdnet_ros.core.types import FrameInfo
from stdnet_ros.errors import StdnetError
from stdnet_ros.tracking.tracker import Tracker

INPUT_TIMEOUT_S = 0.1
"""The longest time that a frame waits for its frame info, visibility and attitude."""

_MAX_FRAME_INFOS = 30
_CALIBRATION_FIELDS = "width", "height", "distortion_model", "binning_x", "binning_y", "roi"

FrameT = TypeVar("FrameT")


class InputSynchronizer(Generic[FrameT]):
    """Queues frames until their inputs have arrived or, by `clock` in seconds, have timed out."""

    def __init__(self, tracker: Tracker, clock: Callable[[], float], rectified: bool) -> None:
        self._tracker, self._clock, self._rectified = tracker, clock, rectified
        self._frames: deque[tuple[float, float, FrameT]] = deque()  # stamp, deadline, frame
        self._infos: deque[tuple[float, FrameInfo]] = deque(maxlen=_MAX_FRAME_INFOS)
        self._grids: deque[tuple[float, np.ndarray | None]] = deque(maxlen=_MAX_FRAME_INFOS)
        self._calibration: list[Any] = []

    def set_camera_info(self, info: Any) -> None:
        """Sets `tracker.camera` from a CameraInfo. An invalid one unsets it and raises an error."""
        calibration = [getattr(info, name) for name in _CALIBRATION_FIELDS]
        calibration += [*info.k, *info.p, *info.d]
        if calibration != self._calibration:
            tracker, self._calibration = self._tracker, calibration
            tracker.camera, tracker.calibration_error = None, ""
            try:
                tracker.camera = Camera.from_info(info, self._rectified)
            except StdnetError as error:
                tracker.calibration_error = str(error)
                raise

    def add_frame_info(self, stamp: float, info: FrameInfo) -> None:
        self._infos.append((stamp, info))

    def add_visibility(self, stamp: float, grid: np.ndarray | None) -> None:
        self._grids.append((stamp, grid))

    def add_frame(self, stamp: float, frame: FrameT) -> None:
        self._frames.append((stamp, self._clock() + INPUT_TIMEOUT_S, frame))

    def pop_ready_frames(
        self, expect_info: bool = False, expect_visibility: bool = False
    ) -> Iterator[tuple[FrameT, FrameInfo | None]]:
        """Yields, in order, the frames that need not wait for `tracker.attitude` or their info."""
        while self._frames:
            stamp, deadline, frame = self._frames[0]
            inputs = (expect_info, self._infos), (expect_visibility, self._grids)
            pending = self._tracker.attitude.is_pending(stamp) or any(
                is_expected and not _has_stamp(queue, stamp) for is_expected, queue in inputs
            )
            if pending and self._clock() < deadline:
                return
            info, grid = _pop_value(self._infos, stamp), _pop_value(self._grids, stamp)
            if grid is not None:
                info = replace(info or FrameInfo(), visibility=grid)
            self._frames.popleft()
            yield frame, info


def _has_stamp(queue: deque[tuple[float, Any]], stamp: float) -> bool:
    return any(entry_stamp == stamp for entry_stamp, _ in queue)


def _pop_value(queue: deque[tuple[float, Any]], stamp: float) -> Any:
    """Returns the first value with `stamp`, or None. Older entries belong to lost frames."""
    if not _has_stamp(queue, stamp):
        return None
    while queue[0][0] != stamp:
        queue.popleft()
    return queue.popleft()[1]
