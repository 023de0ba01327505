"""The public track types."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import repeat
from typing import NamedTuple

import numpy as np

from stdnet_ros.core.types import SCORED_CLASSES, Detections

TUBELET_LENGTH = 16
"""The maximum number of detections that a track stores."""

_CLASS_TIME_CONSTANT_S = 2.0  # a nearer view of an object outweighs the earlier ones


class State(IntEnum):
    TENTATIVE = 0
    CONFIRMED = 1
    COASTING = 2  # confirmed, but not detected in this frame


class Threat(IntEnum):
    UNKNOWN = 0  # missing evidence gives this level, never CLEAR
    CLEAR = 1
    POSSIBLE = 2  # a steady bearing
    COLLISION = 3  # a steady bearing and a growing size


class Sighting(NamedTuple):
    """A detection that belongs to a track."""

    stamp: float
    box: tuple[float, ...]
    score: float
    class_id: str


class Bearing(NamedTuple):
    """A track's direction in the camera's optical frame, and its angular size, in radians."""

    ray: list[float]
    azimuth: float  # positive to the left
    elevation: float
    azimuth_sigma: float
    elevation_sigma: float
    width: float
    height: float
    size_sigma: float


class LineOfSightRate(NamedTuple):
    """The bearing's angular velocity without own rotation, in rad/s in the optical frame."""

    vector: list[float]
    sigma: float  # about each axis perpendicular to the bearing


class Looming(NamedTuple):
    inverse_time_to_contact: float  # 1/s; positive for a growing object
    sigma: float


def get_sightings(detections: Detections) -> list[Sighting]:
    boxes, scores = map(tuple, detections.boxes.tolist()), detections.scores.tolist()
    class_ids = detections.class_ids or repeat("")
    return list(map(Sighting, repeat(detections.stamp), boxes, scores, class_ids))


def extend_tubelet(tubelet: tuple[Sighting, ...], sighting: Sighting) -> tuple[Sighting, ...]:
    return (*tubelet[1 - TUBELET_LENGTH :], sighting)


def compute_class_decay(interval: float) -> float:
    """Returns the factor on a track's `class_evidence` after `interval` seconds."""
    return math.exp(-interval / _CLASS_TIME_CONSTANT_S)


@dataclass(eq=False, slots=True)
class Track:
    """A track in one frame. An estimate that is not available is None."""

    id: int
    """Counted from 1. A tracker never reuses an id."""
    state: State
    box: np.ndarray
    """x1 y1 x2 y2: the detection in this frame, or else the prediction."""
    score: float
    """The mean score of the latest `window` detections."""
    age: float
    """Seconds since the first detection."""
    time_since_seen: float
    tubelet: tuple[Sighting, ...]
    """The latest detections, oldest first, each in the pixels of its own frame."""
    prediction_sigma: float = 0.0
    """The standard deviation in pixels of a predicted `box`."""
    camera_fixed: bool | None = None
    """Whether the track is stationary in the image while the camera turns."""
    class_evidence: Sequence[float] = (0.0,) * len(SCORED_CLASSES)
    """The exponentially weighted sum of its detections' class scores."""
    bearing: Bearing | None = None
    line_of_sight_rate: LineOfSightRate | None = None
    looming: Looming | None = None
    threat: Threat = Threat.UNKNOWN

    @property
    def class_id(self) -> str:
        return self.tubelet[-1].class_id

    @property
    def class_scores(self) -> dict[str, float]:
        """Probabilities of airplane, helicopter, drone, bird and ground; equal without evidence."""
        total, prior = sum(self.class_evidence), 1 / len(SCORED_CLASSES)
        scores = (value / total if total else prior for value in self.class_evidence)
        return dict(zip(SCORED_CLASSES, scores, strict=True))

    @property
    def confirmed(self) -> bool:
        return self.state != State.TENTATIVE
