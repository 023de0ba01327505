"""A downward-looking flight over a photograph, with parallax from a random height map."""

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.core.boxes import transform_points
from stdnet_ros.sim.flight import Aircraft, Flight, sample_contrast
from stdnet_ros.sim.scenery import generate_fractal_noise
from stdnet_ros.sim.sprites import sample_sprite

_MAX_PARALLAX = 0.15  # the highest terrain moves faster than the lowest by this fraction
_ORBIT_RADIUS_PX = 180.0
_CELL_PX = 8  # the spacing of the grid on which the warp is computed


class Overflight(Flight):
    """Gray frames from a camera that circles at 20 to 120 px/s.

    Aircraft are 8 to 14 px wide and cross at up to 100 px/s; the first has a constant bearing.
    """

    jpeg_quality = 90

    def _build_scenery(self, rng: Generator, photo: np.ndarray | None) -> None:
        assert photo is not None, "an Overflight needs photos"
        self._ground = cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY)
        height, width = self._ground.shape
        affine = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), rng.uniform(0.7, 1.2))
        affine[:, 2] = rng.uniform(0.4, 0.6, 2) * (width, height)
        self._to_photo = np.vstack([affine, [0, 0, 1]])
        grid_shape = height // _CELL_PX, width // _CELL_PX
        terrain = generate_fractal_noise(rng, grid_shape, 160 / _CELL_PX, 0.3)
        self._parallax = _MAX_PARALLAX * (terrain / 3 + 0.5).clip(0, 1)
        self._orbit_rate = rng.uniform(20, 120) / _ORBIT_RADIUS_PX
        self._orbit_phase = rng.uniform(0, 2 * np.pi)

    def _render_background(self, stamp: float) -> np.ndarray:
        # The grid has one cell beyond each edge, so that upsampling interpolates up to the edge.
        axes = (np.arange(-1, -(-side // _CELL_PX) + 1) for side in self.size)
        grid = (np.dstack(np.meshgrid(*axes)) + 0.5) * _CELL_PX
        points = transform_points(np.linalg.inv(self.camera(stamp)), grid) - np.array(self.size) / 2
        angle = self._orbit_phase + self._orbit_rate * stamp
        translation = _ORBIT_RADIUS_PX * np.array([np.cos(angle), np.sin(angle)])
        flat_map = transform_points(self._to_photo, points + translation).astype(np.float32)
        parallax = _remap_image(self._parallax, flat_map / _CELL_PX)[..., None]
        grid_map = transform_points(self._to_photo, points + translation * (1 + parallax))
        pixel_map = cv2.resize(grid_map.astype(np.float32), None, fx=_CELL_PX, fy=_CELL_PX)
        width, height = self.size
        return _remap_image(self._ground, pixel_map[_CELL_PX:, _CELL_PX:][:height, :width])

    def _sample_aircraft(self, rng: Generator, head_on: bool) -> Aircraft:
        sprite, start = sample_sprite(rng), rng.uniform(0.15, 0.85, 2) * self.size
        heading, size = rng.uniform(0, 2 * np.pi), rng.uniform(8, 14)
        distance = 0 if head_on else rng.uniform(0, 100) * self.settings.seconds
        end = start + distance * np.array([np.cos(heading), np.sin(heading)])
        x, y = start.astype(int)
        contrast = sample_contrast(rng, self._render_background(0)[y - 4 : y + 4, x - 4 : x + 4])
        return Aircraft(sprite, (*start, size), (*end, size), contrast)


def _remap_image(image: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    return cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
