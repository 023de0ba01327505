"""The records that pass from the frame cache, through the cropper, to the losses."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# Columns of an (N, 7) object array. INDEX is the frame in a clip, and the crop in a batch.
INDEX, BOX, QUALITY, CLASS = 0, slice(1, 5), 5, 6
UNKNOWN_CLASS = -1
LOOSE_BOX_SCALE = 0.5  # assumed object size, as a fraction of its loose label


class LabelQuality(IntEnum):
    """How far the loss can rely on a box."""

    TIGHT = 0  # a label that fits the object; such objects may be crowded
    APPROXIMATE = 1  # roughly the object's extent, as traced against a smooth background
    LOOSE = 2  # contains a smaller object
    IGNORED = 3  # neither object nor background
    SYNTHETIC = 4
    HIGH_PRIORITY = 5  # synthetic and must not be missed: a near aircraft or an airliner
    IN_CLUTTER = 6  # synthetic, where a moving object could also be a car; its score is capped


def make_objects(boxes: Any, quality: Any, class_ids: Any = UNKNOWN_CLASS) -> np.ndarray:
    """Returns an object array with INDEX 0. `quality` and `class_ids` are broadcast."""
    boxes = np.reshape(boxes, (-1, 4))
    objects = np.zeros((len(boxes), 7))
    objects[:, BOX], objects[:, QUALITY], objects[:, CLASS] = boxes, quality, class_ids
    return objects


def stack_objects(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenates object arrays, setting INDEX to each array's position."""
    objects = np.vstack(arrays)
    objects[:, INDEX] = np.repeat(np.arange(len(arrays)), [len(array) for array in arrays])
    return objects


@dataclass(frozen=True, eq=False)
class Clip:
    """A sequence at about 10 Hz, or a still as a sequence of one frame."""

    frames: np.ndarray | Path  # (T, H, W[, 3]) uint8; or its .npy file; or an image file
    size: tuple[int, int]
    homographies: list[np.ndarray | None]  # to each frame from the previous one
    objects: np.ndarray
    has_sky: bool = False  # whether smooth areas are sky
    is_clutter: bool = False  # whether it is procedural ground clutter
    first_frame: int = 0  # 1 if frame 0 is an unlabelled reference frame


class CropLocation(NamedTuple):
    clip_index: int
    frame_index: int
    x: float
    y: float
    scale: float  # crop pixels per source pixel
    min_object_size: float  # crop pixels; smaller objects belong to a finer pyramid level
    is_composited: bool


@dataclass(frozen=True, eq=False)
class Batch:
    images: np.ndarray  # (B, H, W, C) uint8: BGR, or current and reference luma
    objects: np.ndarray
    locations: list[CropLocation]
    to_source: np.ndarray  # (B, 3, 3) homographies from crop pixels to clip pixels
    has_sky: np.ndarray  # (B,) bool
    mined_count: int  # number of leading crops that are at mined locations
