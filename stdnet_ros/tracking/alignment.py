"""Hand-eye calibration on angular velocities: the camera's mount and the attitude's time offset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.fft import dct
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.signal import savgol_filter
from scipy.spatial.transform import Rotation

from stdnet_ros.errors import StdnetError
from stdnet_ros.tracking.attitude import OPTICAL_TO_BODY

MOUNT_TOLERANCE_DEG, OFFSET_TOLERANCE_S = 1.0, 0.005
"""An estimate is determined if 95% of its distribution is within these."""

_MIN_STEPS, _MIN_BAND_SIZE = 24, 10
_SEARCH_OFFSETS_S = np.arange(-100, 101) / 50
_SMOOTHING_S, _MIN_SMOOTHING_SAMPLES, _MAX_GAP_PERIODS = 0.02, 0.7, 4
_TREND_WINDOW_S = 3.0
_MIN_CORRELATION = 0.7
_AMBIGUOUS_MISFIT_RATIO, _MIN_AMBIGUOUS_DISTANCE_S = 1.25, 0.3
_SCALE_BOUNDS = 0.6, 1.4
_ITERATIONS, _OUTLIER_RATIO = 12, 10.0
_STEP_FRACTION, _MAX_STEP = 0.7, np.array([0.1, 0.1, 0.1, 0.02])  # rad and s
_MAX_PERIOD_S = 10.0  # slower motion is mostly translation and drift
_MIN_NOISE = 1e-5  # rad per step
_MODEL_SIGMA_DEG, _MODEL_SIGMA_S = 0.1, 0.0005  # optical flow and interpolation are biased


@dataclass(frozen=True, eq=False)
class Alignment:
    mount: Rotation
    """The camera on the body, as `mount_roll`, `mount_pitch` and `mount_yaw` give it."""
    mount_sigmas_deg: np.ndarray
    """The standard deviations about the body's x, y and z axes."""
    offset: float
    """`attitude_offset`, in seconds."""
    offset_sigma: float
    error: str = ""
    """Why no mount and offset fit the data, or an empty string."""

    @property
    def is_mount_determined(self) -> bool:
        radius = 1.6 * math.hypot(*self.mount_sigmas_deg)  # 95% of a normal distribution in 3D
        return not self.error and radius <= MOUNT_TOLERANCE_DEG

    @property
    def is_offset_determined(self) -> bool:
        return not self.error and 2 * self.offset_sigma <= OFFSET_TOLERANCE_S


class _AttitudeSpline:
    """Smooths the samples, because interpolated noise is weakest midway and biases the offset."""

    def __init__(self, stamps: np.ndarray, quaternions: np.ndarray) -> None:
        stamps, indices = np.unique(stamps, return_index=True)
        if len(stamps) < 4:
            raise StdnetError(f"alignment needs at least 4 attitude samples, not {len(stamps)}")
        quaternions, period = quaternions[indices], np.median(np.diff(stamps))
        flips = (quaternions[1:] * quaternions[:-1]).sum(1) < 0
        quaternions[1:] *= np.where(flips.cumsum() % 2, -1, 1)[:, None]
        sigma = max(_SMOOTHING_S / period, _MIN_SMOOTHING_SAMPLES)
        samples = np.column_stack([stamps - stamps[0], quaternions])
        smooth = partial(gaussian_filter1d, sigma=sigma, axis=0, mode="nearest")
        # At a low rate the kernel also attenuates the motion, which a second pass restores.
        samples = smooth(2 * samples - smooth(samples) if period > 2 * _SMOOTHING_S else samples)
        self._stamps, self._spline = stamps, CubicSpline(samples[:, 0], samples[:, 1:])
        self._is_gap = np.r_[True, np.diff(stamps) > _MAX_GAP_PERIODS * period, True]

    def get_coverage_mask(self, intervals: np.ndarray) -> np.ndarray:
        return ~self._is_gap[np.searchsorted(self._stamps, intervals)].any(1)

    def get_turns(self, intervals: np.ndarray) -> np.ndarray:
        """Returns the (N, 3) rotation vectors, in the body frame, over (N, 2) `intervals`."""
        start, end = (Rotation.from_quat(self._spline(t - self._stamps[0])) for t in intervals.T)
        return (start.inv() * end).as_rotvec()


