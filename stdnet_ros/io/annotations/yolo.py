"""Reads YOLO text: one file per image, with rows of class, centre and size in [0, 1]."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations.shapes import enclose_points
from stdnet_ros.io.annotations.types import Annotation, AnnotationSet, FrameAnnotations, LabelSchema
from stdnet_ros.io.parsing import is_header, locate_errors, parse_floats, read_bytes, read_rows

_TOLERANCE = 0.05  # labelling tools let a box extend slightly beyond the image
_TASKS_WITHOUT_KEYPOINTS = "detect", "segment", "obb"


def read_data_yaml(path: Path) -> tuple[dict[str, Any], LabelSchema]:
    """Returns the entries of a data.yaml, with lower-case keys, and the schema that they state."""
    data = read_bytes(path)
    with locate_errors(path, yaml.YAMLError):
        values = yaml.load(data, yaml.BaseLoader)  # keeps the class name "no" a string
        if not isinstance(values, dict):
            raise TypeError("expected a YAML mapping with the key names")
        values = {key.lower(): value for key, value in values.items()}
        if isinstance(names := values["names"], str):
            raise TypeError("names must be a list, or a mapping from class indices")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        class_names = dict(sorted((int(index), str(name).strip()) for index, name in pairs))
        value_count = 0 if values.get("task") in _TASKS_WITHOUT_KEYPOINTS else None
        if shape := values.get("kpt_shape"):
            if not isinstance(shape, list) or len(shape) != 2:
                raise TypeError("kpt_shape must be [key points, values per key point]")
            value_count = math.prod(map(int, shape))
        return values, LabelSchema(class_names, value_count)


def read_yolo(path: Path, schema: LabelSchema) -> AnnotationSet:
    """Without class names, a class is named by its index."""
    labels, ambiguous_count = list[Annotation](), 0
    for location, fields in read_rows(path):
        if not labels and is_header(fields):
            continue
        try:
            index, *values = parse_floats(fields, len(fields))
            is_valid = index >= 0 and not index % 1 and len(values) >= 4
        except ValueError:
            is_valid = False
        if not is_valid:
            row = " ".join(fields)[:60]
            raise StdnetError(f"{location}: expected class x y width height, not {row!r}")
        keypoint_count = schema.keypoint_value_count
        if keypoint_count is None:
            keypoint_count = _count_flagged_keypoint_values(values)
            is_tracked_box = len(values) == 6 and fields[-1].isdecimal() and values[-1]
            if not keypoint_count and not is_tracked_box:
                ambiguous_count += _resembles_keypoints(values)
        with locate_errors(location):
            box, score, track_id = _parse_row(values, keypoint_count, fields[-1].isdecimal())
        class_name = get_class_name(location, int(index), schema.class_names)
        labels.append(Annotation(location, box, class_name, track_id=track_id, score=score))
    if labels and ambiguous_count == len(labels):
        raise StdnetError(
            f"{path}: the rows may be polygons, or boxes with key points; add `task: segment` or "
            "`kpt_shape` to data.yaml"
        )
    return AnnotationSet([FrameAnnotations(str(path), labels, path.name, normalized=True)])


def _parse_row(
    values: list[float], keypoint_count: int, ends_with_integer: bool
) -> tuple[Sequence[float], float | None, int]:
    """Reads a box, a box with key points or a polygon; then an optional score and track id."""
    if keypoint_count and len(values) > 4:
        if not 0 <= len(values) - 4 - keypoint_count <= 2:
            raise ValueError(f"kpt_shape needs {keypoint_count} values after the box")
        values = values[:4] + values[4 + keypoint_count :]
    # A polygon's last y can be 0 or 1, which would also be an id after a score.
    has_id = ends_with_integer and (len(values) % 2 or values[-1] > (len(values) > 6))
    track_id = int(values.pop()) if has_id and len(values) > 4 else -1
    score = values.pop() if len(values) % 2 else None
    if not -_TOLERANCE <= min(values) <= max(values) <= 1 + _TOLERANCE:
        raise ValueError("YOLO coordinates must be normalized, from 0 to 1")
    if score is not None and not 0 <= score <= 1:
        raise ValueError(
            f"the extra column {score:g} is neither a score nor a track id; export a rotated box "
            "as its four corners"
        )
    if len(values) > 4:
        return enclose_points(values), score, track_id
    x, y, width, height = values
    return (x - width / 2, y - height / 2, x + width / 2, y + height / 2), score, track_id


def _count_flagged_keypoint_values(values: list[float]) -> int:
    """Returns the number of values after the box if they are x, y and a visibility flag; or 0."""
    flags = values[6::3]
    is_flagged = flags and len(values) % 3 == 1 and set(flags) <= {0, 1, 2}
    return len(values) - 4 if is_flagged and (len(flags) > 1 or flags == [2]) else 0


def _resembles_keypoints(values: list[float]) -> bool:
    """Whether, with the first four values as a box, it contains all points but the second."""
    x, y, width, height = values[:4]

    def is_inside(point_x: float, point_y: float) -> bool:
        return abs(point_x - x) <= 0.6 * width and abs(point_y - y) <= 0.6 * height

    for stride, extra_count in product((2, 3), range(3)):
        rest = values[4 : len(values) - extra_count]
        if rest and not len(rest) % stride and (not extra_count or len(rest) > 2 * stride):
            points = filter(any, zip(rest[::stride], rest[1::stride], strict=True))  # 0, 0 is unset
            if all(is_inside(*point) for point in points) and not is_inside(width, height):
                return True
    return False


def get_class_name(location: str, index: int, class_names: Mapping[int, str]) -> str:
    if class_names and index not in class_names:
        raise StdnetError(f"{location}: class {index} is not among the {len(class_names)} names")
    return class_names.get(index, str(index))
