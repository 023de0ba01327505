"""Fits models of integration faults to a disagreement between attitude and observed rotation.

Parallax or a manoeuvring target also gives a disagreement, but one that is independent of own
rotation. A fault is a function of it: a delay, a change of axes or a scale.
"""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from stdnet_ros.tracking.attitude import OPTICAL_TO_BODY
from stdnet_ros.tracking.trend import fit_trend

_DELAYS_S = np.array([0, *(sign * step / 20 for step in range(1, 11) for sign in (1, -1))])
_MIN_OVERLAP_S, _MIN_COMBINED_OVERLAP_S = 1.2, 2.1
_SCALE_BOUNDS = 0.2, 5.0
_REFLECTED = "its quaternion is inverted or in w, x, y, z order"
_FLU_TO_FRD = np.diag([1, -1, -1])


@np.errstate(all="ignore")
def identify_fault(
    times: np.ndarray,
    attitude: np.ndarray,
    observed: np.ndarray,
    projector: np.ndarray,
    noise_variance: float,
    max_unexplained: float,
) -> str:
    """Returns a description of the simplest fault that explains `observed`, or an empty string.

    `attitude` and `observed` are (W, 3) integrals of the angular velocity at `times`, in the
    optical frame. `projector` is the (3, 3) projection onto the axes that were observed.
    The fault may leave `max_unexplained` of the disagreement's variance above the noise.
    """
    shifted_times = times + _DELAYS_S[:, None]
    weights = ((times[0] <= shifted_times) & (shifted_times <= times[-1])).astype(float)
    shifted = np.dstack([np.interp(shifted_times, times, column) for column in attitude.T])
    unshifted = np.broadcast_to(np.hstack([attitude, observed]), (*weights.shape, 6))
    residuals = fit_trend(times, weights, np.dstack([shifted, unshifted])).residuals
    shifted, attitude, observed = residuals[..., :3], residuals[..., 3:6], residuals[..., 6:]
    noise = noise_variance * (weights.sum(1) - 3)
    excess = _sum_squares(observed - attitude @ projector) - noise
    overlaps = times[-1] - times[0] - np.abs(_DELAYS_S)
    valid = (excess > noise) & (overlaps >= _MIN_OVERLAP_S) & (weights.sum(1) >= 7)

    def compute_unexplained(predicted: np.ndarray) -> np.ndarray:
        fractions = (_sum_squares(observed - predicted @ projector) - noise) / excess
        return np.where(valid, fractions, np.inf)

    mappings = _fit_orthogonal(shifted, observed, projector)
    mapped, roll = shifted @ mappings, attitude * (0, 0, 1)  # roll is independent of focal length
    pan_tilt, target = (attitude - roll)[0] @ projector, observed[0] - roll[0] @ projector
    scale = np.clip(
        np.vdot(pan_tilt, target) / (np.vdot(pan_tilt, pan_tilt) + 1e-18), *_SCALE_BOUNDS
    )
    delay_fractions, mapping_fractions = compute_unexplained(shifted), compute_unexplained(mapped)
    # A rotation and a delay together can fit parallax by chance, so they need more evidence.
    is_rotation = (np.linalg.det(mappings) > 0) | (projector.trace() < 2.5)
    is_eligible = is_rotation & (excess > 3 * noise) & (overlaps >= _MIN_COMBINED_OVERLAP_S)
    combined_fractions = np.where(is_eligible, mapping_fractions.clip(min=0), np.inf)
    delay_index, combined_index = delay_fractions.argmin(), combined_fractions.argmin()
    delay, combined_delay = 1e3 * _DELAYS_S[[delay_index, combined_index]]
    fractions = [  # each further parameter must improve the fit
        delay_fractions[delay_index],
        compute_unexplained(0 * attitude)[0],
        compute_unexplained(roll + scale * (attitude - roll))[0],
        mapping_fractions[0] + (0.03 if is_rotation[0] else 0.15),
        combined_fractions[combined_index] + 0.17,
    ]
    index = int(np.argmin(fractions))
    if not fractions[index] < max_unexplained:
        return ""
    combined_mapping = _describe_mapping(mappings[combined_index], projector)
    return (
        _describe_delay(delay),
        "the camera does not turn with it; a gimbal needs its own attitude",
        "the image turns at another rate; check the calibration's focal length",
        _describe_mapping(mappings[0], projector),
        f"{combined_mapping}, and {_describe_delay(combined_delay)}",
    )[index]


def _sum_squares(series: np.ndarray) -> np.ndarray:
    return (series**2).sum((1, 2))


def _fit_orthogonal(source: np.ndarray, target: np.ndarray, projector: np.ndarray) -> np.ndarray:
    """Returns the (B, 3, 3) orthogonal M that best fit `source @ M @ projector` to `target`."""
    transposed = source.swapaxes(1, 2)
    gram, cross = transposed @ source, transposed @ target
    if projector.trace() < 2.5:  # Procrustes needs all three axes, so start from least squares
        ridge = 0.02 * gram.trace(axis1=1, axis2=2)[:, None, None] + 1e-18
        cross = np.linalg.solve(gram + ridge * np.eye(3), cross) + 1e-3 * (np.eye(3) - projector)
        for _ in range(3):
            left, _, right = np.linalg.svd(cross)
            cross = transposed @ target + gram @ left @ right @ (np.eye(3) - projector)
    left, _, right = np.linalg.svd(cross + 1e-15 * np.eye(3))
    return left @ right


def _describe_delay(delay_ms: float) -> str:
    direction = "late" if delay_ms > 0 else "early"
    return f"its stamps are about {abs(delay_ms):.0f} ms {direction} (attitude_offset)"


def _describe_mapping(mapping: np.ndarray, projector: np.ndarray) -> str:
    is_reflection, is_partial = np.linalg.det(mapping) < 0, projector.trace() < 2.5
    if is_reflection and not is_partial:
        return f"{_REFLECTED}, or the image is mirrored"
    if is_reflection:  # along the axis that was not observed, so it may be a rotation too
        mapping = mapping @ (2 * projector - np.eye(3))
    body_mapping = OPTICAL_TO_BODY @ mapping @ OPTICAL_TO_BODY.T
    if (body_mapping @ _FLU_TO_FRD).trace() > 1 + 2 * math.cos(math.radians(30)):
        return "it is in NED/FRD axes, or the camera is upside down (mount_roll)"
    vector = np.degrees(Rotation.from_matrix(body_mapping).as_rotvec())
    angle, axis = math.hypot(*vector), ("roll", "pitch", "yaw")[np.abs(vector).argmax()]
    if is_partial and angle > 70:
        return f"the mount is wrong (mount_{axis}), or {_REFLECTED}"
    return f"the mount is wrong by about {round(angle, -1):.0f} degrees (mount_{axis})"
