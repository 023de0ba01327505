"""The threat rules. They assume that both aircraft fly straight."""

import math

from stdnet_ros.tracking.bearing_history import Straightness
from stdnet_ros.tracking.settings import TrackerSettings
from stdnet_ros.tracking.track import LineOfSightRate, Threat, Track

_DECISION_SIGMAS = 3.0
_MAX_CLEAR_COAST_S = 0.35
_WARNING_LEVELS = Threat.POSSIBLE, Threat.COLLISION
_MIN_LOOMING_BOUND = 0.02  # 1/s
_MIN_COURSE_DURATION_S = 2.5
_MAX_CLOSING_SPEED = 120.0  # m/s; it bounds the looming until that is measured


def compute_near_miss_rate(
    track: Track,
    max_size: float,
    max_looming: float,
    course: Straightness,
    settings: TrackerSettings,
) -> float:
    """Returns the highest line-of-sight rate of an aircraft that misses by `clear_distance`.

    `max_size` is an upper bound of its angular size. The inverse time to contact is bounded by the
    growth of the box, `max_looming`, and more reliably by the growth of the rate along `course`.
    """
    looming, sigma = track.looming or (0.0, math.inf)
    if looming < -2 * sigma and course.max_looming < 0:
        return 0.0  # it has passed; a box also shrinks when the detector loses a part of it
    min_range = settings.clear_span / max_size
    bound = min(course.max_looming, _MAX_CLOSING_SPEED / min_range)
    bound = max(bound, looming - sigma, _MIN_LOOMING_BOUND)
    max_looming = bound if course.duration > _MIN_COURSE_DURATION_S else min(bound, max_looming)
    # The miss distance over the range is the sine of an angle whose tangent is rate over looming.
    sine = settings.clear_distance / min_range
    return max_looming * sine / math.sqrt(1 - sine**2) if sine < 1 else math.inf


def classify_threat(
    track: Track,
    rate: LineOfSightRate,
    angular_size: float,
    max_looming: float,
    inside_image: bool,
    previous: Threat,
    settings: TrackerSettings,
    min_clear_rate: float = 0.0,
    rate_error: float = 0.0,
) -> Threat:
    """Returns the threat level of `track`. Keeping the `previous` level needs less evidence.

    `angular_size` is the box's diagonal in radians, and `max_looming` is an upper bound of the
    inverse time to contact in 1/s. For CLEAR, the rate less the attitude's `rate_error` must also
    exceed `min_clear_rate`; both are in rad/s.
    """
    # An object misses by speed / (angular size * inverse time to contact) times its own span.
    base_rate, miss_angle = math.radians(settings.steady_rate), settings.miss_spans * angular_size
    speed, steady_rate = math.hypot(*rate.vector), base_rate + miss_angle * max_looming
    excess_sigmas = (speed - steady_rate) / rate.sigma
    if excess_sigmas > _DECISION_SIGMAS:
        # `min_clear_rate` is already an upper bound, so it needs only one sigma.
        limit = max(steady_rate + _DECISION_SIGMAS * rate.sigma, min_clear_rate + rate.sigma)
        is_clear = speed - rate_error > limit and inside_image
        is_clear &= track.time_since_seen < _MAX_CLEAR_COAST_S and not track.camera_fixed
        return Threat.CLEAR if is_clear else Threat.UNKNOWN

    if previous in _WARNING_LEVELS:
        steady = excess_sigmas <= _DECISION_SIGMAS and rate.sigma < steady_rate
    else:
        steady = excess_sigmas <= 0 and rate.sigma < steady_rate / 2
    if not steady:
        return Threat.UNKNOWN
    if track.looming is None:
        return Threat.POSSIBLE

    looming, sigma = track.looming
    if previous is Threat.COLLISION:
        colliding = looming > sigma
    else:
        on_course = speed <= base_rate + miss_angle * (looming - sigma)
        colliding = on_course and looming > _DECISION_SIGMAS * sigma
    return Threat.COLLISION if colliding else Threat.POSSIBLE
