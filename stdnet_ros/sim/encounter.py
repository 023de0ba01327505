"""A metric simulation of one aircraft on a straight course, with its true bearing and rates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from stdnet_ros.core.boxes import get_centres, get_sizes, make_boxes
from stdnet_ros.sim.airframes import sample_airframe
from stdnet_ros.sim.camera_motion import CameraMotion
from stdnet_ros.sim.scenery import blend_layers, generate_layers
from stdnet_ros.sim.sensor import Sensor
from stdnet_ros.sim.sprites import render_sprite, resample_sprite, sample_view_angles
from stdnet_ros.sim.terrain import GroundPlane
from stdnet_ros.tracking.attitude import OPTICAL_TO_BODY

_FRAME_SIZE, _MARGIN_PX, _FRAME_RATE_HZ = (1280, 720), 120, 10
_DURATION_S = 15.0  # until the closest approach
_BACKGROUND_COUNT = 20
_TURN_AMPLITUDE, _TURN_FREQUENCY = np.radians(6), 0.7  # rad and rad/s
_ATTITUDE_SIGMA, _ATTITUDE_DRIFT = np.radians([0.05, 0.15])  # white noise; a sinusoid of 20 s


@dataclass(frozen=True, eq=False)
class EncounterState:
    """The ground truth of one frame. Times are in seconds, and vectors in the optical frame."""

    stamp: float
    time_to_go: float
    attitude: np.ndarray  # the body's quaternion, with an autopilot's noise and drift
    box: np.ndarray
    ray: np.ndarray
    line_of_sight_rate: np.ndarray
    inverse_time_to_contact: float


@dataclass(frozen=True, eq=False)
class Scene:
    """The background of an encounter, and the camera's motion."""

    photo: np.ndarray | None = None  # BGR; replaces the procedural land
    featureless: bool = False  # a sky without clouds or land
    height: float | None = None  # metres above the ground in `photo`; None: no translation
    speed: float = 15.0  # m/s over that ground
    shake_deg: float = 1.5
    turn_start: float = np.inf  # seconds; the start of a series of S-turns


class _TurningMotion(CameraMotion):
    def __init__(self, rng: np.random.Generator, scene: Scene) -> None:
        super().__init__(rng, scene.shake_deg, *_FRAME_SIZE)
        self._turn_start = scene.turn_start

    def get_rotation(self, stamp: float) -> np.ndarray:
        phase = _TURN_FREQUENCY * max(stamp - self._turn_start, 0)
        envelope = _TURN_AMPLITUDE * (1 - np.exp(-((2 * phase) ** 2)))
        turn = envelope * np.array([0.15 * np.sin(2 * phase), np.sin(phase), np.cos(phase)])
        return super().get_rotation(stamp) @ cv2.Rodrigues(turn)[0]


