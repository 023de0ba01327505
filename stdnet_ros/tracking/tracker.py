"""The tracker that the Python API, the commands and the node all run."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stdnet_ros.core.boxes import get_sizes
from stdnet_ros.core.camera import Camera
from stdnet_ros.core.types import (
    SCORED_CLASSES,
    Detections,
    FrameInfo,
    check_detection_count,
    check_stamp,
)
from stdnet_ros.errors import StdnetError
from stdnet_ros.tracking.attitude import TIME_JUMP_THRESHOLD_S, AttitudeBuffer
from stdnet_ros.tracking.attitude_check import AttitudeCheck
from stdnet_ros.tracking.bearing import EncounterEstimator
from stdnet_ros.tracking.ego_motion import estimate_motion
from stdnet_ros.tracking.settings import TrackerSettings
from stdnet_ros.tracking.status import Cause, Status, StatusMonitor
from stdnet_ros.tracking.track import Track
from stdnet_ros.tracking.track_management import TrackManager
from stdnet_ros.tracking.viterbi import ViterbiLinker

_DEFAULT_INTERVAL_S = 1 / 30
_MAX_INTERVAL_S = 1.0  # frames that are further apart are not linked
_ATTITUDE_START_TIMEOUT_S = 1.0  # the first samples may be newer than the first frames
_MAX_COORDINATE_PX = 1e6


class Tracker:
    """Links one camera's detections into tracks. The keywords are those of `TrackerSettings`."""

    def __init__(self, camera: Camera | None = None, **settings: Any) -> None:
        self.settings = TrackerSettings(**settings)
        self.camera = camera
        """The calibration, which bearings require. It can be set at any time."""
        self.calibration_error = ""
        """Why a calibration was rejected. The status reports it while `camera` is None."""
        self.attitude = AttitudeBuffer(self.settings)
        """The attitude samples, which line-of-sight rates and threat levels require."""
        self.clock: Callable[[], float] = time.monotonic
        """The clock of the status, in seconds. Replay substitutes the recording's clock."""
        self._ids, self._monitor = itertools.count(1), StatusMonitor()
        self._had_attitude = False
        self._unmatched_duration = 0.0  # of frames for which no attitude sample was near enough
        self.reset()

    def reset(self) -> None:
        """Deletes all tracks, to start a new sequence. Ids are not reused."""
        linker_type = TrackManager if self.settings.link == "distance" else ViterbiLinker
        self._linker: TrackManager | ViterbiLinker = linker_type(self.settings, self._ids)
        self._estimator = EncounterEstimator(self.settings)
        self._attitude_check = AttitudeCheck(math.radians(self.settings.attitude_sigma))
        self._stamp: float | None = None
        self._long_interval_count = 0
        self._size = 0, 0
        self._rotation: np.ndarray | None = None
        self._tracks: list[Track] = []

    def adjust(self, **changes: Any) -> None:
        """Changes dynamic settings, and keeps the tracks."""
        if static := [name for name in changes if not self.settings.get_specs()[name].dynamic]:
            raise StdnetError(f"{static[0]} can only be set on a new Tracker")
        self.settings = replace(self.settings, **changes)
        self._linker.settings = self._estimator.settings = self.settings

    def status(self) -> Status:
        """Returns whether the tracks can be trusted at the current time of `clock`."""
        return self._monitor.get_status(self.clock(), self.settings.blind_after)

    def update(self, detections: Detections) -> list[Track]:
        """Returns all tracks after this frame, including tentative ones. Call it for every frame.

        A frame up to 0.5 s older than the previous one is ignored. An older one, or one of another
        size, starts a new sequence. A repeated stamp counts as 1/30 s later, and gives no rates.
        """
        stamp, info = check_stamp(detections.stamp), detections.info
        detections = filter_valid_detections(detections)
        interval = _DEFAULT_INTERVAL_S if self._stamp is None else stamp - self._stamp
        size = (info.width, info.height) if info.width else self._size
        if interval < -TIME_JUMP_THRESHOLD_S or (size != self._size and self._size[0]):
            self.reset()
            interval = _DEFAULT_INTERVAL_S
        rotation = self.attitude.get_rotation(stamp)
        camera, faults = self._check_inputs(stamp, interval, size, rotation is not None)
        trusted_rotation = None if self._attitude_check.fault else rotation
        self._monitor.view.add_frame(self.clock(), info, camera, trusted_rotation)
        if interval < 0:
            self._report_frame(info, faults)
            return list(self._tracks)
        if interval == 0 or camera is None:
            self._estimator = EncounterEstimator(self.settings)
        if interval == 0:
            interval, rotation = _DEFAULT_INTERVAL_S, None

        # After a lost message, the homography starts from a frame that was not tracked.
        homography = info.homography if info.previous_stamp == self._stamp else None
        check, turn = self._attitude_check, None
        if camera:
            check.add_frame(stamp, camera, rotation, homography)
        if rotation is not None and self._rotation is not None and not check.fault:
            turn = self._rotation.T @ rotation
        motion = estimate_motion(homography, camera, turn, interval)
        self._tracks = self._linker.update(detections, interval, motion)
        if camera:
            turn_rate = motion.turn_rate or 0
            self._estimator.update(self._tracks, interval, camera, rotation, turn_rate, check)
        self._report_frame(info, faults)
        self._stamp, self._size, self._rotation = stamp, size, rotation
        return list(self._tracks)

    def _check_inputs(
        self, stamp: float, interval: float, size: tuple[int, int], has_attitude: bool
    ) -> tuple[Camera | None, dict[Cause, str]]:
        """Returns the camera if it is usable for an image of `size`, and the inputs' faults."""
        camera, faults = self.camera, {}
        is_long = interval > _MAX_INTERVAL_S + 1e-6
        self._long_interval_count = self._long_interval_count + 1 if is_long else 0
        if interval <= 0:
            faults[Cause.BAD_STAMPS] = f"a stamp is {'out of order' if interval else 'repeated'}"
        elif self._long_interval_count > 1:
            faults[Cause.BAD_STAMPS] = (
                f"stamps are {interval:.3g} s apart, but frames more than {_MAX_INTERVAL_S:g} s "
                "apart cannot be linked; stamps must be in seconds"
            )
        error = camera.calibration_error if camera else self.calibration_error
        if camera and size not in ((0, 0), (camera.width, camera.height)):
            error = (
                f"the calibration is for {camera.width}x{camera.height}, "
                f"but the image is {size[0]}x{size[1]}"
            )
        if error:
            camera, faults[Cause.NO_CALIBRATION] = None, error
        self._had_attitude |= has_attitude
        if not has_attitude and (gap := self.attitude.describe_gap(stamp)):
            self._unmatched_duration += max(interval, 0)
            if self._had_attitude or self._unmatched_duration > _ATTITUDE_START_TIMEOUT_S:
                faults[Cause.NO_ATTITUDE] = gap
        inputs = {Cause.NO_CALIBRATION: camera is not None, Cause.NO_ATTITUDE: has_attitude}
        self._monitor.missing_inputs = Cause(sum(cause for cause in inputs if not inputs[cause]))
        return camera, faults

    def _report_frame(self, info: FrameInfo, faults: dict[Cause, str]) -> None:
        if self._attitude_check.fault:
            faults.setdefault(Cause.NO_ATTITUDE, self._attitude_check.fault)
        self._monitor.add_frame(self.clock(), info, faults)


def filter_valid_detections(detections: Detections) -> Detections:
    """Removes boxes that are not finite or have a negative size, and clips scores to [0, 1]."""
    boxes = np.asarray(detections.boxes, float).reshape(-1, 4)
    scores = np.asarray(detections.scores, float)
    if scores.shape != (len(boxes),):
        raise StdnetError(f"{len(boxes)} boxes cannot have scores of shape {scores.shape}")
    check_detection_count(len(scores))
    with np.errstate(invalid="ignore"):
        valid = (np.abs(boxes) < _MAX_COORDINATE_PX).all(1) & (get_sizes(boxes) >= 0).all(1)
    valid &= np.isfinite(scores)
    if (class_scores := detections.class_scores) is not None:
        if np.shape(class_scores) != (expected := (len(boxes), len(SCORED_CLASSES))):
            raise StdnetError(
                f"class_scores must have shape {expected}, not {np.shape(class_scores)}"
            )
        class_scores = np.fmin(np.fmax(class_scores, 0.0), 1.0)[valid]  # NaN becomes 0
    return replace(
        detections,
        boxes=boxes[valid],
        scores=scores[valid].clip(0, 1),
        class_ids=tuple(itertools.compress(detections.class_ids, valid)),
        class_scores=class_scores,
    )
