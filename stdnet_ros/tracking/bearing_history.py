"""Tests each track's recent directions against straight flight."""

from typing import NamedTuple

import numpy as np

from stdnet_ros.tracking.trend import fit_trend

WINDOW_SAMPLES, WINDOW_S = 32, 3.25
MIN_SAMPLES = 6

_MAX_CHI_SQUARE = 2.0  # per degree of freedom
_CUBIC_TERM_RMS = 0.15 / 8  # of t^3 over a window of length 1, after a quadratic fit
_ACCELERATION_SIGMA = 3e-4  # rad/s^2, from the attitude's drift
_DECISION_SIGMAS = 2.5


class Straightness(NamedTuple):
    duration: float  # seconds of directions that the test used; 0 if there are too few
    is_smooth: bool  # a quadratic fits the directions
    is_straight: bool  # its acceleration is also that of a straight course
    max_looming: float  # an upper bound of the inverse time to contact; infinite if there is none
    model_error: float  # rad; the residual that a straight course can leave


UNTESTED = Straightness(0.0, True, False, np.inf, 0.0)


class BearingHistory:
    """The fixed-frame directions of N tracks at the latest `WINDOW_SAMPLES` sample times."""

    def __init__(self) -> None:
        self.results: dict[int, Straightness] = {}
        """By track id, in the order of the rows."""
        self.directions = np.zeros((1, WINDOW_SAMPLES, 3))
        self.weights = np.zeros((1, WINDOW_SAMPLES))
        """Inverse variances; 0 without a detection."""

    @np.errstate(all="ignore")
    def add_sample(
        self,
        times: np.ndarray,
        ids: list[int],
        directions: np.ndarray,
        variances: np.ndarray,
        max_loomings: np.ndarray,
    ) -> None:
        """Appends (N, 3) `directions`, and updates `results`. `times` end at 0, the present."""
        row_by_id = dict(zip(self.results, range(len(self.results)), strict=True))
        rows = np.array([row_by_id.get(track_id, -1) for track_id in ids])
        self.directions = np.hstack([self.directions[rows, 1:], directions[:, None]])
        weights = self.weights[rows, 1:] * (rows >= 0)[:, None] * (times[:-1] > -WINDOW_S)
        self.weights = weights = np.hstack([weights, 1 / variances[:, None]])
        coefficients, covariance, residuals = fit_trend(times, weights, self.directions)
        observed = weights > 0
        columns = (
            observed.sum(1),
            -times[observed.argmax(1)],
            (weights * (residuals**2).sum(2)).sum(1),
            weights.sum(1),
            4 * covariance[:, 2, 2],
            coefficients[:, 1:] @ coefficients[:, 1:].swapaxes(1, 2),
            max_loomings,
        )
        results = map(_test_straightness, *(column.tolist() for column in columns))
        self.results = dict(zip(ids, results, strict=True))


def _test_straightness(
    count: int,
    duration: float,
    chi_square: float,
    weight_sum: float,
    acceleration_variance: float,
    gram: list[list[float]],
    max_looming: float,
) -> Straightness:
    """`gram` has the dot products of the linear and quadratic coefficients."""
    if count < MIN_SAMPLES:
        return UNTESTED
    # The rate and the acceleration are those at the middle of the window.
    (linear, mixed), (_, quadratic) = gram
    speed_squared = max(linear - 2 * duration * mixed + duration**2 * quadratic, 1e-18)
    speed, acceleration = speed_squared**0.5, 2 * quadratic**0.5
    cubic_error = _CUBIC_TERM_RMS * duration**3 * speed * (max_looming**2 + speed_squared)
    noise = 2 * (count - 3)
    is_smooth = chi_square < _MAX_CHI_SQUARE * noise + 8 + weight_sum * cubic_error**2
    sigma = (acceleration_variance * max(chi_square / noise, 1) + _ACCELERATION_SIGMA**2) ** 0.5
    # On a straight course, the rate grows by twice the inverse time to contact.
    max_acceleration = speed * (2 * max_looming + speed) + _DECISION_SIGMAS * sigma
    along_rate = 2 * (mixed - duration * quadratic) / speed
    looming = (along_rate + _DECISION_SIGMAS * sigma) / (2 * speed)
    remaining = 1 - looming * duration / 2  # the time to contact decreases until the present
    bound = looming / remaining if is_smooth and remaining > 0 else np.inf
    is_straight = is_smooth and acceleration < max_acceleration
    return Straightness(duration, is_smooth, is_straight, bound, cubic_error)
