"""Splits the image motion that attitude does not explain into a rotation and a deformation."""

import numpy as np

from stdnet_ros.core.boxes import transform_points
from stdnet_ros.core.camera import Camera

_GRID = np.dstack(np.meshgrid(*[[0.25, 0.5, 0.75]] * 2)).reshape(-1, 2)  # fractions of the image
# An orthonormal basis of the symmetric matrices with zero trace. The last three are the
# deformations that accompany an apparent rotation about x, y and z.
_DEFORMATIONS = [np.diag([1, -1, 0]) / 2**0.5, np.diag([1, 1, -2]) / 6**0.5] + [
    np.abs(np.cross(np.eye(3), axis)) / 2**0.5 for axis in np.eye(3)
]


class ImageRotationEstimator:
    """In calibrated coordinates, a small homography is I + [w]x + t n'/d.

    Only the translation t past a plane (n, d) has a symmetric part. The norm of that deformation
    therefore bounds the apparent rotation that translation causes.
    """

    def __init__(self, camera: Camera) -> None:
        self.camera, self._pixels = camera, _GRID * (camera.width, camera.height)
        self._rays = rays = camera.unproject_pixels(self._pixels)
        rotation_flows = [np.cross(rays, axis) for axis in np.eye(3)]
        deformation_flows = [
            np.cross(rays, np.cross(rays @ basis, rays)) for basis in _DEFORMATIONS
        ]
        flows = np.reshape(rotation_flows + deformation_flows, (8, -1)).T
        self._solver = np.vstack([np.linalg.pinv(flows[:, :3]), np.linalg.pinv(flows)[3:]])

    @np.errstate(all="ignore")
    def compute_residual(self, homography: np.ndarray, turn: np.ndarray) -> np.ndarray:
        """Returns (8,) radians: the image's rotation vector minus `turn`'s, and the deformation.

        `homography` maps earlier pixels to current ones, and `turn` current rays to earlier ones.
        """
        rays = self.camera.unproject_pixels(transform_points(homography, self._pixels))
        return self._solver @ (rays @ turn.T - self._rays).ravel()
