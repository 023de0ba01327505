"""A calibrated camera maps pixels to rays in its optical frame (x right, y down, z forward)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.polynomial.polynomial import polyval

from stdnet_ros.core.boxes import make_scaling, transform_points
from stdnet_ros.errors import StdnetError

# Drivers publish up to OpenCV's 14 coefficients under the name of either polynomial model.
_MAX_TERMS = {"plumb_bob": 14, "rational_polynomial": 14, "equidistant": 4, "fisheye": 4}
# OpenCV's default of five iterations leaves errors of degrees in the corners of a wide lens.
_undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 0.01)
_FOCAL_LENGTH_BOUNDS = 0.12, 200.0  # in image widths: a pinhole of 153 to 0.3 degrees
_MAX_PRINCIPAL_POINT_OFFSET = 0.15  # of the image; K for 720p on a 1080p image gives 0.167
_MAX_SKEW = 0.05  # of the focal length


@dataclass(frozen=True, eq=False)
class Camera:
    width: int
    height: int
    matrix: np.ndarray
    """K, for pixel coordinates whose origin is the image's top-left corner."""
    distortion: np.ndarray | None = None
    """OpenCV's coefficients; None if there is no distortion."""
    fisheye: bool = False
    cropped: bool = False
    """The image is a region of the sensor, so its principal point can be anywhere."""

    @classmethod
    def pinhole(cls, width: int, height: int, degrees: float) -> "Camera":
        """Creates a camera without distortion, whose horizontal field of view is `degrees`."""
        if not 0 < degrees < 180:
            raise StdnetError(f"a pinhole's field of view is 0 to 180 degrees, not {degrees}")
        focal = width / 2 / np.tan(np.radians(degrees) / 2)
        return cls(width, height, make_scaling(focal, width / 2, height / 2))

    @classmethod
    def from_info(cls, info: Any, rectified: bool = False) -> "Camera | None":
        """Creates a camera from a `sensor_msgs/CameraInfo`, or returns None if K is zero."""
        matrix, terms = np.reshape(info.k, (3, 3)), np.array(info.d, float)
        if not matrix[0, 0]:
            return None
        model = info.distortion_model.lower()
        if rectified:
            matrix = np.reshape(info.p, (3, 4))[:, :3] if info.p[0] else matrix
            model, terms = "", terms[:0]
        if model not in _MAX_TERMS and terms.any():
            raise StdnetError(
                f"the distortion model {model!r} is not one of {', '.join(_MAX_TERMS)}"
            )
        max_count = _MAX_TERMS.get(model, 0)
        if terms[max_count:].any() or not np.isfinite([*matrix.flat, *terms]).all():
            raise StdnetError("the calibration has too many terms, or one that is not finite")
        if min(matrix[0, 0], matrix[1, 1]) <= 0:
            raise StdnetError("the calibration's focal lengths must be positive")
        terms, fisheye = np.pad(terms, (0, max_count))[:max_count], max_count == 4
        distortion = terms if fisheye or terms.any() else None
        matrix = make_scaling(1, 0.5, 0.5) @ np.vstack([matrix[:2], [*matrix[2, :2], 1]])
        sensor = cls(info.width, info.height, matrix, distortion, fisheye)
        if sensor.calibration_error:
            raise StdnetError(sensor.calibration_error)
        roi, binning_x, binning_y = info.roi, info.binning_x or 1, info.binning_y or 1
        matrix = make_scaling(1, -roi.x_offset, -roi.y_offset) @ sensor.matrix
        return cls(
            (roi.width or info.width) // binning_x,
            (roi.height or info.height) // binning_y,
            np.diag([1 / binning_x, 1 / binning_y, 1]) @ matrix,
            distortion,
            fisheye,
            cropped=bool(roi.width or roi.height),
        )

    @cached_property
    def calibration_error(self) -> str:
        """Why no real camera of this size has this calibration, or an empty string."""
        matrix, size = np.asarray(self.matrix, float), np.array([self.width, self.height])
        prefix = f"the calibration is implausible for {self.width}x{self.height}: "
        if matrix.shape != (3, 3) or not np.isfinite(matrix).all() or size.min() <= 0:
            return prefix + "it needs an image size and a finite 3x3 K"
        (fx, skew, cx), (lower, fy, cy), last_row = matrix.tolist()
        if any([lower, *last_row[:2]]) or abs(skew) > _MAX_SKEW * abs(fx):
            return prefix + "K is not [fx 0 cx; 0 fy cy; 0 0 1]; it may be transposed"
        low, high = np.multiply(_FOCAL_LENGTH_BOUNDS, self.width)
        if not (low <= fx and (self.cropped or fx <= high) and 1 / 3 <= fy / fx <= 3):
            return prefix + f"the focal lengths are {fx:.4g} and {fy:.4g}; they must be in pixels"
        if self.cropped:
            return ""
        if np.abs((cx, cy) / size - 0.5).max() > _MAX_PRINCIPAL_POINT_OFFSET:
            return prefix + (
                f"the principal point ({cx:.0f}, {cy:.0f}) is far from the centre; "
                "K may be for another resolution, and a crop needs `roi`"
            )
        pixels = size * np.array([[0.25, 0.5], [0.75, 0.5], [0.5, 0.25], [0.5, 0.75]])
        if not np.abs(self.project_rays(self.unproject_pixels(pixels)) - pixels).max() < 1:
            return prefix + "the distortion cannot be inverted near the centre"
        return ""

    @cached_property
    def field_of_view(self) -> tuple[float, float]:
        """The horizontal and vertical angles through the image's centre, in radians."""
        x, y = self.width / 2, self.height / 2
        rays = self.unproject_pixels(np.array([[x, y], [0, y], [2 * x, y], [x, 0], [x, 2 * y]]))
        left, right, top, bottom = np.arccos(rays[1:] @ rays[0]).tolist()
        return left + right, top + bottom

    def unproject_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the (N, 3) unit rays of (N, 2) `pixels`."""
        rays = np.ones((len(pixels), 3))
        if self.distortion is None or self.fisheye or not len(pixels):
            rays[:, :2] = pixels @ self._inverse[:2, :2].T + self._inverse[:2, 2]
        else:
            rays[:, :2] = _undistort(
                pixels[:, None], self.matrix, self.distortion, R=None, P=None, criteria=_CRITERIA
            ).reshape(-1, 2)
        if self.fisheye:  # cv2.fisheye is limited to 90 degrees from the optical axis
            radius = np.hypot(*rays[:, :2].T).clip(min=1e-12)
            angle = np.interp(radius, *self._radius_and_angle)
            rays[:, 2] = radius / np.tan(angle)
        return rays / np.linalg.norm(rays, axis=1, keepdims=True)

    def project_rays(self, rays: np.ndarray) -> np.ndarray:
        """Returns the (N, 2) pixels of (N, 3) `rays`."""
        if self.fisheye:
            off_axis = np.hypot(*rays[:, :2].T).clip(min=1e-12)
            radius = np.interp(np.arctan2(off_axis, rays[:, 2]), *self._radius_and_angle[::-1])
            return transform_points(self.matrix, rays[:, :2] * (radius / off_axis)[:, None])
        if self.distortion is None:
            return transform_points(self.matrix, rays[:, :2] / rays[:, 2:])
        zeros = np.zeros(3)
        return cv2.projectPoints(rays, zeros, zeros, self.matrix, self.distortion)[0].reshape(-1, 2)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.matrix)

    @cached_property
    def _radius_and_angle(self) -> tuple[np.ndarray, np.ndarray]:
        """A lookup table of the equidistant model, over the range where it is monotonic."""
        assert self.distortion is not None
        angle = np.linspace(0, 3, 2000)
        radius = angle * polyval(angle**2, [1, *self.distortion])
        end = np.append(np.diff(radius) <= 0, True).argmax() + 1
        return radius[:end], angle[:end]
