"""Each track's bearing, and the filters for its looming and its line-of-sight rate."""

import math
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from stdnet_ros.core.boxes import get_centres, get_sizes
from stdnet_ros.core.camera import Camera
from stdnet_ros.tracking.attitude_check import AttitudeCheck
from stdnet_ros.tracking.bearing_history import UNTESTED
from stdnet_ros.tracking.kalman import NOISE_INTERVAL_S, KalmanFilters
from stdnet_ros.tracking.settings import TrackerSettings
from stdnet_ros.tracking.threat import classify_threat, compute_near_miss_rate
from stdnet_ros.tracking.track import Bearing, LineOfSightRate, Looming, Threat, Track

_BOX_POINTS = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])[:, None] / 2  # centre and edges
_IMAGE_MARGIN_PX = 1.5
# Upper bound of the angular size
_SIZE_BOUND_SIGMAS, _ADJACENT_SIZES, _MAX_PART_RATIO, _MAX_SHRINK_FACTOR = 1.0, 1.5, 2.0, 1.5
_MEAN_SIZE_TIME_CONSTANT_S, _PEAK_SIZE_TIME_CONSTANT_S = 0.3, 20.0
# Looming filter, in 1/s
_INITIAL_LOOMING_SIGMA = 0.5
_LOOMING_ACCELERATION = 0.05  # 1/s^2
_LOOMING_BIAS_SIGMA, _LOOMING_RELATIVE_SIGMA = 0.025, 0.2  # boxes also grow as thin parts appear
_MAX_LOOMING_SIGMA = 0.12  # a larger sigma is valid only if it is under half the estimate
_MIN_LOOMING_BOUND, _DEFAULT_LOOMING_BOUND = 0.1, 0.2  # with and without a valid estimate
_SIZE_OUTLIER_SIGMAS = 1.5
# Line-of-sight filter, in rad/s
_INITIAL_RATE_SIGMA, _MAX_RATE_SIGMA = 2.0, 1.0
_MIN_ACCELERATION, _ACCELERATION_PER_SIZE = 0.001, 0.15  # rad/s^2 and 1/s^2
_ATTITUDE_DRIFT = math.radians(0.04)
_STAMP_SIGMA_S = 0.003  # between the stamps of the image and the attitude
_RESTART_SIGMAS = 6.0  # a larger innovation is an autopilot reset, or a different object


def get_centre_sigma(size: np.ndarray) -> np.ndarray:
    """Returns the error of a detection's centre, given its longer side. Both are in pixels."""
    return 0.3 + 0.05 * size


def get_size_sigma(size: np.ndarray) -> np.ndarray:
    """Returns the error of a detection's width and height, which thin wings make large."""
    return 1.4 + 0.16 * size


class _Measurements(NamedTuple):
    rays: np.ndarray  # (N, 3), in the optical frame
    angular_sizes: np.ndarray  # of the diagonals
    ray_variances: np.ndarray  # infinite for a track without a detection
    log_size_variances: np.ndarray  # also infinite for a box that the image's edge truncates
    inside_image: np.ndarray
    longer_angles: np.ndarray  # of the longer sides
    max_longer_angles: np.ndarray


