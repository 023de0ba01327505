"""Annotations as a file states them, and the ground truth that they give for an image."""

import math
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from stdnet_ros.errors import StdnetError

DEFAULT_CLASS = "object"
_IGNORED_CLASS_PATTERN = "ignored?|ignoreregion|ignoredregions?|dontcare"


class LabelSchema(NamedTuple):
    """What a reader needs besides the label file, such as the entries of a data.yaml."""

    class_names: Mapping[int, str] = MappingProxyType({})  # by index from 0
    keypoint_value_count: int | None = None  # in each YOLO row, if known
    input_name: str = ""  # of the labelled video or first image, for a file of many sequences


def normalize_class_name(class_name: str) -> str:
    """Unifies the encodings of accents and spaces, which would otherwise split a class."""
    return sys.intern(" ".join(unicodedata.normalize("NFC", class_name).split()))


def is_ignored_class(class_name: str) -> bool:
    return bool(re.fullmatch(_IGNORED_CLASS_PATTERN, re.sub(r"[\W\d_]", "", class_name.lower())))


class Annotation(NamedTuple):
    location: str  # the file and row, for error messages
    box: Sequence[float]  # x1, y1, x2, y2
    class_name: str = ""
    ignored: bool = False
    track_id: int = -1
    score: float | None = None  # set for detections and for a model's pre-labels
    range_m: float = math.nan  # the distance to the object


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The objects in one frame. Boxes are (N, 4) corners in pixels."""

    boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    class_names: tuple[str, ...] = ()
    track_ids: tuple[int, ...] = ()  # -1 for a label without an id
    ignored_boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    ranges_m: tuple[float, ...] = ()  # NaN for an unknown one; empty if all are unknown

    def select(self, keep: np.ndarray, ignore: np.ndarray | None = None) -> "GroundTruth":
        """Keeps the objects in the mask `keep`. Those in `ignore` become ignored regions."""
        ignored = self.boxes[:0] if ignore is None else self.boxes[ignore]
        names, ids = tuple(compress(self.class_names, keep)), tuple(compress(self.track_ids, keep))
        boxes = self.boxes[np.flatnonzero(keep)]
        ranges_m = tuple(compress(self.ranges_m, keep))
        return GroundTruth(boxes, names, ids, np.vstack([self.ignored_boxes, ignored]), ranges_m)


class BoxValidator:
    """Counts the invalid boxes of a label set. Too many suggest a wrong convention or image."""

    _MAX_FRACTIONS = MappingProxyType({"empty": 0.99, "inverted": 0.25, "outside": 0.01})

    def __init__(self, box_count: int) -> None:
        self._box_count, self._counts = box_count, Counter[str]()
        self._first_causes: dict[str, str] = {}

    @classmethod
    def from_frames(cls, frames: Iterable["FrameAnnotations"]) -> "BoxValidator":
        return cls(sum(len(frame.annotations) for frame in frames))

    @property
    def warnings(self) -> list[str]:
        count, cause = self._counts.total(), next(iter(self._first_causes.values()), "")
        return [f"{count} of {self._box_count} boxes were skipped, first {cause}"] if count else []

    def skip_box(self, location: str, box: Sequence[float], size: tuple[int, int]) -> None:
        """Takes a `box` with no area inside the image. Raises `StdnetError` beyond the limit."""
        x1, y1, x2, y2 = box
        fault = "inverted" if x2 < x1 or y2 < y1 else "empty"
        cause = f"a box cannot be {x2 - x1:g} px wide and {y2 - y1:g} px high"
        if x1 < x2 and y1 < y2:
            fault = "outside"
            cause = f"the box at ({x1:g}, {y1:g}) lies outside the {size[0]}x{size[1]} image"
        cause = self._first_causes.setdefault(fault, f"{location}: {cause}")
        self._counts[fault] += 1
        if self._counts[fault] > (fraction := self._MAX_FRACTIONS[fault]) * self._box_count:
            raise StdnetError(f"{cause}; over {fraction:.0%} of the boxes are {fault}")


@dataclass(frozen=True, eq=False)
class FrameAnnotations:
    """The annotations of one frame, which is identified by `image_name` or by `number`."""

    location: str
    annotations: list[Annotation] = field(default_factory=list)
    image_name: str = ""
    number: int = 0  # from 1
    size: tuple[int, int] | None = None  # width and height, if the file states them
    normalized: bool = False  # whether coordinates are fractions of the image size
    sequence_id: str = ""

    def check_size(self, size: tuple[int, int]) -> None:
        if self.size and self.size != size:
            sizes = "labelled as {}x{}, but the image is {}x{}".format(*self.size, *size)
            raise StdnetError(f"{self.location}: {sizes}")

    def to_ground_truth(self, size: tuple[int, int], validator: BoxValidator) -> GroundTruth:
        """Clips the boxes to an image of `size`, and passes those left empty to `validator`."""
        self.check_size(size)
        labels, limits = self.annotations, np.array([*size, *size])
        unclipped = np.array([label.box for label in labels], float).reshape(-1, 4)
        unclipped = unclipped * limits if self.normalized else unclipped
        boxes = unclipped.clip(0, limits)
        is_valid = (boxes[:, 2:] > boxes[:, :2]).all(1)
        for index in np.flatnonzero(~is_valid):
            validator.skip_box(labels[index].location, unclipped[index], size)
        names = tuple(normalize_class_name(label.class_name) for label in labels)
        flags = [label.ignored or is_ignored_class(label.class_name) for label in labels]
        ids, ranges_m = tuple(row.track_id for row in labels), tuple(row.range_m for row in labels)
        ranges_m = () if all(map(math.isnan, ranges_m)) else ranges_m
        ground_truth = GroundTruth(boxes, names, ids, ranges_m=ranges_m)
        return ground_truth.select(
            is_valid & np.logical_not(flags), is_valid & np.array(flags, bool)
        )


class AnnotationSet(NamedTuple):
    """The contents of a label file, or of a directory with one label file per image."""

    frames: list[FrameAnnotations]
    classes: Sequence[str] = ()  # in the order that the file states
    frame_count: int = 0  # that the input must have, if the file states it
    exhaustive: bool = False  # whether an unlisted frame is empty; otherwise it is unlabelled
    frame_range: range | None = None  # the frame numbers to which `exhaustive` is limited
    warnings: Sequence[str] = ()
    has_ranges: bool = False  # whether the format gives the range of each planned aircraft
