"""Measures the camera's rotation in a bag, and aligns the bag's attitude to it."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation
from tqdm import tqdm

from stdnet_ros.core.camera import Camera
from stdnet_ros.core.image import LumaConverter
from stdnet_ros.core.types import AttitudeSample
from stdnet_ros.errors import StdnetError
from stdnet_ros.io.sources import Frame, FrameSource
from stdnet_ros.tracking.alignment import Alignment, estimate_alignment

_MAX_RATE_HZ, _MAX_INTERVAL_S = 15.0, 0.5
_MAX_WORKING_PIXELS = 2**18
_MAX_CORNERS, _MIN_CORNERS, _MIN_SPREAD = 200, 12, 0.1  # the spread is a fraction of the width
_MAX_ROUND_TRIP_PX = 0.5
_DEGREES_OF_FREEDOM = 3
_FLOW_OPTIONS = {"winSize": (15, 15), "maxLevel": 4}


def measure_turn(previous: np.ndarray, current: np.ndarray, camera: Camera) -> np.ndarray | None:
    """Returns the camera's rotation vector between two luma images, or None without texture.

    The images may be smaller than `camera`'s.
    """
    height, width = previous.shape
    start = cv2.goodFeaturesToTrack(previous, _MAX_CORNERS, 0.002, max(width / 25, 1))
    if start is None:
        return None
    end, is_tracked, _ = cv2.calcOpticalFlowPyrLK(previous, current, start, None, **_FLOW_OPTIONS)
    back, is_reversed, _ = cv2.calcOpticalFlowPyrLK(current, previous, end, None, **_FLOW_OPTIONS)
    valid = (is_tracked & is_reversed > 0) & (
        np.linalg.norm(back - start, axis=2) < _MAX_ROUND_TRIP_PX
    )
    start, end = start[valid], end[valid]
    if len(start) < _MIN_CORNERS or start.std(0).max() < _MIN_SPREAD * width:
        return None
    scale = np.array([camera.width / width, camera.height / height])
    before, after = (camera.unproject_pixels((points + 0.5) * scale) for points in (start, end))
    return _fit_rotation(before, after)


def _fit_rotation(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Returns the rotation vector that maps the (N, 3) rays `after` to `before`.

    The errors are fitted as a Student's t distribution with a full covariance, which rejects
    moving objects and gives less weight to the direction of parallax.
    """
    turn, weights = Rotation.align_vectors(before, after)[0], np.ones(len(before))
    jacobian = np.dstack([np.cross(axis, before)[:, :2] for axis in np.eye(3)])
    for _ in range(10):
        errors = (before - turn.apply(after))[:, :2]
        covariance = errors.T * weights @ errors / weights.sum() + 1e-12 * np.eye(2)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        errors = errors @ whitening.T
        weights = 1 / (_DEGREES_OF_FREEDOM + (errors**2).sum(1))
        system = np.dstack([whitening @ jacobian, errors]) * weights[:, None, None] ** 0.5
        system = system.reshape(-1, 4)
        turn = (
            Rotation.from_rotvec(np.linalg.lstsq(system[:, :3], system[:, 3], rcond=None)[0]) * turn
        )
    return turn.as_rotvec()


def align_source(source: FrameSource, rectified: bool = False, offset: float = 0.0) -> Alignment:
    """Searches near `offset` seconds, and near the offset that the arrival times suggest."""
    to_luma, previous = LumaConverter(), None
    samples: list[AttitudeSample] = []
    intervals, turns, latencies = [], [], []
    frames = source.read_frames(rate=_MAX_RATE_HZ)
    for frame in tqdm(frames, "aligning", disable=None, leave=False):
        samples += [sample for sample in frame.attitudes if 0.9 < np.linalg.norm(sample[1]) < 1.1]
        if (camera := _read_camera(frame, rectified)) is None:
            continue
        luma = to_luma(frame.image)
        while luma.size > _MAX_WORKING_PIXELS:
            luma = cv2.resize(luma, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        latencies.append(frame.log_time_ns / 1e9 - frame.stamp)
        if previous and frame.stamp <= previous[0]:
            continue
        if (
            previous
            and frame.stamp - previous[0] <= _MAX_INTERVAL_S
            and previous[1].shape == luma.shape
            and (turn := measure_turn(previous[1], luma, camera)) is not None
        ):
            intervals.append((previous[0], frame.stamp))
            turns.append(turn)
        previous = frame.stamp, luma
    if not latencies:
        raise StdnetError(f"{source.path}: alignment needs a calibration; see --camera-info")
    if not samples:
        raise StdnetError(f"{source.path}: alignment needs an attitude topic; see --attitude")
    stamps, quaternions, log_times_ns = map(np.array, zip(*samples, strict=True))
    clock_offset = float(np.median(log_times_ns / 1e9 - stamps) - np.median(latencies))
    offsets = [offset] if abs(clock_offset - offset) < 1 else [offset, clock_offset]
    return estimate_alignment(np.array(intervals), np.array(turns), stamps, quaternions, offsets)


def _read_camera(frame: Frame, rectified: bool) -> Camera | None:
    camera = None if frame.camera_info is None else Camera.from_info(frame.camera_info, rectified)
    if camera and (camera.width, camera.height) != frame.size:
        raise StdnetError(
            f"the calibration is for {camera.width}x{camera.height}, "
            f"but the image is {frame.size[0]}x{frame.size[1]}"
        )
    return camera