class EncounterEstimator:
    """Filters each track's direction in the fixed frame and the log of its angular size."""

    def __init__(self, settings: TrackerSettings) -> None:
        self.settings = settings
        self._row_by_id: dict[int, int] = {}
        self._directions = KalmanFilters.create_zeros(1, 3)  # variance 0: not initialised
        self._log_sizes = KalmanFilters.create_zeros(1, 1)
        self._size_history = np.zeros((1, 2))  # the longer angle's moving mean, and its peak
        self._threats: dict[int, Threat] = {}  # by id, including those of tentative tracks

    def update(
        self,
        tracks: list[Track],
        interval: float,
        camera: Camera,
        rotation: np.ndarray | None,
        turn_rate: float,
        check: AttitudeCheck,
    ) -> None:
        """Sets the estimates of `tracks`. `rotation` maps the optical frame to the fixed frame."""
        if not tracks:
            return
        self._select_rows([track.id for track in tracks])
        measurements = _measure_bearings(tracks, camera)
        max_loomings = self._update_looming(tracks, measurements, interval)
        if rotation is None:
            self._directions.variance[:] = 0
            return
        attitude_sigma = math.radians(self.settings.attitude_sigma)
        noise = measurements.ray_variances + attitude_sigma**2 + (_STAMP_SIGMA_S * turn_rate) ** 2
        rays, sizes = measurements.rays, measurements.angular_sizes
        self._update_directions(rays @ rotation.T, noise, sizes, max_loomings, interval)
        check.add_bearings(tracks, rays, noise, max_loomings)
        vectors = np.cross(rays, self._directions.rate @ rotation)
        sigmas = np.sqrt(self._directions.rate_variance + _ATTITUDE_DRIFT**2)

        rates, threats = map(LineOfSightRate, vectors.tolist(), sigmas.tolist()), {}
        max_sizes = self._bound_sizes(tracks, measurements, interval)
        inputs = [c.tolist() for c in (sizes, max_sizes, max_loomings, measurements.inside_image)]
        for track, rate, size, max_size, max_looming, inside in zip(
            tracks, rates, *inputs, strict=True
        ):
            previous = self._threats.get(track.id, Threat.UNKNOWN)
            course, min_clear_rate = check.history.results.get(track.id, UNTESTED), math.inf
            if track.confirmed and check.allows_clear(course):
                min_clear_rate = compute_near_miss_rate(
                    track, max_size, max_looming, course, self.settings
                )
            evidence = track, rate, size, max_looming, inside, previous
            threat = classify_threat(*evidence, self.settings, min_clear_rate, check.rate_error)
            threats[track.id] = threat
            if rate.sigma < _MAX_RATE_SIGMA:
                track.line_of_sight_rate = None if check.fault else rate
                track.threat = threat if track.confirmed else Threat.UNKNOWN
        self._threats = threats

    def _select_rows(self, ids: list[int]) -> None:
        """Reorders the filters to match `ids`. Those of new ids are uninitialised."""
        rows = np.array([self._row_by_id.get(track_id, -1) for track_id in ids])
        self._row_by_id = {track_id: row for row, track_id in enumerate(ids)}
        self._directions, self._log_sizes = self._directions.take(rows), self._log_sizes.take(rows)
        self._size_history = self._size_history[rows] * (rows >= 0)[:, None]
        self._directions.variance[rows < 0] = self._log_sizes.variance[rows < 0] = 0

    def _bound_sizes(
        self, tracks: list[Track], measurements: _Measurements, interval: float
    ) -> np.ndarray:
        """Returns upper bounds of the angular sizes, because a box can cover part of an object."""
        sizes, (means, peaks) = measurements.longer_angles, self._size_history.T
        gains = np.where(means > 0, min(interval / _MEAN_SIZE_TIME_CONSTANT_S, 1), 1)
        means += gains * (sizes - means)
        peaks[:] = np.maximum(peaks * math.exp(-interval / _PEAK_SIZE_TIME_CONSTANT_S), means)
        rows = np.flatnonzero(measurements.ray_variances < np.inf)
        if len(rows) > 1:  # adjacent detections may be parts of one object
            rays, confirmed = measurements.rays[rows], np.array([t.confirmed for t in tracks])
            cosines = rays @ rays.T
            is_adjacent = cosines > np.cos(_ADJACENT_SIZES * sizes[rows])
            pairs = np.nonzero(is_adjacent | is_adjacent.T)
            first, second = rows[pairs[0]], rows[pairs[1]]
            extents = np.arccos(np.minimum(cosines[pairs], 1)) + (means[first] + means[second]) / 2
            is_part = confirmed[second] | (sizes[second] < _MAX_PART_RATIO * sizes[first])
            np.maximum.at(peaks, first, np.maximum(extents, means[second]) * is_part)
        # The more a box has shrunk, the less its peak can be trusted.
        bounds = peaks * (peaks / np.minimum(sizes, means)).clip(1, _MAX_SHRINK_FACTOR)
        return np.maximum(bounds, measurements.max_longer_angles)

    def _update_looming(
        self, tracks: list[Track], measurements: _Measurements, interval: float
    ) -> np.ndarray:
        """Sets `track.looming`, the rate of the log size, and returns its upper bounds."""
        filters, log_sizes = self._log_sizes, np.log(measurements.angular_sizes)[:, None]
        loomings, uninitialised = filters.rate[:, 0], filters.variance == 0
        filters.predict(interval, _LOOMING_ACCELERATION + loomings**2)
        loomings /= 1 - (loomings * interval).clip(-0.5, 0.5)  # the time to contact decreases
        noise = _inflate_noise(measurements.log_size_variances, interval)
        # A box jumps when it gains or loses a thin wing, so outliers get a lower weight.
        innovation = log_sizes - filters.value
        outlier_factors = (
            innovation[:, 0] ** 2 / (filters.variance + noise) / _SIZE_OUTLIER_SIGMAS**2
        )
        filters.update(innovation, noise * np.maximum(outlier_factors, 1))
        _restart_filters(filters, uninitialised, log_sizes, noise, _INITIAL_LOOMING_SIGMA)

        bias_variances = (_LOOMING_RELATIVE_SIGMA * loomings) ** 2 + _LOOMING_BIAS_SIGMA**2
        sigmas = np.sqrt(filters.rate_variance + bias_variances)
        valid = sigmas < np.maximum(_MAX_LOOMING_SIGMA, loomings / 2)
        estimates = map(Looming, loomings[valid].tolist(), sigmas[valid].tolist())
        for track, estimate in zip(compress(tracks, valid.tolist()), estimates, strict=True):
            track.looming = estimate
        bounds = np.maximum(loomings + 2 * sigmas, _MIN_LOOMING_BOUND)
        return np.where(valid, bounds, _DEFAULT_LOOMING_BOUND)

    def _update_directions(
        self,
        directions: np.ndarray,
        noise: np.ndarray,
        angular_sizes: np.ndarray,
        max_loomings: np.ndarray,
        interval: float,
    ) -> None:
        filters = self._directions
        restart, speeds = filters.variance == 0, norm(filters.rate, axis=1)
        speeds[filters.rate_variance >= speeds**2] = 0  # not significant
        # On a straight course, the line of sight accelerates as the object approaches.
        manoeuvres = _MIN_ACCELERATION + _ACCELERATION_PER_SIZE * angular_sizes
        filters.predict(interval, manoeuvres + 2 * speeds * (max_loomings + speeds))
        innovation = directions - filters.value
        restart |= norm(innovation, axis=1) ** 2 > _RESTART_SIGMAS**2 * (filters.variance + noise)
        filters.update(innovation, _inflate_noise(noise, interval))
        _restart_filters(filters, restart, directions, noise, _INITIAL_RATE_SIGMA)


