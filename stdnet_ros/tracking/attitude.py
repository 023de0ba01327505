"""A buffer of body attitudes, interpolated to the camera's rotation at an image's stamp."""

import math
from bisect import bisect
from collections import deque
from collections.abc import Sequence
from itertools import islice

import numpy as np
from scipy.spatial.transform import Rotation

from stdnet_ros.core.types import check_stamp
from stdnet_ros.errors import StdnetError
from stdnet_ros.tracking.settings import TrackerSettings

TIME_JUMP_THRESHOLD_S = 0.5
"""A larger backward jump of the stamps starts a new sequence; a smaller one is a late message."""

OPTICAL_TO_BODY = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
"""For a forward-facing camera. In REP 103, the body's x is forward, y is left and z is up."""

_MAX_SAMPLE_GAP_S = 0.25
_MAX_EXTRAPOLATION_S = 0.025
_MIN_RATE_HZ = 10  # a sample then follows each frame within the time that the frame waits
_MAX_LEAD_S = 60.0  # a caller may add all samples in advance
_MAX_SAMPLES = 4096


class AttitudeBuffer:
    def __init__(self, settings: TrackerSettings) -> None:
        angles = settings.mount_roll, settings.mount_pitch, settings.mount_yaw
        self._mount = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() @ OPTICAL_TO_BODY
        self._offset = settings.attitude_offset
        self._stamps: deque[float] = deque(maxlen=_MAX_SAMPLES)
        self._quaternions: deque[np.ndarray] = deque(maxlen=_MAX_SAMPLES)

    def add(self, stamp: float, quaternion: Sequence[float]) -> None:
        """Adds the body's orientation in any fixed frame, as (x, y, z, w), at `stamp` seconds."""
        stamp = check_stamp(stamp) + self._offset
        if len(quaternion) != 4 or not 0.9 < math.hypot(*quaternion) < 1.1:
            raise StdnetError(f"an attitude must be a unit quaternion, not {tuple(quaternion)}")
        if self._stamps and stamp < self._stamps[-1] - TIME_JUMP_THRESHOLD_S:
            self._stamps.clear()
            self._quaternions.clear()
        if not self._stamps or stamp > self._stamps[-1]:
            self._stamps.append(stamp)
            self._quaternions.append(np.array(quaternion, float))

    def is_pending(self, stamp: float) -> bool:
        """Returns whether the samples end shortly before `stamp`, so that another is expected."""
        return bool(self._stamps) and 0 < stamp - self._stamps[-1] < _MAX_SAMPLE_GAP_S

    def describe_gap(self, stamp: float) -> str:
        """Returns why `get_rotation(stamp)` is None, or an empty string if there is no sample."""
        if not self._stamps:
            return ""
        lag, intervals = stamp - self._stamps[-1], np.diff([*islice(reversed(self._stamps), 8)])
        period = -float(np.median(intervals)) if len(intervals) else 0.0
        if period > 1.05 / _MIN_RATE_HZ and -_MAX_LEAD_S < lag < 2 * period + _MAX_SAMPLE_GAP_S:
            return f"attitude arrives at {1 / period:.2g} Hz, but {_MIN_RATE_HZ} Hz is required"
        relation = f"{lag:.2f} s older" if lag > 0 else f"{-lag:.2f} s newer"
        return f"no attitude near the image's stamp: the latest sample is {relation}"

    def get_rotation(self, stamp: float) -> np.ndarray | None:
        """Returns the optical-to-fixed rotation matrix, or None if no samples are near `stamp`."""
        stamps = self._stamps
        if not stamps or not stamps[0] <= stamp <= stamps[-1] + _MAX_EXTRAPOLATION_S:
            return None
        after = min(bisect(stamps, stamp), len(stamps) - 1)
        before = after if stamps[after] == stamp else max(after - 1, 0)
        quaternion = self._quaternions[before]
        if stamp != stamps[before]:
            gap = stamps[after] - stamps[before]
            if not 0 < gap <= _MAX_SAMPLE_GAP_S:
                return None
            # Linear interpolation matches a slerp over a short arc, and can also extrapolate.
            end = self._quaternions[after] * math.copysign(1, quaternion @ self._quaternions[after])
            quaternion = quaternion + (end - quaternion) * (stamp - stamps[before]) / gap
        return Rotation.from_quat(quaternion).as_matrix() @ self._mount