def estimate_alignment(
    intervals: np.ndarray,
    camera_turns: np.ndarray,
    stamps: np.ndarray,
    quaternions: np.ndarray,
    initial_offsets: Sequence[float] = (0.0,),
) -> Alignment:
    """Fits the attitude `quaternions` at `stamps` to the camera's turns during (N, 2) `intervals`.

    `camera_turns` are (N, 3) rotation vectors in the optical frame. The offset is searched within
    2 s of each of `initial_offsets`.
    """
    if len(intervals) < _MIN_STEPS:
        return _create_failure(f"image motion was measured in only {len(intervals)} frames")
    attitude = _AttitudeSpline(stamps, np.array(quaternions, float))
    offsets = np.concatenate([offset + _SEARCH_OFFSETS_S for offset in initial_offsets])
    fits = [_fit_coarse(attitude, intervals - offset, camera_turns) for offset in offsets]
    correlations = np.array([fit[0] for fit in fits])
    best = int(correlations.argmax())
    (correlation, _, mapping), offset = fits[best], offsets[best]
    reflected_correlation = max(fit[1] for fit in fits)
    if (
        reflected_correlation > _MIN_CORRELATION
        and 1 - correlation > 3 * (1 - reflected_correlation) + 0.01
    ):
        return _create_failure(
            "the quaternion is inverted or in w, x, y, z order, or the image is mirrored"
        )
    if correlation < _MIN_CORRELATION:
        return _create_failure(
            "the camera rotates too little, or not as the attitude does at any offset within 2 s"
        )
    distant = np.abs(offsets - offset) > _MIN_AMBIGUOUS_DISTANCE_S
    is_peak = (correlations >= np.roll(correlations, 1)) & (
        correlations >= np.roll(correlations, -1)
    )
    if 1 - correlations[distant & is_peak].max(initial=0) < _AMBIGUOUS_MISFIT_RATIO * (
        1 - correlation
    ):
        return _create_failure("several offsets fit, because the rotation is steady or periodic")
    covered = attitude.get_coverage_mask(intervals - offset)
    return _refine_alignment(attitude, intervals[covered], camera_turns[covered], mapping, offset)


def _create_failure(error: str) -> Alignment:
    return Alignment(Rotation.identity(), np.full(3, math.inf), 0.0, math.inf, error)


