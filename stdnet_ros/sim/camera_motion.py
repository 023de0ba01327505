"""A pinhole camera with a 60 degree field of view that shakes and drifts sideways."""

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.core.boxes import make_scaling, to_opencv_homography
from stdnet_ros.core.camera import Camera


class CameraMotion:
    """Each rotation axis is a slow plus a fast sinusoid; the slow amplitude is `shake_deg`."""

    def __init__(self, rng: Generator, shake_deg: float, width: int, height: int) -> None:
        self.calibration, self._amplitude = Camera.pinhole(width, height, 60), np.radians(shake_deg)
        self._frequency = rng.uniform(0.6, 1.4, (2, 4)) * [[1.1], [4.0]]
        self._phase = rng.uniform(0, 7, (2, 4))

    def get_rotation(self, stamp: float) -> np.ndarray:
        """Returns the (3, 3) rotation from the static optical frame to the moving one."""
        slow, fast = self._evaluate_sinusoids(stamp)
        return cv2.Rodrigues(slow[:3] + 0.25 * fast[:3])[0]

    def __call__(self, stamp: float, parallax: float = 0.0) -> np.ndarray:
        """Returns the homography from static to moving pixels. `parallax` is 0 at infinity."""
        drift = make_scaling(1, 1.5 * parallax * self._evaluate_sinusoids(stamp)[0, 3])
        intrinsics = self.calibration.matrix
        return intrinsics @ self.get_rotation(stamp) @ drift @ np.linalg.inv(intrinsics)

    def warp_layer(
        self, layer: np.ndarray, margin: int, stamp: float, parallax: float = 0.0
    ) -> np.ndarray:
        """Returns the camera's view of `layer`, which extends `margin` pixels beyond each edge."""
        warp = to_opencv_homography(self(stamp, parallax) @ make_scaling(1, -margin, -margin))
        size = self.calibration.width, self.calibration.height
        return cv2.warpPerspective(layer, warp, size, borderMode=cv2.BORDER_REFLECT)

    def _evaluate_sinusoids(self, stamp: float) -> np.ndarray:
        return self._amplitude * np.sin(self._frequency * stamp + self._phase)
