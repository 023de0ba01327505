"""Image validation, and conversion to the 8-bit luma that the networks take."""

import re

import cv2
import numpy as np

from stdnet_ros.errors import StdnetError

MAX_SIDE = 8192
"""The maximum width and height of a frame, in pixels."""

_MAX_NOISE_SIGMA = 1.6  # gray levels, after stretching
_TO_GRAY = {3: cv2.COLOR_BGR2GRAY, 4: cv2.COLOR_BGRA2GRAY}


def check_size(width: int, height: int) -> None:
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise StdnetError(f"a frame must be 1 to {MAX_SIDE} px a side, not {width}x{height}")


def parse_size(text: str) -> tuple[int, int]:
    """Parses `text` such as "1280x720" into a width and a height."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*[x\u00d7,*]\s*(\d{1,9})\s*", text.lower())
    if not match:
        raise StdnetError(f"a size is WIDTHxHEIGHT, such as 1280x720, not {text!r}")
    check_size(width := int(match[1]), height := int(match[2]))
    return width, height


def parse_sizes(text: str) -> list[tuple[int, int]]:
    """Parses a list of sizes, such as "1280x720, 640x512"."""
    compact = re.sub(r"\s*[x\u00d7*]\s*", "x", text.lower()).strip()
    return [parse_size(size) for size in re.split(r"[\s,;]+", compact)]


def check_image(image: np.ndarray) -> None:
    """Raises StdnetError unless `image` is a gray, BGR or BGRA array of 8 or 16 bits."""
    if not isinstance(image, np.ndarray):
        raise StdnetError(f"an image must be a NumPy array, not {type(image).__name__}")
    if image.dtype not in (np.uint8, np.uint16):
        raise StdnetError(f"an image must be uint8 or uint16, not {image.dtype}")
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise StdnetError(f"an image must be gray, BGR or BGRA, not of shape {image.shape}")
    check_size(image.shape[1], image.shape[0])


class LumaConverter:
    """Converts the frames of one sequence. The contrast stretch of 16-bit frames is smoothed."""

    def __init__(self) -> None:
        self._window: np.ndarray | None = None
        self.gain = 1.0
        """The gray levels per count in the last frame."""

    def __call__(self, image: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Returns the luma of a valid `image`, and writes it to `out` if that is given."""
        if out is None:
            out = np.empty(image.shape[:2], np.uint8)
        is_16_bit = image.dtype == np.uint16
        if image.ndim == 3 and image.shape[2] > 1:
            image = cv2.cvtColor(image, _TO_GRAY[image.shape[2]], dst=None if is_16_bit else out)
        image = image.reshape(out.shape)
        self.gain = 1.0
        if is_16_bit:
            low, high = self._update_window(image)
            gain = self.gain = 255 / (high - low)
            cv2.addWeighted(image, gain, image, 0, -low * gain, dst=out, dtype=cv2.CV_8U)
        elif not np.may_share_memory(image, out):
            out[:] = image
        return out

    def _update_window(self, counts: np.ndarray) -> np.ndarray:
        """Returns the 16-bit values that map to black and white."""
        # Percentiles ignore hot pixels and the sun. The headroom retains tiny targets, which lie
        # outside the percentiles, and limits the amplification of noise in a uniform sky.
        low, high = np.percentile(counts[::4, ::4], [1, 99])
        min_range = 256 * min(max(_estimate_noise(counts) / _MAX_NOISE_SIGMA, 1), 256)
        headroom = max(0.2 * (high - low), (min_range - (high - low)) / 2)
        window = np.array([low - headroom, high + headroom])
        if self._window is not None and np.abs(window - self._window).max() < headroom:
            window = 0.9 * self._window + 0.1 * window
        self._window = window
        return window


def _estimate_noise(counts: np.ndarray) -> float:
    """Returns the noise's standard deviation, from pixel differences in the smoothest regions.

    The pixels are 5 apart, because demosaicing correlates the noise of closer ones.
    """
    if counts.shape[1] < 6:
        return 0.0
    differences = cv2.absdiff(counts[::5, :-5:5], counts[::5, 5::5]).astype(np.float32)
    block_means = cv2.resize(differences, (8, 8), interpolation=cv2.INTER_AREA)
    return float(np.percentile(block_means, 25)) / 1.1


def to_bgr(image: np.ndarray) -> np.ndarray:
    """Converts a gray or BGR `image` of 8 or 16 bits to 8-bit BGR, for display."""
    image = image if image.dtype == np.uint8 else LumaConverter()(image)
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)


def downsample_by_two(image: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Averages 2x2 blocks. An odd last row or column is dropped, so the scale is exactly 1/2."""
    height, width = image.shape[0] // 2, image.shape[1] // 2
    even = image[: 2 * height, : 2 * width]
    return cv2.resize(even, (width, height), dst=out, interpolation=cv2.INTER_AREA)
