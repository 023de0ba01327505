"""Checks the attitude against the image motion or, where there is none, against the tracks."""

import math
from collections import defaultdict

import cv2
import numpy as np

from stdnet_ros.core.camera import Camera
from stdnet_ros.tracking.attitude_faults import identify_fault
from stdnet_ros.tracking.bearing_history import (
    MIN_SAMPLES,
    WINDOW_S,
    WINDOW_SAMPLES,
    BearingHistory,
    Straightness,
)
from stdnet_ros.tracking.image_rotation import ImageRotationEstimator
from stdnet_ros.tracking.track import Track
from stdnet_ros.tracking.trend import fit_trend

_MIN_STEP_S = 0.09  # between samples, so that the cost does not depend on the frame rate
_MIN_COMPARISON_INTERVAL_S = 0.19
_MIN_IMAGE_DURATION_S, _MIN_TRACK_DURATION_S = 0.55, 1.45
_MIN_MEASURED_FRACTION = 0.6  # of the steps
_MIN_JUMP, _JUMP_RATIO, _MIN_JUMP_INTERVAL_S = math.radians(0.6), 6.0, 2.0
# Short-term rotation, which is the rotation minus its quadratic trend
_IMAGE_SIGMA_PX, _MIN_SIGMA = 0.5, math.radians(0.03)
_SIGNIFICANT_RATIO = 1.7  # of a variance to that of the noise
_RELATIVE_TOLERANCE = 0.2
_VERIFYING_RATIO = 0.4  # of the residual's variance to the attitude's
_MIN_UNEXPLAINED, _MAX_UNEXPLAINED = 0.04, 0.25  # fractions that a fault model may leave
_WHITE_NOISE_FACTOR = 1.5
_MAX_COMPARED_TRACKS = 3
_MAX_TRACK_SIGMA = math.radians(0.2)
# Steady rotation, which is the mean rate over the latest steps
_STEADY_DURATION_S = 0.8
_DEFORMATION_GAIN = 2.0  # the apparent rotation per deformation; at most 1.41 for a plane
_MIN_STEADY_ERROR = math.radians(1.0)  # rad/s
# Verdict
_FAULT_DELAY_S, _RECOVERY_S, _UNEXCITED_RECOVERY_S = 0.35, 2.0, 30.0
_MIN_RELATIVE_ERROR, _UNVERIFIED_ERROR = 0.06, 2.0  # fractions of the rate; 2 is a reversed axis
_ERROR_TIME_CONSTANT_S = 0.7  # a rate filter forgets an error no faster
_VERIFIED_TRACK_WEIGHT = 0.3  # against an attitude that has agreed, a manoeuvre is more likely
_VOTE_DECAY = 0.95
# Columns of a step
_STAMP, _DURATION, _MEASURED, _HAS_PERSPECTIVE = range(4)
_TURN, _RESIDUAL, _DEFORMATION = slice(4, 7), slice(7, 10), slice(10, 15)

_FROZEN = "it is frozen, or the camera turns without it"
_UNRELATED = "they are unrelated; check the topic, its axes and attitude_offset"


