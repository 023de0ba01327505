"""Draws boxes on a frame, with magnified insets for objects that are too small to see."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from stdnet_ros.core.boxes import get_centres, get_sizes
from stdnet_ros.core.image import to_bgr
from stdnet_ros.core.types import Detections

_COLOURS = [(60, 230, 255), (90, 255, 90), (255, 130, 255), (60, 150, 255), (255, 240, 90)]
_MAX_INSETS = 6


class BoxOverlay(NamedTuple):
    id: int  # the track id, or -1 for a detection
    box: np.ndarray
    score: float
    trail: Sequence[Sequence[float]] = ()  # the boxes of its tubelet
    class_name: str = ""

    @property
    def colour(self) -> tuple[int, int, int]:
        return _COLOURS[max(self.id, 0) % len(_COLOURS)]


def get_detection_overlays(detections: Detections) -> list[BoxOverlay]:
    names = detections.class_ids or [""] * len(detections)
    rows = zip(detections.boxes, detections.scores, names, strict=True)
    return [BoxOverlay(-1, box, score, class_name=name) for box, score, name in rows]


def draw_overlays(image: np.ndarray, overlays: Sequence[BoxOverlay]) -> np.ndarray:
    """Returns a BGR copy with the boxes drawn, above a strip that magnifies the top-scoring."""
    image = to_bgr(image)
    height, width = image.shape[:2]
    side = min(max(width // 8, 80), width)
    canvas = cv2.copyMakeBorder(image, 0, side, 0, 0, cv2.BORDER_CONSTANT, value=(24, 24, 24))
    for overlay in overlays:
        x1, y1, x2, y2 = (overlay.box + np.array([-4, -4, 4, 4])).round().astype(int).tolist()
        for x, y in get_centres(np.reshape(overlay.trail, (-1, 4))).astype(int).tolist():
            if not (x1 <= x <= x2 and y1 <= y <= y2):  # the trail must not cover the object
                cv2.circle(canvas[:height], (x, y), 1, overlay.colour, cv2.FILLED)
        cv2.rectangle(canvas[:height], (x1, y1), (x2, y2), overlay.colour)
        _draw_caption(canvas[:height], overlay, x1, y1 - 4)
    best = sorted(overlays, key=lambda overlay: -overlay.score)[: min(_MAX_INSETS, width // side)]
    for index, overlay in enumerate(sorted(best, key=lambda overlay: overlay.id)):
        crop_size = round(max(24, 1.6 * get_sizes(overlay.box).max()))
        x, y = (get_centres(overlay.box) - 0.5).clip(0, (width - 1, height - 1)).tolist()
        inset = canvas[height:, index * side : (index + 1) * side]
        crop = cv2.getRectSubPix(image, (crop_size, crop_size), (x, y))
        inset[:] = cv2.resize(crop, (side, side), interpolation=cv2.INTER_NEAREST)
        cv2.rectangle(inset, (0, 0), (side - 1, side - 1), overlay.colour, 2)
        _draw_caption(inset, overlay, 5, 16)
    return canvas


def _draw_caption(canvas: np.ndarray, overlay: BoxOverlay, x: int, y: int) -> None:
    text = f"{overlay.score:.2f}" if overlay.id < 0 else f"#{overlay.id} {overlay.score:.2f}"
    for origin, colour in ((x + 1, y + 1), (0, 0, 0)), ((x, y), overlay.colour):
        cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)
