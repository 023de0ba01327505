"""The frame type and the interface of every frame source."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from stdnet_ros.core.types import AttitudeSample
from stdnet_ros.errors import StdnetError
from stdnet_ros.io.sources.calibration import Calibration
from stdnet_ros.settings import Settings, setting

DEFAULT_RATE = 30.0
FrameSelector = Callable[[int, float], bool]
"""Takes a frame's number and time, and returns whether to decode it."""


@dataclass(frozen=True)
class InputSettings(Settings):
    fps: float = setting(DEFAULT_RATE, "Frame rate of image files, in Hz.", bounds=(0.001, 1000))
    topic: str = setting("", "Camera topic to read from a bag that has several.")
    camera_info: str = setting("", "A bag's CameraInfo topic. Default: beside the camera topic.")
    attitude: str = setting(
        "", "A bag's Imu, Odometry or PoseStamped topic. Default: the topic named attitude."
    )
    fov: float = setting(
        0.0,
        "Horizontal field of view in degrees, for bearings from a lens without distortion. "
        "0 is unknown.",
        bounds=(0, 179),
    )
    calibration: str = setting("", "A camera_calibration YAML file, for bearings from any lens.")

    def load_calibration(self) -> Calibration | None:
        if sum(map(bool, (self.fov, self.calibration, self.camera_info))) > 1:
            raise StdnetError("give only one of --fov, --calibration and --camera-info")
        path = Path(self.calibration) if self.calibration else None
        return Calibration(path, self.fov) if path or self.fov else None


@dataclass(frozen=True, eq=False)
class Frame:
    number: int  # from 1, as in MOTChallenge text
    stamp: float  # seconds: a bag's header stamp, or the time since the first frame
    image: np.ndarray  # BGR or gray; None for a bag that is opened without a camera
    time: float  # seconds from the first frame's arrival to this frame's
    stamp_ns: int
    log_time_ns: int  # arrival time
    frame_id: str = "camera"
    camera_info: Any = None
    attitudes: tuple[AttitudeSample, ...] = ()  # since the previous frame
    file_name: str = ""
    decode_colour: Callable[[], np.ndarray] | None = None  # set if `image` may be luma only

    @property
    def size(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]

    @cached_property
    def display_image(self) -> np.ndarray:
        return self.decode_colour() if self.decode_colour else self.image

    @classmethod
    def from_stamp(cls, number: int, stamp: float, image: np.ndarray, name: str = "") -> "Frame":
        stamp_ns = round(stamp * 1e9)
        return cls(number, stamp, image, stamp, stamp_ns, stamp_ns, file_name=name)


class FrameSource(ABC):
    """One input. Each iteration starts at its first frame."""

    path: Path
    name: str
    frame_rate: float
    frame_count: int | None  # of a video: its header's, if any, until the last frame is read
    image_paths: Mapping[int, Path] = MappingProxyType({})  # by frame number
    calibration: Calibration | None = None  # replaces a bag's CameraInfo

    @property
    def warnings(self) -> list[str]:
        """The recoverable problems found so far."""
        return []

    @property
    def is_partial(self) -> bool:
        """Whether part of the input is unreadable."""
        return False

    def scan_frames(self, thorough: bool = True) -> Sequence[int]:
        """Returns the numbers of the readable frames, and updates `frame_count` and `is_partial`.

        Without `thorough`, a video whose container is intact is not decoded.
        """
        return range(1, (self.frame_count or 0) + 1)

    def __iter__(self) -> Iterator[Frame]:
        return self.read_frames()

    def read_frames(self, every: int = 1, rate: float = 0) -> Iterator[Frame]:
        """Yields frames 1, 1 + `every`, ..., limited to `rate` Hz if `rate` is not 0."""
        next_time = -math.inf

        def is_selected(number: int, time: float) -> bool:
            nonlocal next_time
            tolerance = 0.25 / self.frame_rate  # accepts a frame that is slightly early
            if (number - 1) % every or time < next_time - tolerance:
                return False
            if rate:
                next_time = (next_time if time - next_time < 1 / rate else time) + 1 / rate
            return True

        return map(self._add_calibration, self._read_frames(is_selected))

    def read_selected_frames(self, numbers: Container[int]) -> Iterator[Frame]:
        return self._read_frames(lambda number, _: number in numbers)

    def _add_calibration(self, frame: Frame) -> Frame:
        if not self.calibration:
            return frame
        size = None if frame.image is None else frame.size
        return replace(frame, camera_info=self.calibration.get_camera_info(size))

    @abstractmethod
    def _read_frames(self, is_selected: FrameSelector, /) -> Iterator[Frame]:
        """Calls `is_selected` once per frame, in order, and avoids decoding rejected frames."""
