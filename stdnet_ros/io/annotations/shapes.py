"""The enclosing boxes of label shapes, and the attributes that formats share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

_IGNORE_ATTRIBUTES = {"ignore", "ignored", "difficult", "iscrowd", "is_crowd"}


def enclose_points(coordinates: Sequence[float]) -> tuple[float, ...]:
    """Returns the box around x1, y1, x2, y2, x3..."""
    if len(coordinates) < 4 or len(coordinates) % 2:
        raise ValueError("a shape needs at least two points, each with x and y")
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def enclose_rotated(box: Sequence[float], degrees: float, is_ellipse: bool = False) -> list[float]:
    """Returns the box around `box`, or its inscribed ellipse, after a rotation about its centre."""
    x1, y1, x2, y2 = box
    if not degrees or x2 <= x1 or y2 <= y1:
        return list(box)
    cosine, sine = (abs(function(math.radians(degrees))) for function in (math.cos, math.sin))
    combine = math.hypot if is_ellipse else lambda first, second: first + second
    width = combine((x2 - x1) * cosine, (y2 - y1) * sine)
    height = combine((x2 - x1) * sine, (y2 - y1) * cosine)
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def is_true(value: Any) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def has_ignore_attribute(attributes: Mapping[str, Any]) -> bool:
    return any(is_true(attributes[key]) for key in attributes if key.lower() in _IGNORE_ATTRIBUTES)
