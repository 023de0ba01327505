"""A simulated flight: a moving camera, layered scenery, and aircraft with exact labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from stdnet_ros.core.boxes import contains_points, get_centres, transform_points
from stdnet_ros.core.image import MAX_SIDE
from stdnet_ros.settings import Settings, setting
from stdnet_ros.sim.camera_motion import CameraMotion
from stdnet_ros.sim.scenery import blend_layers, generate_layers
from stdnet_ros.sim.sensor import Sensor
from stdnet_ros.sim.sprites import Sprite, resample_sprite, sample_sprite

_MARGIN_FRACTION = 0.12  # of the frame width: the scenery beyond each edge
_LAYER_PARALLAX = 0.0, 0.4, 1.0  # sky, land and structures


@dataclass(frozen=True)
class FlightSettings(Settings):
    seed: int = setting(0, "Random seed; equal seeds give equal flights.", bounds=(0, 2**31))
    width: int = setting(1280, "Frame width in pixels.", bounds=(64, MAX_SIDE))
    height: int = setting(720, "Frame height in pixels.", bounds=(64, MAX_SIDE))
    seconds: float = setting(10.0, "Duration of the flight in seconds.", bounds=(0.01, 36_000))
    rate: float = setting(30.0, "Frame rate in Hz.", bounds=(1, 240))
    aircraft: int = setting(3, "Number of aircraft; the first approaches head-on.", bounds=(0, 200))
    sway: float = setting(1.0, "Amplitude of camera shake in degrees; 0 is static.", bounds=(0, 5))
    horizon: float = setting(
        0.72, "Horizon row as a fraction of the frame height; 0 shows only ground.", bounds=(0, 2)
    )
    noise: float = setting(1.5, "Sensor noise sigma in gray levels.", bounds=(0, 50))


@dataclass(frozen=True, eq=False)
class Aircraft:
    """An aircraft at constant 3D velocity, so that its size and image speed grow as it nears."""

    sprite: Sprite
    start: Sequence[float]  # centre x, centre y and longer side, in pixels of a static camera
    end: Sequence[float]
    contrast: float = -70.0

    def interpolate_pose(self, progress: float) -> tuple[np.ndarray, float]:
        """Returns the centre and the longer side at `progress`, from 0 (`start`) to 1 (`end`)."""
        start, end = (np.array([x, y, 1]) / size for x, y, size in (self.start, self.end))
        x, y, depth = start + progress * (end - start)
        return np.array([x, y]) / depth, 1 / depth


@dataclass(frozen=True, eq=False)
class SimulatedFrame:
    stamp: float
    image: np.ndarray  # BGR, or gray from an `Overflight`
    ids: np.ndarray  # (N,): the aircraft whose centres are in view, counted from 1
    boxes: np.ndarray  # (N, 4): the exact boxes of those aircraft


def sample_contrast(rng: Generator, background: np.ndarray) -> float:
    """Returns 50 to 100 gray levels, negated if the `background` patch is bright."""
    return rng.uniform(50, 100) * (1 if background.mean() < 115 else -1)


class Flight:
    """A sequence of frames. `photos` replace the procedural land, and `cutouts` the airframes."""

    jpeg_quality: int | None = None

    def __init__(
        self,
        settings: FlightSettings,
        photos: Sequence[np.ndarray] = (),
        cutouts: Sequence[Sprite] = (),
        aircraft: Sequence[Aircraft] | None = None,
    ) -> None:
        self.settings, self.rate = settings, settings.rate
        self.size, self._cutouts = (settings.width, settings.height), cutouts
        rng = np.random.default_rng(settings.seed)
        self._build_scenery(rng, photos[int(rng.integers(len(photos)))] if photos else None)
        self.camera = CameraMotion(rng, settings.sway, *self.size)
        if aircraft is None:
            aircraft = [self._sample_aircraft(rng, n == 0) for n in range(settings.aircraft)]
        self.aircraft = aircraft

    def __len__(self) -> int:
        return max(1, round(self.settings.seconds * self.settings.rate))

    def __iter__(self) -> Iterator[SimulatedFrame]:
        return map(self.render_frame, range(len(self)))

    def render_frame(self, index: int) -> SimulatedFrame:
        stamp, ids, boxes = index / self.settings.rate, [], []
        scene, homography = self._render_background(stamp), self.camera(stamp)
        for aircraft_id, aircraft in enumerate(self.aircraft, 1):
            centre, size = aircraft.interpolate_pose(index / max(len(self) - 1, 1))
            centre, scale = transform_points(homography, centre), size / aircraft.sprite.size.max()
            if patch := resample_sprite(aircraft.sprite, centre, scale, scene.shape):
                patch.composite_onto(scene, aircraft.contrast)
                frame_box = np.array([[0, 0, *self.size]])
                if contains_points(frame_box, get_centres(patch.box[None])).all():
                    ids.append(aircraft_id)
                    boxes.append(patch.box)
        sensor = Sensor(noise=self.settings.noise, quality=self.jpeg_quality)
        image = sensor.capture_frame(np.random.default_rng([self.settings.seed, index]), scene)
        return SimulatedFrame(stamp, image, np.array(ids, int), np.array(boxes).reshape(-1, 4))

    def _build_scenery(self, rng: Generator, photo: np.ndarray | None) -> None:
        (width, height), horizon = self.size, self.settings.horizon
        self._margin = round(_MARGIN_FRACTION * width)
        shape = height + 2 * self._margin, width + 2 * self._margin
        horizon_row = self._margin + horizon * height if horizon else -shape[0]
        self._layers = generate_layers(rng, shape, horizon_row, photo)

    def _render_background(self, stamp: float) -> np.ndarray:
        layers = [
            self.camera.warp_layer(layer, self._margin, stamp, parallax)
            for layer, parallax in zip(self._layers, _LAYER_PARALLAX, strict=True)
        ]
        return blend_layers(*layers)

    def _sample_aircraft(self, rng: Generator, head_on: bool) -> Aircraft:
        cutouts, horizon = self._cutouts, self.settings.horizon
        sprite = cutouts[int(rng.integers(len(cutouts)))] if cutouts else sample_sprite(rng)
        max_y = min(horizon - 0.1, 0.9) if horizon > 0.3 else 0.9
        start, destination = rng.uniform(0.1, (0.9, max_y), (2, 2)) * self.size
        size, progress = rng.uniform(5, 9), min(self.settings.seconds / 6, 1)
        end = start + progress * (destination - start) * (0.02 if head_on else 1)
        growth = (6 if head_on else rng.uniform(0.9, 1.5)) ** progress
        x, y = start.astype(int) + self._margin
        sky, land, _ = (layer[y - 4 : y + 4, x - 4 : x + 4] for layer in self._layers)
        contrast = sample_contrast(rng, blend_layers(sky, land))
        return Aircraft(sprite, (*start, size), (*end, size * growth), contrast)