class Encounter:
    """An aircraft of 1 to 12 m span closes at 15 to 80 m/s on a shaking 720p camera, against sky.

    The miss distance is less than the span if `collides`, and 150 to 400 m otherwise. `span` and
    `miss_distance`, in metres, replace the random values.
    """

    def __init__(
        self,
        seed: int,
        collides: bool,
        span: float | None = None,
        miss_distance: float | None = None,
        scene: Scene | None = None,
    ) -> None:
        self._seed, self.scene, rng = seed, scene or Scene(), np.random.default_rng([seed, 2])
        random_span, speed = rng.uniform(1, 12), rng.uniform(15, 80)
        self.span = span or random_span
        self._motion = _TurningMotion(rng, self.scene)
        self.camera = self._motion.calibration
        view_angles = sample_view_angles(rng) * (0.1, 0.5, 0.5)
        self._sprite = render_sprite(sample_airframe(rng), view_angles, 256, gloss=0.3)
        self._contrast, self._drift_phase = rng.uniform(50, 100), rng.uniform(0, 7, 3)
        random_distance = rng.uniform(0, self.span) if collides else rng.uniform(150, 400)
        miss_distance = miss_distance or random_distance
        ray = np.array([*rng.uniform((-0.4, -0.25), (0.4, -0.03)), 1])
        ray /= np.linalg.norm(ray)
        # The aircraft passes toward the opposite side of the image, so that it stays in view.
        lateral = np.cross(ray, np.cross([-np.sign(ray[0]), rng.uniform(-0.3, 0), 0], ray))
        lateral = miss_distance * lateral / np.linalg.norm(lateral)
        distance = np.hypot(speed * _DURATION_S, miss_distance)
        self._start = distance * ray
        self._velocity = speed * (lateral - speed * _DURATION_S * ray) / distance

    def __iter__(self) -> Iterator[EncounterState]:
        """Yields states until 0.3 s before the closest approach, or until the centre exits."""
        rng = np.random.default_rng([self._seed, 3])
        for index in range(round((_DURATION_S - 0.3) * _FRAME_RATE_HZ)):
            stamp = index / _FRAME_RATE_HZ
            rotation = self._motion.get_rotation(stamp)
            position = rotation @ (self._start + stamp * self._velocity)
            velocity, range_squared = rotation @ self._velocity, position @ position
            centre = self.camera.project_rays(position[None])[0]
            if position[2] <= 0 or (centre < 0).any() or (centre > _FRAME_SIZE).any():
                return
            ray = position / range_squared**0.5
            pixel_steps = self.camera.unproject_pixels(centre + np.eye(2)) - ray
            angles = self._sprite.size / self._sprite.size.max() * self.span / range_squared**0.5
            yield EncounterState(
                stamp=stamp,
                time_to_go=_DURATION_S - stamp,
                attitude=self.measure_attitude(rng, stamp),
                box=make_boxes(centre, angles / np.linalg.norm(pixel_steps, axis=1).mean()),
                ray=ray,
                line_of_sight_rate=np.cross(position, velocity) / range_squared,
                inverse_time_to_contact=-(position @ velocity) / range_squared,
            )

    def measure_attitude(self, rng: np.random.Generator, stamp: float) -> np.ndarray:
        """Returns the body's quaternion in a frame with z up, with noise and drift."""
        drift = _ATTITUDE_DRIFT * np.sin(self._drift_phase + stamp * np.pi / 10)
        error = Rotation.from_rotvec(rng.normal(0, _ATTITUDE_SIGMA, 3) + drift)
        body = OPTICAL_TO_BODY @ self._motion.get_rotation(stamp).T @ OPTICAL_TO_BODY.T
        return (Rotation.from_matrix(body) * error).as_quat()

    @cached_property
    def _background(self) -> np.ndarray:
        height, width = _FRAME_SIZE[1] + 2 * _MARGIN_PX, _FRAME_SIZE[0] + 2 * _MARGIN_PX
        if self.scene.featureless:
            return np.linspace(150, 190, height).astype(np.uint8)[:, None].repeat(width, 1)
        rng = np.random.default_rng([self._seed % _BACKGROUND_COUNT, 1])
        horizon = 0.8 * height if self.scene.photo is None else 0.52 * height
        has_structures = self.scene.photo is None  # they would hide the aircraft
        layers = generate_layers(rng, (height, width), horizon, self.scene.photo)
        return cv2.cvtColor(blend_layers(*layers[: 2 + has_structures]), cv2.COLOR_BGR2GRAY)

    @cached_property
    def _ground(self) -> GroundPlane | None:
        scene, rng = self.scene, np.random.default_rng([self._seed, 4])
        if scene.photo is None or scene.height is None:
            return None
        return GroundPlane(rng, scene.photo, self.camera, scene.height, scene.speed)

    def render_frame(self, state: EncounterState) -> np.ndarray:
        """Returns the gray image of `state`."""
        image = self._motion.warp_layer(self._background, _MARGIN_PX, state.stamp)
        if self._ground:
            self._ground.composite_onto(image, self._motion.get_rotation(state.stamp), state.stamp)
        scale = get_sizes(state.box)[0] / self._sprite.size[0]
        if patch := resample_sprite(self._sprite, get_centres(state.box), scale, image.shape):
            patch.composite_onto(image, -self._contrast)
        rng = np.random.default_rng([self._seed, round(state.stamp * _FRAME_RATE_HZ)])
        return Sensor(noise=1.5).capture_frame(rng, image)
