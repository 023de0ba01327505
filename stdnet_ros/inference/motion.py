"""Image motion between two frames, for alignment and association. It is not camera rotation."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from stdnet_ros.core.boxes import make_scaling

MAX_WORKING_PIXELS = 2**17
"""Motion is estimated on the first pyramid level of at most this many pixels."""

_GRID = (6, 10)  # rows and columns; one corner per cell spreads the corners
_MIN_CORNER_STRENGTH = 3
_MIN_INLIERS = 6
_MIN_SPREAD = 0.12  # standard deviation, as a fraction of the frame's side
_MAX_ERROR = 0.6  # reprojection error, in working pixels
_FLOW_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02)


@dataclass(frozen=True, eq=False)
class MotionEstimate:
    homography: np.ndarray | None
    """From the previous frame's pixels to the current frame's; None without well-spread inliers."""
    alignment: np.ndarray | None
    """The homography to warp by; None if the fit failed, and the identity on a featureless sky."""
    corners: np.ndarray | None = None
    """The tracked corners in the current frame, if `homography` is valid."""


def estimate_motion(
    previous: np.ndarray,
    current: np.ndarray,
    scale: int,
    excluded_boxes: np.ndarray,
    corners: np.ndarray | None = None,
) -> MotionEstimate:
    """Fits a homography between two luma images that were downsampled by `scale`.

    `excluded_boxes` and the result are in source pixels. `corners` from the last estimate save
    the detection of new ones.
    """
    if corners is None:
        corners = _detect_corners(previous, excluded_boxes / scale)
    if len(corners) < _MIN_INLIERS:
        return MotionEstimate(None, np.eye(3))
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        previous, current, corners, corners.copy(), winSize=(8, 8), maxLevel=3,
        criteria=_FLOW_CRITERIA,
    )  # fmt: skip
    start, end = corners[status.ravel() > 0], moved[status.ravel() > 0]
    homography, is_spread = _fit_homography(start + 0.5, end + 0.5, previous.shape[::-1])
    if homography is None:
        return MotionEstimate(None, None)
    homography = make_scaling(scale) @ homography @ make_scaling(1 / scale)
    if is_spread:
        return MotionEstimate(homography, homography, end)
    return MotionEstimate(None, homography)


def _detect_corners(image: np.ndarray, excluded_boxes: np.ndarray) -> np.ndarray:
    """(N, 2): the strongest corner of each grid cell, searching every second pixel."""
    rows, columns = _GRID
    height, width = (image.shape[0] // 2 - 2) // rows, (image.shape[1] // 2 - 2) // columns
    if min(height, width) < 1:
        return np.empty((0, 2), np.float32)
    image = image[: 2 * (rows * height + 2) : 2, : 2 * (columns * width + 2) : 2].copy()
    # Moravec's measure: the minimum contrast over four directions, which is 0 along an edge.
    inner = image[1:-1, 1:-1]
    strength = cv2.absdiff(inner, image[1:-1, 2:])
    for neighbour in (image[2:, 1:-1], image[2:, 2:], image[2:, :-2]):
        cv2.min(strength, cv2.absdiff(inner, neighbour), dst=strength)
    strength = cv2.blur(strength, (2, 2))
    for x1, y1, x2, y2 in excluded_boxes.tolist():
        top, left = max(int(y1 - 7) // 2, 0), max(int(x1 - 7) // 2, 0)
        strength[top : int(y2 + 5) // 2, left : int(x2 + 5) // 2] = 0
    cells = strength.reshape(rows, height, columns, width).swapaxes(1, 2)
    cells = cells.reshape(rows * columns, -1)
    best = cells.argmax(1) + np.arange(0, cells.size, height * width)
    return _get_grid_points(height, width).take(best[cells.take(best) >= _MIN_CORNER_STRENGTH], 0)


@lru_cache(8)
def _get_grid_points(cell_height: int, cell_width: int) -> np.ndarray:
    """The coordinates of the pixels that `_detect_corners` searches, in cell order."""
    row, column, y, x = np.indices((*_GRID, cell_height, cell_width), np.float32).reshape(4, -1)
    return 2 * np.column_stack([column * cell_width + x + 1, row * cell_height + y + 1])


def _fit_homography(
    start: np.ndarray, end: np.ndarray, size: tuple[int, ...]
) -> tuple[np.ndarray | None, bool]:
    """The homography from `start` to `end`, and whether its inliers spread over the frame."""
    min_inliers = max(_MIN_INLIERS, 0.4 * len(start))
    if len(start) < min_inliers:
        return None, False
    if len(start) >= 16:
        homography, inliers = cv2.findHomography(start, end, cv2.USAC_FAST, _MAX_ERROR, maxIters=60)
        if homography is not None and inliers.sum() >= max(min_inliers, 12):
            minor_spread, _ = _compute_spread(start[inliers.ravel() > 0], size)
            if minor_spread > _MIN_SPREAD and _is_plausible(homography, size):
                return homography, True
    # Collinear corners, as on a horizon, determine only a similarity transform.
    similarity, inliers = cv2.estimateAffinePartial2D(
        start, end, ransacReprojThreshold=_MAX_ERROR, maxIters=60, refineIters=3
    )
    if similarity is None or inliers.sum() < min_inliers:
        return None, False
    homography = np.vstack([similarity, [0, 0, 1]])
    if not _is_plausible(homography, size):
        return None, False
    return homography, _compute_spread(start[inliers.ravel() > 0], size)[1] > _MIN_SPREAD


def _compute_spread(points: np.ndarray, size: tuple[int, ...]) -> tuple[float, float]:
    """The standard deviations along the minor and major axes, as fractions of the frame."""
    major, minor = cv2.PCACompute2(points / size, np.empty(0))[2].ravel().tolist()
    return abs(minor) ** 0.5, abs(major) ** 0.5


def _is_plausible(homography: np.ndarray, size: tuple[int, ...]) -> bool:
    """Whether `homography` roughly preserves the frame's shape, as between consecutive frames."""
    before = (0, 0), (size[0], 0), size, (0, size[1])
    after = project_corners(homography, *size)
    for axis in 0, 1:
        shifts = [moved[axis] - corner[axis] for corner, moved in zip(before, after, strict=True)]
        if not all(abs(shift - sum(shifts) / 4) < 0.2 * max(size) for shift in shifts):
            return False
    return True


def project_corners(homography: np.ndarray, width: int, height: int) -> list[list[float]]:
    """A frame's corners after `homography`, clockwise from the top left."""
    corners = np.array([[[0, 0], [width, 0], [width, height], [0, height]]], float)
    return cv2.perspectiveTransform(corners, homography)[0].tolist()
