"""The data that the detector and the sensors pass to the tracker."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stdnet_ros.core.health import Health
from stdnet_ros.errors import StdnetError
from stdnet_ros.settings import Settings, setting

MAX_DETECTIONS = 1024  # per frame
FLYING_CLASSES = "airplane", "helicopter", "drone", "bird"
SCORED_CLASSES = *FLYING_CLASSES, "ground"


def check_detection_count(count: int) -> None:
    if count > MAX_DETECTIONS:
        raise StdnetError(f"a frame may have {MAX_DETECTIONS} detections, not {count}")


def check_stamp(stamp: float) -> float:
    if not isinstance(stamp, numbers.Real) or not math.isfinite(stamp):
        raise StdnetError(f"a stamp must be a finite number of seconds, not {stamp!r}")
    return float(stamp)


class AttitudeSample(NamedTuple):
    stamp: float
    quaternion: tuple[float, ...]  # x, y, z, w
    log_time_ns: int  # when it was recorded


@dataclass(frozen=True)
class ScoreThresholds(Settings):
    """The tracker's settings that depend on a model's score calibration."""

    start_score: float = setting(
        0.5, "The minimum detection score that starts a track.", bounds=(0, 1)
    )
    confirm_score: float = setting(
        0.67,
        "The minimum track score that confirms a track. A lower value finds fainter aircraft and "
        "more false tracks.",
        bounds=(0, 1),
    )
    still_odds: float = setting(
        5.0,
        "The factor on the odds of confirm_score for an object that is static in a textured scene; "
        "1 disables this test (distance link).",
        bounds=(1, 1000),
    )


@dataclass(frozen=True, eq=False)
class FrameInfo:
    """The detector's metadata for one frame."""

    width: int = 0
    """Pixels. `width` and `height` are 0 if unknown."""
    height: int = 0
    homography: np.ndarray | None = None
    """Maps the pixels of the frame at `previous_stamp` to this frame; None without a good fit."""
    previous_stamp: float | None = None
    regions_left_out: int = 0
    """Candidate regions that were not examined. Above 0, an aircraft may have been missed."""
    degraded: str = ""
    """The reason why the detector is not running as configured, or an empty string."""
    health: Health = Health.UNKNOWN
    thresholds: ScoreThresholds | None = None
    """From the model card. They apply where the tracker's settings give no value."""
    visibility: np.ndarray | None = None
    """(12, 16): the `Visibility` of each tile of the image; None if it was not assessed."""


@dataclass(frozen=True, eq=False)
class Detections:
    """The N objects detected in one frame, in order of decreasing score."""

    boxes: np.ndarray
    """(N, 4): x1 y1 x2 y2."""
    scores: np.ndarray
    """(N,): 0 to 1."""
    stamp: float
    """Seconds."""
    info: FrameInfo = FrameInfo()
    class_ids: Sequence[str] = ()
    """N class names, or an empty sequence if there are no classes."""
    class_scores: np.ndarray | None = None
    """(N, 5): probabilities of `SCORED_CLASSES`, all 0 for an object that was not classified."""

    def __len__(self) -> int:
        return len(self.scores)
