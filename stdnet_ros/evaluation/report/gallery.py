"""Selects the magnified crops that the report shows, while frames are streamed."""

import base64
from collections.abc import Hashable
from typing import Any

import cv2
import numpy as np

from stdnet_ros.core.boxes import get_centres, get_sizes
from stdnet_ros.core.image import to_bgr
from stdnet_ros.io.sources import Frame

GALLERY_SIZE = 12
_MAX_CROP_PX = 64


class Gallery(dict[Hashable, dict[str, Any]]):
    """Keeps the highest-ranked entries, one per key so that a single object cannot fill it."""

    def add(self, key: Hashable, rank: float, frame: Frame, box: np.ndarray, **info: Any) -> None:
        if frame.image is None or not np.isfinite(box).all():
            return
        evicted = key
        if key not in self and len(self) == GALLERY_SIZE:
            evicted = min(self, key=lambda other: self[other]["rank"])
        if evicted not in self or rank > self[evicted]["rank"]:
            self.pop(evicted, None)
            entry = {"rank": float(rank), "frame": frame.number, "time": frame.time}
            self[key] = entry | info | _encode_crop(frame.display_image, box)


def _encode_crop(image: np.ndarray, box: np.ndarray) -> dict[str, Any]:
    """Returns a square PNG around `box`, and the box in fractions of the PNG's side."""
    side = int(np.clip(2 * get_sizes(box).max(), 32, 2 * max(image.shape)))
    centre = get_centres(box).clip(0, image.shape[1::-1])
    left, top = (centre - side / 2).round().astype(int).tolist()
    crop = to_bgr(image[max(top, 0) : top + side, max(left, 0) : left + side])
    y, x = max(-top, 0), max(-left, 0)
    padding = y, side - y - crop.shape[0], x, side - x - crop.shape[1]
    crop = cv2.copyMakeBorder(crop, *padding, cv2.BORDER_CONSTANT)
    crop = cv2.resize(crop, (min(side, _MAX_CROP_PX),) * 2, interpolation=cv2.INTER_AREA)
    return {
        "png": base64.b64encode(cv2.imencode(".png", crop)[1].tobytes()).decode(),
        "box": ((box - (left, top) * 2) / side).round(4).tolist(),
        "size": get_sizes(box).round().astype(int).tolist(),
    }