def _fit_coarse(
    attitude: _AttitudeSpline, intervals: np.ndarray, camera_turns: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Returns the best correlations under a rotation and under a reflection, and that rotation."""
    covered = attitude.get_coverage_mask(intervals)
    if covered.sum() < max(_MIN_STEPS, 0.3 * len(intervals)):
        return 0.0, 0.0, np.eye(3)
    turns = np.hstack([attitude.get_turns(intervals[covered]), camera_turns[covered]])
    body, camera = np.hsplit(_filter_rates(intervals[covered], turns), 2)
    left, values, right = np.linalg.svd(body.T @ camera)
    signs = np.array([1, 1, np.linalg.det(left @ right)])
    values /= np.linalg.norm(body) * np.linalg.norm(camera) + 1e-18
    return values @ signs, values @ (signs * (1, 1, -1)), left * signs @ right


def _filter_rates(intervals: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Returns the rates of `turns` without their noise, the trend of translation and outliers."""
    durations = np.diff(intervals)
    rates = uniform_filter1d(turns / durations, 3, axis=0)
    window = np.clip(round(_TREND_WINDOW_S / np.median(durations)), 9, len(rates) - 1) | 1
    rates -= savgol_filter(rates, window, 2, axis=0)
    speeds = np.linalg.norm(rates, axis=1, keepdims=True)
    return rates / np.maximum(speeds / (np.percentile(speeds, 90) + 1e-12), 1)


def _refine_alignment(
    attitude: _AttitudeSpline,
    intervals: np.ndarray,
    camera_turns: np.ndarray,
    mapping: np.ndarray,
    offset: float,
) -> Alignment:
    """Instrumental-variable Gauss-Newton on the optical-to-body `mapping` and the `offset`."""
    time_step = 1e-3
    # The same Jacobian from the camera's turns is an instrumental variable: the attitude's noise
    # is independent of it, and so does not count as rotation that determines the mount.
    durations = np.diff(intervals)
    camera_change = np.gradient(camera_turns / durations, intervals.mean(1), axis=0) * durations
    instruments = _stack_jacobian(camera_turns, -camera_change)
    for _ in range(_ITERATIONS):
        turns, earlier, later = (
            attitude.get_turns(intervals - offset + shift) @ mapping
            for shift in (0, -time_step, time_step)
        )
        jacobian = _stack_jacobian(turns, (earlier - later) / (2 * time_step))
        system = np.dstack([camera_turns - turns, jacobian, instruments])
        errors = np.linalg.norm(system[..., 0], axis=1)
        system[errors > _OUTLIER_RATIO * np.percentile(errors, 75) + _MIN_NOISE] = 0
        residuals, jacobian, whitened = np.hsplit(_whiten_bands(system, durations.sum()), [1, 5])
        gain = np.linalg.solve(whitened.T @ jacobian + 1e-9 * np.eye(4), whitened.T)
        step = (_STEP_FRACTION * gain @ residuals[:, 0]).clip(-_MAX_STEP, _MAX_STEP)
        mapping = mapping @ Rotation.from_rotvec(step[:3]).as_matrix()
        offset += step[3]
    covariance = gain @ gain.T
    mount_variances = np.abs(mapping @ covariance[:3, :3] @ mapping.T).diagonal()
    body, camera = np.hsplit(_filter_rates(intervals, np.hstack([turns, camera_turns])), 2)
    error, scale = "", np.vdot(body, camera) / (np.vdot(body, body) + 1e-18)
    if not _SCALE_BOUNDS[0] < scale < _SCALE_BOUNDS[1]:
        error = f"the image turns {scale:.2f} times as far as the attitude; check the focal length"
    return Alignment(
        Rotation.from_matrix(mapping @ OPTICAL_TO_BODY.T),
        np.hypot(np.degrees(mount_variances**0.5), _MODEL_SIGMA_DEG),
        float(offset),
        math.hypot(abs(covariance[3, 3]) ** 0.5, _MODEL_SIGMA_S),
        error,
    )


def _stack_jacobian(turns: np.ndarray, offset_derivative: np.ndarray) -> np.ndarray:
    """Returns the (N, 3, 4) derivatives of `turns` by the mount and the offset."""
    return np.dstack([*(np.cross(turns, axis) for axis in np.eye(3)), offset_derivative])


def _whiten_bands(system: np.ndarray, duration: float) -> np.ndarray:
    """Whitens (N, 3, K) series by the covariance of the residuals, `[..., 0]`, in each octave.

    Translation disturbs low frequencies about some axes, and the attitude's noise high ones.
    """
    spectrum, bands = dct(system, axis=0, norm="ortho"), []
    start = min(math.ceil(2 * duration / _MAX_PERIOD_S), len(spectrum) // 2)
    while start < len(spectrum):
        end = start + max(start, _MIN_BAND_SIZE)
        band = spectrum[start : end if end + _MIN_BAND_SIZE <= len(spectrum) else None]
        covariance = band[..., 0].T @ band[..., 0] / (len(band) - 4)  # an unbiased inverse
        floor = 0.002 * covariance.trace() + _MIN_NOISE**2
        bands.append(np.linalg.inv(np.linalg.cholesky(covariance + floor * np.eye(3))) @ band)
        start += len(band)
    return np.concatenate(bands).reshape(-1, system.shape[2])
