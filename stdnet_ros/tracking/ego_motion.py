"""Camera motion: its estimation, its compensation in the tracks, and the static-object tests."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from stdnet_ros.core.boxes import get_centres, transform_points
from stdnet_ros.core.camera import Camera
from stdnet_ros.tracking.track_table import TrackTable

_MAX_TURN_RATE = math.radians(720)  # rad/s; a faster turn is a reset of the autopilot's filter
_MAX_FLOW = 1e6  # px/s; a larger flow comes from a singular warp
_FLOW_CHANGE_SIGMA = 0.25  # fraction of a flow change that a gimbal may hide from its target
_STATIC_TIME_CONSTANT_S = 0.5  # prevents parallax from accumulating
_STATIC_SIGMAS = 3.0  # a smaller displacement is measurement noise
_CAMERA_FIXED_SIGMAS = 12.0  # the background displacement that shows a track to be camera-fixed
_STEADY_SPEED = 15.0  # px/s
_STEADY_ODDS_EXPONENT = 0.25


class CameraMotion(NamedTuple):
    """The motion since the previous frame. A field is None if it is unknown."""

    warp: Callable[[np.ndarray], np.ndarray] | None  # of (N, 2) pixels; from attitude if possible
    turn_rate: float | None  # rad/s, from attitude
    homography: np.ndarray | None  # image motion, which unlike attitude includes translation


def estimate_motion(
    homography: np.ndarray | None, camera: Camera | None, turn: np.ndarray | None, interval: float
) -> CameraMotion:
    """`turn` is the rotation from the current optical frame to that of `interval` seconds ago."""
    if camera and turn is not None:
        rate = math.acos(min(max((turn.trace() - 1) / 2, -1), 1)) / interval
        if rate < _MAX_TURN_RATE:
            return CameraMotion(
                lambda points: camera.project_rays(camera.unproject_pixels(points) @ turn),
                rate,
                homography,
            )
    warp = None if homography is None else partial(transform_points, homography)
    return CameraMotion(warp, None, homography)


@np.errstate(all="ignore")
def compensate_motion(tracks: TrackTable, motion: CameraMotion, interval: float) -> None:
    """Updates `flow` and `static_position`, and adds the change of flow to the velocities."""
    if motion.homography is None:
        tracks.static_position[:] = np.nan
    else:
        centres = get_centres(tracks.box)
        offsets = tracks.static_position - centres
        offsets[~np.isfinite(offsets)] = 0
        offsets[tracks.miss_count == 0] *= math.exp(-interval / _STATIC_TIME_CONSTANT_S)
        tracks.static_position = transform_points(motion.homography, centres + offsets)
    if motion.warp is None:
        tracks.flow[:] = np.nan
        return
    flow = (motion.warp(tracks.filter.value) - tracks.filter.value) / interval
    valid = (np.hypot(*flow.T) < _MAX_FLOW)[:, None]
    tracks.background_shift += np.where(valid, interval * flow, 0)
    flow = np.where(valid, flow, np.nan)
    change, tracks.flow = flow - tracks.flow, flow
    change[np.isnan(change)] = 0
    change_variance = (_FLOW_CHANGE_SIGMA * np.hypot(*change.T)) ** 2
    change[tracks.camera_fixed.astype(bool)] = 0
    for filters in (tracks.filter, tracks.checkpoint):
        filters.rate += change
        filters.rate_variance += change_variance


def update_camera_fixed(tracks: TrackTable, centres: np.ndarray, sigmas: np.ndarray) -> None:
    """Flags the detected tracks that are stationary in the image while the background moves."""
    detected = tracks.miss_count == 0
    fixed = detected & (np.hypot(*tracks.background_shift.T) > _CAMERA_FIXED_SIGMAS * sigmas)
    moved = detected & (np.hypot(*(centres - tracks.anchor).T) > _STATIC_SIGMAS * sigmas)
    tracks.camera_fixed[fixed], tracks.camera_fixed[moved] = True, False
    tracks.background_shift[moved], tracks.anchor[moved] = 0, centres[moved]


def compute_odds_ratios(tracks: TrackTable, motion: CameraMotion, still_odds: float) -> np.ndarray:
    """Returns the factor on each track's confirmation odds: `still_odds` for a static object."""
    offsets = np.hypot(*(tracks.static_position - get_centres(tracks.box)).T)
    ratios = np.where(offsets < _STATIC_SIGMAS * tracks.measurement_sigma, still_odds, 1.0)
    if motion.turn_rate is not None:  # a steady bearing can be a distant roof, or a collision
        steady = np.hypot(*(tracks.filter.rate - tracks.flow).T) <= _STEADY_SPEED
        ratios[steady] **= _STEADY_ODDS_EXPONENT
    return ratios
