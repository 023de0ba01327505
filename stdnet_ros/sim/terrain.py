"""Level flight over a photograph of the ground, toward scenery at infinity."""

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.core.boxes import make_scaling, to_opencv_homography
from stdnet_ros.core.camera import Camera

_TEXEL_SIZE = 0.12  # metres
_FADE_DEPRESSIONS = 0.06, 0.1  # radians below the horizon; more distant ground would alias


class GroundPlane:
    """The ground `height` metres below a level camera that moves at `speed` m/s.

    The direction of flight is random, from straight ahead to sideways.
    """

    def __init__(
        self, rng: Generator, photo: np.ndarray, camera: Camera, height: float, speed: float
    ) -> None:
        texture = cv2.GaussianBlur(cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY), (0, 0), 0.7, sigmaY=3)
        texture = np.hstack([texture, texture[:, ::-1]])
        self._texture, self._camera = np.vstack([texture, texture[::-1]]), camera
        heading = rng.choice([0, rng.uniform(-np.pi / 2, np.pi / 2)])
        self._height, self._velocity = height, speed * np.array([np.sin(heading), np.cos(heading)])

    def composite_onto(self, image: np.ndarray, rotation: np.ndarray, stamp: float) -> None:
        """Draws the ground. `rotation` maps the level optical frame to the camera's."""
        to_ray = rotation.T @ np.linalg.inv(self._camera.matrix)
        (height, width), (near, far) = image.shape, _FADE_DEPRESSIONS[::-1]
        x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
        x_slope, y_slope, offset = (to_ray[1] / (near - far)).tolist()
        alpha = (x_slope * x + (offset - far / (near - far))) + y_slope * y
        top = int((alpha[:, [0, -1]].max(1) <= 0).sum())
        if top == height:
            return
        to_ground = np.array([[self._height, 0, 0], [0, 0, self._height], [0, 1, 0]])
        to_texture = make_scaling(1 / _TEXEL_SIZE, *(stamp * self._velocity / _TEXEL_SIZE))
        warp = to_opencv_homography(to_texture @ to_ground @ to_ray @ make_scaling(1, 0, top))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        ground = cv2.warpPerspective(
            self._texture, warp, (width, height - top), flags=flags, borderMode=cv2.BORDER_WRAP
        )
        alpha = alpha[top:].clip(0, 1)
        image[top:] = cv2.blendLinear(ground, image[top:], alpha, 1 - alpha)