def _measure_bearings(tracks: list[Track], camera: Camera) -> _Measurements:
    """Sets `track.bearing`, and returns the measurements for the filters."""
    boxes = np.array([track.box for track in tracks])
    detected = np.array([track.time_since_seen == 0 for track in tracks])
    max_corner = camera.width - _IMAGE_MARGIN_PX, camera.height - _IMAGE_MARGIN_PX
    inside = ((boxes[:, :2] > _IMAGE_MARGIN_PX) & (boxes[:, 2:] < max_corner)).all(1)
    sizes = np.maximum(get_sizes(boxes), 1)
    points = get_centres(boxes) + _BOX_POINTS * sizes
    rays = camera.unproject_pixels(points.reshape(-1, 2)).reshape(len(points), -1, 3)
    angles = 2 * np.arcsin(norm(rays[2::2] - rays[1::2], axis=2).T / 2)  # widths and heights
    pixel_angles, longer_sides = angles / sizes, np.maximum(*sizes.T)
    # A truncated box has neither the object's centre nor its size.
    size_sigmas = np.where(inside, get_size_sigma(longer_sides), longer_sides)
    centre_sigmas = np.where(inside, get_centre_sigma(longer_sides), longer_sides / 2)
    centre_sigmas = np.hypot(centre_sigmas, [track.prediction_sigma for track in tracks])

    x, y, z = rays[0].T
    cos_elevations = np.maximum(np.hypot(x, z), 1e-6)
    columns = (  # in the order of the fields of Bearing
        rays[0],
        np.arctan2(-x, z),
        np.arctan2(-y, cos_elevations),
        centre_sigmas * pixel_angles[:, 0] / cos_elevations,
        centre_sigmas * pixel_angles[:, 1],
        *angles.T,
        size_sigmas * np.maximum(*pixel_angles.T),
    )
    bearings = map(Bearing, *(column.tolist() for column in columns))
    for track, bearing in zip(tracks, bearings, strict=True):
        track.bearing = bearing
    angular_sizes, diagonals = np.hypot(*angles.T), np.hypot(*sizes.T)
    ray_variances = np.where(detected, (centre_sigmas * angular_sizes / diagonals) ** 2, np.inf)
    log_size_variances = np.where(detected & inside, (size_sigmas / diagonals) ** 2, np.inf)
    longer_angles = np.maximum(*angles.T)
    max_angles = longer_angles + _SIZE_BOUND_SIGMAS * columns[-1]
    return _Measurements(
        rays[0], angular_sizes, ray_variances, log_size_variances, inside, longer_angles, max_angles
    )


def _inflate_noise(variances: np.ndarray, interval: float) -> np.ndarray:
    """Box errors are correlated in time, so a higher frame rate adds no information."""
    return variances * max(NOISE_INTERVAL_S / interval, 1)


def _restart_filters(
    filters: KalmanFilters,
    mask: np.ndarray,
    value: np.ndarray,
    noise: np.ndarray,
    rate_sigma: float,
) -> None:
    """Restarts the filters in `mask` at `value`. With infinite `noise` they are uninitialised."""
    if mask.any():
        filters.value[mask], filters.rate[mask] = value[mask], 0
        filters.variance[mask] = np.where(np.isinf(noise[mask]), 0, noise[mask])
        filters.covariance[mask], filters.rate_variance[mask] = 0, rate_sigma**2
