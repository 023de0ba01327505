"""The recent frames of one camera, aligned to the current frame."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from stdnet_ros.core.health import Health, classify_exposure
from stdnet_ros.core.image import LumaConverter, downsample_by_two
from stdnet_ros.core.visibility import VisibilityEstimator
from stdnet_ros.inference.motion import (
    MAX_WORKING_PIXELS,
    MotionEstimate,
    estimate_motion,
    project_corners,
)

REFERENCE_OFFSET_S = 0.1
"""The default age of the reference frame. A model's own offsets are on its card."""
DEFAULT_FRAME_OFFSETS_S = 0.0, REFERENCE_OFFSET_S
MAX_HISTORY_FRAMES = 12
"""The number of past frames that are kept per `REFERENCE_OFFSET_S` of the largest offset."""
SEQUENCE_TIMEOUT_S = 1.0
_MIN_AGE_FRACTION = 0.85  # of its offset, which a reference frame must have reached
MIN_REFERENCE_AGE_S = _MIN_AGE_FRACTION * REFERENCE_OFFSET_S
_KEYFRAME_AGE_S, _KEYFRAME_INTERVAL_S = 0.58, 0.28
_CORNER_LIFETIME_S = 0.11
_SERIALS = itertools.count()


class ImagePyramid:
    """A frame's luma. `levels[n]` is downsampled by 2**n."""

    def __init__(self, width: int, height: int) -> None:
        shorter, longer = sorted((width, height))
        count = min(shorter.bit_length(), max((longer // 22).bit_length(), 3))
        self.levels = [np.empty((height >> n, width >> n), np.uint8) for n in range(count)]
        self.colour: np.ndarray | None = None
        """A view of the caller's BGR array, while this is the current frame."""
        self.stamp = 0.0
        self.to_current = np.eye(3)
        """The homography from this frame's pixels to the current frame's."""
        self.serial = next(_SERIALS)
        """Identifies the contents, so that a GPU can cache them."""

    def get_valid_region(self) -> list[int]:
        """The box of the current frame that this frame covers, rounded to pixels."""
        height, width = self.levels[0].shape
        x, y = zip(*project_corners(self.to_current, width, height), strict=True)
        edges = max(x[0], x[3]), max(y[:2]), min(x[1:3]), min(y[2:])
        limits = (width, height) * 2
        return [round(min(max(edge, 0), end)) for edge, end in zip(edges, limits, strict=True)]

    def has_same_pixels(self, other: "ImagePyramid") -> bool:
        octaves = len(self.levels) // 2, 0  # a small level first, which nearly always differs
        return not any(cv2.norm(self.levels[n], other.levels[n], cv2.NORM_INF) for n in octaves)

    def update_levels(self) -> None:
        """Recomputes the downsampled levels from `levels[0]`."""
        self.serial = next(_SERIALS)
        for larger, smaller in itertools.pairwise(self.levels):
            downsample_by_two(larger, smaller)


@dataclass(frozen=True, eq=False)
class AlignedFrames:
    frames: tuple[ImagePyramid, ...]
    """One per frame offset. The current frame replaces a reference that cannot be aligned."""
    previous_stamp: float | None
    homography: np.ndarray | None
    """From the frame at `previous_stamp` to the current frame."""
    health: Health
    visibility: np.ndarray | None
    alignment: np.ndarray | None
    """The homography by which the history was aligned; None if it was discarded."""
    keyframe: ImagePyramid
    """A frame of 0.6 to 0.9 s ago if keyframes are kept, or else the oldest available frame."""


class FrameBuffer:
    """Keeps frames of one size while `frame_offsets_s` needs them, and reuses their memory."""

    def __init__(
        self,
        width: int,
        height: int,
        frame_offsets_s: Sequence[float] = DEFAULT_FRAME_OFFSETS_S,
        keeps_keyframes: bool = False,
    ) -> None:
        self.size = width, height
        self._min_ages = [_MIN_AGE_FRACTION * offset for offset in frame_offsets_s]
        span = max(max(frame_offsets_s) / REFERENCE_OFFSET_S, 1)
        self._capacity = round(MAX_HISTORY_FRAMES * span)
        self._history: list[ImagePyramid] = []  # oldest first
        self._keyframes: list[ImagePyramid] = []  # older than the history, oldest first
        self._keeps_keyframes = keeps_keyframes
        self._buffer_pool: list[ImagePyramid] = []
        self._corners: np.ndarray | None = None
        self._corner_stamp = 0.0
        self.clear()

    def clear(self) -> None:
        self._discard_history()
        self._to_luma, self._visibility = LumaConverter(), VisibilityEstimator(*self.size)

    def add_frame(
        self,
        image: np.ndarray,
        stamp: float,
        foreground_boxes: np.ndarray,
        on_converted: Callable[[ImagePyramid], None] = lambda _: None,
    ) -> AlignedFrames:
        """Makes `image` the current frame, and aligns the history to it.

        The previous frame's (N, 4) `foreground_boxes` are excluded from motion estimation.
        `on_converted` receives the frame before that, so that a GPU upload overlaps with it.
        """
        current = self._convert_frame(image, stamp)
        on_converted(current)
        previous = self._history[-1] if self._history else None
        health = classify_exposure(image, current.levels[0])
        if health == Health.OK and previous and current.has_same_pixels(previous):
            health = Health.FROZEN
        previous_stamp, motion = None, MotionEstimate(None, None)
        if previous and 0 <= stamp - previous.stamp <= SEQUENCE_TIMEOUT_S:
            previous_stamp = previous.stamp
            motion = self._estimate_motion(previous, current, foreground_boxes)
        health, visibility = self._visibility.update(
            image, stamp, current.levels, self._to_luma.gain, motion.alignment, health
        )
        history = self._history
        if motion.alignment is None:
            self._discard_history()
        else:
            oldest_index = self._find_reference_index(stamp, max(self._min_ages))
            self._evict_frames(max(oldest_index, len(history) - self._capacity), stamp)
            for frame in *self._keyframes, *history:
                frame.to_current = motion.alignment @ frame.to_current
        frames = tuple(
            history[self._find_reference_index(stamp, age)] if age and history else current
            for age in self._min_ages
        )
        history.append(current)
        return AlignedFrames(
            frames,
            previous_stamp,
            motion.homography,
            health,
            visibility,
            motion.alignment,
            (self._keyframes or history)[0],
        )

    def _convert_frame(self, image: np.ndarray, stamp: float) -> ImagePyramid:
        frame = self._buffer_pool.pop() if self._buffer_pool else ImagePyramid(*self.size)
        frame.stamp, frame.to_current = stamp, np.eye(3)
        self._to_luma(image, frame.levels[0])
        frame.update_levels()
        has_colour = image.dtype == np.uint8 and image.shape[2:] > (1,)
        frame.colour = image[..., :3] if has_colour else None
        if self._history:
            self._history[-1].colour = None
        return frame

    def _estimate_motion(
        self, previous: ImagePyramid, current: ImagePyramid, excluded_boxes: np.ndarray
    ) -> MotionEstimate:
        octave = next(
            n for n, level in enumerate(current.levels) if level.size <= MAX_WORKING_PIXELS
        )
        if self._corners is None or current.stamp - self._corner_stamp > _CORNER_LIFETIME_S:
            self._corners, self._corner_stamp = None, previous.stamp
        images = previous.levels[octave], current.levels[octave]
        motion = estimate_motion(*images, 2**octave, excluded_boxes, self._corners)
        self._corners = motion.corners
        return motion

    def _find_reference_index(self, stamp: float, min_age: float) -> int:
        """The index of the newest frame of at least `min_age` seconds, or else of the oldest."""
        return max(sum(stamp - frame.stamp >= min_age for frame in self._history) - 1, 0)

    def _evict_frames(self, count: int, stamp: float) -> None:
        keyframes = self._keyframes
        for frame in self._history[:count]:
            is_due = not keyframes or frame.stamp - keyframes[-1].stamp >= _KEYFRAME_INTERVAL_S
            (keyframes if self._keeps_keyframes and is_due else self._buffer_pool).append(frame)
        del self._history[:count]
        while len(keyframes) > 1 and stamp - keyframes[1].stamp >= _KEYFRAME_AGE_S:
            self._buffer_pool.append(keyframes.pop(0))

    def _discard_history(self) -> None:
        self._buffer_pool += self._keyframes + self._history
        self._keyframes.clear()
        self._history.clear()
        self._corners = None