class AttitudeCheck:
    """Uses only stamps, and no clock, so that live and replayed inputs give the same verdict."""

    def __init__(self, attitude_sigma: float) -> None:
        self.fault = ""
        """The likely cause while the attitude is contradicted, or else an empty string."""
        self.rate_error = 0.0
        """A bound in rad/s of the line-of-sight rate that an undetected fault may cause."""
        self.history = BearingHistory()
        self._attitude_variance = attitude_sigma**2
        self._estimator: ImageRotationEstimator | None = None
        self._steps = np.zeros((WINDOW_SAMPLES, _DEFORMATION.stop))
        self._stamp = self._jump_stamp = self._comparison_stamp = -math.inf
        self._rotation = np.eye(3)  # at `_stamp`, the latest sample
        self._homography: np.ndarray | None = None  # since `_stamp`
        self._relative_error = _UNVERIFIED_ERROR
        self._was_verified = self._image_agrees = self._needs_bearings = self._needs_verdict = False
        self._contradiction_time = self._recovery_fraction = self._comparison_interval = 0.0
        self._revealing_axis = np.zeros(3)
        self._cause_votes: defaultdict[str, float] = defaultdict(float)

    def add_frame(
        self, stamp: float, camera: Camera, rotation: np.ndarray | None, warp: np.ndarray | None
    ) -> None:
        """`warp` is the homography from the previous frame, and `rotation` is optical to fixed."""
        self._needs_bearings = self._needs_verdict = False
        is_chained = warp is not None and self._homography is not None
        self._homography = warp @ self._homography if is_chained else None  # type: ignore[operator]
        if rotation is None or stamp - self._stamp < _MIN_STEP_S:
            return
        self._append_step(stamp, camera, rotation)
        self._needs_bearings = True
        if stamp - self._comparison_stamp >= _MIN_COMPARISON_INTERVAL_S:
            self._comparison_interval = min(stamp - self._comparison_stamp, _FAULT_DELAY_S / 1.5)
            self._comparison_stamp = stamp
            self._compare_image(camera)

    def add_bearings(
        self, tracks: list[Track], rays: np.ndarray, variances: np.ndarray, max_loomings: np.ndarray
    ) -> None:
        """Takes the (N, 3) optical `rays` of the `tracks` of that frame, and their variances."""
        if self._needs_bearings:
            times, ids = self._steps[:, _STAMP], [track.id for track in tracks]
            self.history.add_sample(times, ids, rays @ self._rotation.T, variances, max_loomings)
        if self._needs_verdict:
            self._compare_tracks({track.id for track in tracks if track.confirmed})

    def allows_clear(self, result: Straightness) -> bool:
        """Returns whether there is evidence that a track's line-of-sight rate is its own."""
        if self.fault or not result.is_smooth:
            return False
        if self._image_agrees:
            return True
        is_verified = self._relative_error < _UNVERIFIED_ERROR
        return result.is_straight and (is_verified or result.duration > _MIN_TRACK_DURATION_S)

    def _append_step(self, stamp: float, camera: Camera, rotation: np.ndarray) -> None:
        steps, duration = self._steps, stamp - self._stamp
        turn, step = self._rotation.T @ rotation, steps[-1]
        steps[:-1] = steps[1:]
        steps[:-1, _STAMP] -= duration
        step[:], step[_DURATION], step[_TURN] = 0, duration, cv2.Rodrigues(turn)[0][:, 0]
        # Interpolation can spread a jump over two steps.
        if duration > WINDOW_S or self._stamp == self._jump_stamp or self._detect_jump(stamp):
            steps[:], self.history = 0, BearingHistory()
            steps[:-1, _STAMP] = -2 * WINDOW_S
        elif self._homography is not None:
            if self._estimator is None or self._estimator.camera is not camera:
                self._estimator = ImageRotationEstimator(camera)
            residual = self._estimator.compute_residual(self._homography, turn)
            if math.isfinite(residual.sum()):
                step[_RESIDUAL.start :], step[_MEASURED] = residual, 1
                step[_HAS_PERSPECTIVE] = self._homography[2, :2].any()
        self._stamp, self._rotation, self._homography = stamp, rotation, np.eye(3)

    def _detect_jump(self, stamp: float) -> bool:
        """Returns whether the latest step is an isolated outlier, as at a heading reset."""
        turns = self._steps[:, _TURN]
        change = math.dist(turns[-1].tolist(), turns[-2].tolist())
        if change < _MIN_JUMP or stamp - self._jump_stamp < _MIN_JUMP_INTERVAL_S:
            return False
        changes = np.linalg.norm(np.diff(turns[self._steps[:, _DURATION] > 0], axis=0), axis=1)
        if len(changes) < 3 or change < _JUMP_RATIO * np.median(changes):
            return False
        self._jump_stamp = stamp
        return True

    def _compare_image(self, camera: Camera) -> None:
        steps = self._steps[self._steps[:, _STAMP] > -WINDOW_S]
        recent = steps[min((steps[:, _STAMP] <= -_STEADY_DURATION_S).sum(), len(steps) - 1) :]
        steady_fault = self._update_rate_error(recent)
        measured = steps[:, _MEASURED] > 0
        first = max(int(measured.argmax()) - 1, 0)
        steps, measured = steps[first:], measured[first:]
        times, count = steps[:, _STAMP], np.count_nonzero(measured)
        self._image_agrees, self._needs_verdict = False, True
        if (
            count < max(MIN_SAMPLES - 1, _MIN_MEASURED_FRACTION * (len(steps) - 1))
            or -times[0] < _MIN_IMAGE_DURATION_S
            or not recent[:, _MEASURED].any()
        ):
            return
        increments = steps[:, _TURN.start :]
        if count < len(steps) - 1:  # translation continues through a step without a homography
            rate = increments[:, 3:].sum(0) / steps[measured, _DURATION].sum()
            increments[~measured, 3:] = steps[~measured, _DURATION, None] * rate
        angles = increments.cumsum(0)
        short_term = fit_trend(times, np.ones((1, len(times))), angles[None]).residuals[0]
        image_sigma = max(_IMAGE_SIGMA_PX / camera.matrix[0, 0], _MIN_SIGMA)
        noise = 3 * (self._attitude_variance + image_sigma**2)
        attitude, residual = short_term[:, :3], short_term[:, 3:6]
        variances = _compute_variances(attitude, residual)
        if not steady_fault and _is_within_tolerance(*variances, noise):
            self._record_agreement(attitude, variances, noise)
            # The trend absorbs any rotation in a short window, so the mean rates must agree too.
            is_long = float(-times[0]) > _MIN_TRACK_DURATION_S
            max_residual = _MIN_STEADY_ERROR / 2 * float(recent[:, _DURATION].sum())
            self._image_agrees = is_long or math.hypot(*recent[:, _RESIDUAL].sum(0)) < max_residual
            self._needs_verdict = False
            return
        # A similarity transform lacks the perspective terms, so its deformation is no evidence.
        min_noise, translation_misfit = 3 * self._attitude_variance + _MIN_SIGMA**2, 1.0
        if steps[:, _HAS_PERSPECTIVE].sum() > count / 2:
            translation_misfit = _fit_translation(residual, short_term[:, -3:], min_noise)
        max_unexplained = (
            _MIN_UNEXPLAINED + (_MAX_UNEXPLAINED - _MIN_UNEXPLAINED) * translation_misfit
        )
        observed = angles[:, :3] + angles[:, 3:6]
        cause = identify_fault(
            times, angles[:, :3], observed, np.eye(3), min_noise, max_unexplained
        )
        cause = cause or steady_fault
        if not cause and translation_misfit > 0.5:
            # Translation along one line adds rotation about one axis only.
            second_variance = np.linalg.eigvalsh(residual.T @ residual)[1] / (len(times) - 3)
            is_frozen = variances[0] < noise < 2 * second_variance
            cause = _FROZEN if is_frozen else _classify_gross_error(*variances, noise)
        self._record_contradiction("image motion", cause, attitude, residual)

    def _update_rate_error(self, steps: np.ndarray) -> str:
        """Compares the mean rates of `steps`, and returns the cause of a steady disagreement."""
        total = steps.sum(0).tolist()
        duration = max(total[_DURATION], _MIN_STEP_S)
        noise_rate = (6 * self._attitude_variance) ** 0.5 / duration
        rate = max(math.hypot(*total[_TURN]) / duration - noise_rate, 0)
        error, cause = self._relative_error * rate, ""
        if total[_MEASURED] >= max(_MIN_MEASURED_FRACTION * len(steps), 2):
            duration *= total[_MEASURED] / len(steps)
            residual_rate = max(math.hypot(*total[_RESIDUAL]) / duration - noise_rate, 0)
            deformation_rate = math.hypot(*total[_DEFORMATION]) / duration
            unexplained_rate = residual_rate - _DEFORMATION_GAIN * deformation_rate
            error = residual_rate if unexplained_rate > 0 else min(error, residual_rate)
            if unexplained_rate > _MIN_STEADY_ERROR + _RELATIVE_TOLERANCE * rate:
                cause = _FROZEN if rate < 0.1 * residual_rate else _UNRELATED
        decay = math.exp(-self._comparison_interval / _ERROR_TIME_CONSTANT_S)
        self.rate_error = max(error, decay * self.rate_error)
        return cause

    def _compare_tracks(self, confirmed_ids: set[int]) -> None:
        """Lets the confirmed tracks decide, if the image motion of this frame did not."""
        results, weight_sums = list(self.history.results.items()), self.history.weights.sum(1)
        candidates = [
            (not result.is_smooth, -weight_sums[row], row)
            for row, (track_id, result) in enumerate(results)
            if track_id in confirmed_ids and result.duration > _MIN_TRACK_DURATION_S
        ]
        # One smooth bearing shows that the others manoeuvre, so the smooth ones are first.
        for _, _, row in sorted(candidates)[:_MAX_COMPARED_TRACKS]:
            if self._compare_track(row, results[row][1], weight_sums[row]):
                return

    def _compare_track(self, row: int, course: Straightness, weight_sum: float) -> bool:
        """Returns whether the track in `row` of the history is evidence for or against."""
        observed = self.history.weights[row] > 0
        times, angles = self._steps[observed, _STAMP], self._steps[:, _TURN].cumsum(0)[observed]
        rays = self.history.directions[row, observed] @ self._rotation
        ray = rays[-1]
        projector = np.eye(3) - np.outer(ray, ray)
        errors = rays @ np.cross(np.eye(3), ray)  # the rotations that would hold the bearing
        series = np.hstack([angles @ projector, errors])[None]
        short_term = fit_trend(times, np.ones((1, len(times))), series).residuals[0]
        attitude, residual = short_term[:, :3], short_term[:, 3:]
        variances, noise = _compute_variances(attitude, residual), 2 * len(times) / weight_sum
        # The variances of the detections are upper estimates, so the white noise is also measured.
        white_noise = np.mean(np.diff(residual, 2, axis=0) ** 2) / 2
        noise = min(noise, max(_WHITE_NOISE_FACTOR * white_noise, 2 * self._attitude_variance))
        if _is_within_tolerance(*variances, noise):
            if is_excited := variances[2] < _VERIFYING_RATIO * variances[0]:
                self._record_agreement(attitude, variances, noise)
            return is_excited
        if self._was_verified and variances[2] < course.model_error**2:
            return False
        if variances[1] < 0.1 * variances[0]:  # fixed to the camera, as dirt is
            return False
        if len(times) / weight_sum > _MAX_TRACK_SIGMA**2:  # a near object, whose box is unsteady
            return False
        if np.abs(angles - angles[0]).max() < 1e-9:
            cause = "" if course.is_smooth else _FROZEN
        else:
            cause = identify_fault(
                times,
                angles,
                angles @ projector + errors,
                projector,
                noise / _WHITE_NOISE_FACTOR,
                _MAX_UNEXPLAINED,
            )
            cause = cause or ("" if course.is_smooth else _classify_gross_error(*variances, noise))
        weight = _VERIFIED_TRACK_WEIGHT if self._was_verified else 1.0
        self._record_contradiction("the tracks' bearings", cause, attitude, residual, weight)
        return bool(cause)

    def _record_agreement(
        self, attitude: np.ndarray, variances: tuple[float, ...], noise: float
    ) -> None:
        self._contradiction_time = 0.0
        if variances[2] < _VERIFYING_RATIO * variances[0]:
            excess = max(variances[2] - noise, 0) / variances[0]
            self._relative_error = math.sqrt(excess + _MIN_RELATIVE_ERROR**2)
            self._was_verified = True
        if self.fault:  # a fault can hide during rotation about other axes
            revealing_variance = np.mean((attitude @ self._revealing_axis) ** 2)
            is_excited = revealing_variance > _SIGNIFICANT_RATIO * noise / 3
            duration = _RECOVERY_S if is_excited else _UNEXCITED_RECOVERY_S
            self._recovery_fraction += self._comparison_interval / duration
            if self._recovery_fraction >= 1:
                self.fault = ""
        else:
            self._cause_votes.clear()

    def _record_contradiction(
        self,
        source: str,
        cause: str,
        attitude: np.ndarray,
        residual: np.ndarray,
        weight: float = 1.0,
    ) -> None:
        """An empty `cause` is a disagreement that no fault explains, such as parallax."""
        if not cause:
            return
        self._relative_error, self._needs_verdict = _UNVERIFIED_ERROR, False
        self._recovery_fraction = 0.0
        self._contradiction_time += weight * self._comparison_interval
        # Rotation about several axes distinguishes the causes, so recent and specific ones prevail.
        votes = self._cause_votes
        votes[cause] = 0.05 if cause == _UNRELATED else votes[cause] + 1
        for key in votes:
            votes[key] *= _VOTE_DECAY
        if self._contradiction_time > _FAULT_DELAY_S:
            cause = max(votes, key=votes.__getitem__)
            self.fault = f"the attitude disagrees with {source}: {cause}"
            self._revealing_axis = np.linalg.svd((attitude + residual).T @ residual)[0][:, 0]


