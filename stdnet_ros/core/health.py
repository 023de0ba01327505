"""Checks of whether an image is usable."""

from enum import IntEnum

import numpy as np

_BLACK_LEVEL = 20  # limited-range video has black at 16 and white at 235
_WHITE_LEVEL, _VIDEO_WHITE_LEVEL = 250, 235


class Health(IntEnum):
    UNKNOWN = 0
    OK = 1
    DARK = 2  # too little signal: also a noisy, blurred or obscured image
    SATURATED = 3
    FROZEN = 4  # repeats an earlier frame, which a live sensor never does


def classify_exposure(image: np.ndarray, luma: np.ndarray) -> Health:
    """Returns DARK, SATURATED or OK. A 16-bit `image` is used raw, as its `luma` is stretched."""
    step = max(min(luma.shape) // 40, 1)
    if image.dtype == np.uint8:
        sample = luma[::step, ::step].ravel()
        white = (sample >= _WHITE_LEVEL) | (sample == _VIDEO_WHITE_LEVEL)
    else:
        sample = image[::step, ::step].ravel()
        white = sample >= _WHITE_LEVEL * 257
    if np.count_nonzero(sample <= _BLACK_LEVEL) >= 0.99 * sample.size:
        return Health.DARK
    return Health.SATURATED if np.count_nonzero(white) >= 0.95 * sample.size else Health.OK