def _compute_variances(attitude: np.ndarray, residual: np.ndarray) -> tuple[float, float, float]:
    """Returns the variances of the attitude's rotation, the observed one and their difference."""
    parts = attitude, attitude + residual, residual
    first, second, third = (float(np.vdot(part, part)) / (len(part) - 3) for part in parts)
    return first, second, third


def _is_within_tolerance(attitude: float, observed: float, residual: float, noise: float) -> bool:
    return residual < _SIGNIFICANT_RATIO * noise + _RELATIVE_TOLERANCE**2 * max(attitude, observed)


def _classify_gross_error(attitude: float, observed: float, residual: float, noise: float) -> str:
    """Motion that is added to a correct attitude's has less variance than their sum."""
    is_gross = attitude > 2 * _SIGNIFICANT_RATIO * noise and residual > max(attitude, observed)
    return _UNRELATED if is_gross and observed < 4 * attitude else ""


def _fit_translation(residual: np.ndarray, deformation: np.ndarray, noise: float) -> float:
    """Returns the fraction of `residual`, above the noise, that `deformation` does not explain."""
    explained = (residual * deformation).sum(0) ** 2 / ((deformation**2).sum(0) + 1e-18)
    excess = np.vdot(residual, residual) - noise * (len(residual) - 3)
    return float(np.clip(1 - explained.sum() / max(excess, 1e-18), 0, 1))
