"""Composes the backgrounds and the objects from which the verifier's scenes are made."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stdnet_ros.core.types import FLYING_CLASSES
from stdnet_ros.inference.tubelets import MAX_OBJECT_SIZE
from stdnet_ros.sim import ground_objects, surfaces
from stdnet_ros.sim.sprites import Sprite
from stdnet_ros.sim.surfaces import PatchSequence, Road
from stdnet_ros.training.data.augment import sample_log_uniform
from stdnet_ros.training.verifier import scenes
from stdnet_ros.training.verifier.mining import Content, MinedPatch
from stdnet_ros.training.verifier.pools import PatchPools
from stdnet_ros.training.verifier.scenes import Motion, make_direction

GROUND_LABEL, UNCLASSIFIED_LABEL = -2, -1  # the other labels index `FLYING_CLASSES`
_NIGHT_PROBABILITY, _MAX_NIGHT_LEVEL = 0.2, 55
_SPRITE_COUNT_PER_GROUND_CLASS = 1200


class Scene(NamedTuple):
    sequence: PatchSequence
    label: int
    severity: float  # of the sensor effects that are still to be applied


def get_label(class_name: str | None) -> int:
    return FLYING_CLASSES.index(class_name) if class_name in FLYING_CLASSES else UNCLASSIFIED_LABEL


def sample_size(rng: Generator, minimum: float) -> float:
    """Large objects arrive scaled to `MAX_OBJECT_SIZE`, give or take the error of their box."""
    if rng.random() < 0.25:
        return MAX_OBJECT_SIZE * rng.lognormal(0, 0.17)
    return sample_log_uniform(rng, minimum, MAX_OBJECT_SIZE)


def sample_offset(rng: Generator, size: float) -> np.ndarray:
    return rng.normal(0, 0.4 + 0.05 * size, 2)


class SceneComposer:
    """Holds the mined patches and the sprites. Its methods change a scene in place."""

    def __init__(
        self,
        rng: Generator,
        sources: Sequence[tuple[float, Sequence[MinedPatch]]],
        drawn: Sequence[Sprite],
        cutouts: Sequence[Sprite],
    ) -> None:
        self._drawn, self._cutouts = drawn, cutouts
        self._birds = [sprite for sprite in drawn if sprite.class_name == "bird"]
        self._pools = PatchPools(sources)
        self._headings = np.linspace(0, 2 * np.pi, _SPRITE_COUNT_PER_GROUND_CLASS, endpoint=False)
        self._vehicles, self._people, self._boats = (
            [
                ground_objects.render_ground_sprite(
                    rng, build, heading, min(rng.uniform(*limits), 1.57)
                )
                for heading in self._headings
            ]
            for build, limits in [
                (ground_objects.build_vehicle, (0.3, 2.4)),
                (ground_objects.build_person, (0.1, 1.2)),
                (ground_objects.build_boat, (0.1, 1.8)),
            ]
        )

    def _choose_oriented(self, rng: Generator, sprites: list[Sprite], heading: float) -> Sprite:
        turns = (heading + rng.normal(0, 0.06)) / (2 * np.pi)
        return sprites[round(turns * len(sprites)) % len(sprites)]

    def _choose_aircraft(self, rng: Generator, size: float) -> Sprite:
        if self._cutouts and rng.random() < 0.35:
            cutout = self._cutouts[int(rng.integers(len(self._cutouts)))]
            if size < 1.4 * cutout.size.max():
                return cutout
        return self._drawn[int(rng.integers(len(self._drawn)))]

    def _create_background(self, rng: Generator, pool: str, still_only: bool = False) -> Scene:
        """Returns a background from `pool`; a false candidate in it is moved off the centre."""
        mined = self._pools.choose_patch(
            rng, "still ground" if still_only and "still ground" in self._pools else pool
        )
        offset = rng.uniform(16, 24) * (mined.content is Content.CLUTTER)
        is_video = len(mined.patches) > 1
        return Scene(
            scenes.create_sequence(rng, mined, offset), GROUND_LABEL, 0.4 if is_video else 0.9
        )

    def _finish_background(self, rng: Generator, scene: Scene) -> None:
        if scene.severity > 0.5:  # video has its own parallax
            scenes.add_parallax(rng, scene.sequence)

    def _create_road(self, rng: Generator, car_size: float) -> tuple[Scene, Road]:
        scene = self._create_background(rng, "ground", still_only=True)
        lane_width = car_size * rng.uniform(0.6, 1.0)
        if rng.random() < 0.25:  # a junction
            surfaces.draw_road(rng, scene.sequence, rng.uniform(0, 7), lane_width)
        road = surfaces.draw_road(rng, scene.sequence, rng.uniform(0, 7), lane_width)
        if rng.random() < _NIGHT_PROBABILITY:
            gain = rng.uniform(0.08, 0.4)
            scene.sequence.patches *= gain
            scene.sequence.context *= gain
        self._finish_background(rng, scene)
        return scene, road

    def _add_vehicles(
        self, rng: Generator, scene: Scene, road: Road, size: float, centred: bool
    ) -> None:
        level = scenes.measure_background(scene.sequence, size)[0]
        speed = size * sample_log_uniform(rng, 0.4, 7) * (rng.random() < 0.9)
        shadow = rng.normal(0, 0.2, 2) if rng.random() < 0.6 else None
        blur = float(rng.choice([0.0, rng.uniform(0.4, 1.0)]))
        slots = [
            (rng.uniform(-48, 48), rng.choice(road.lane_offsets)) for _ in range(rng.integers(4))
        ]
        slots = [
            slot for slot in slots if np.hypot(*slot) > 0.8 * size + 3 or (centred and slot[1])
        ]
        for along, across in slots + [(0.0, 0.0)] * centred:
            heading = road.heading + np.pi * (
                (across > 0) == (road.lane_offsets.mean() > 0) and across != 0
            )
            position = road.get_position(along, across) + sample_offset(rng, size)
            motion = Motion(
                position,
                speed * rng.uniform(0.7, 1.2) * make_direction(heading + rng.normal(0, 0.03)),
            )
            sprite = self._choose_oriented(rng, self._vehicles, heading)
            contrast = scenes.sample_contrast(rng, level, 20, 170)
            if level < _MAX_NIGHT_LEVEL and rng.random() < 0.5:  # headlights on the road
                offset = rng.choice([0, 0.6, 1.3]) * size * make_direction(heading)
                sigmas = size * np.array([rng.uniform(0.15, 0.7), rng.uniform(0.1, 0.3)])
                beam = Motion(position + offset, motion.velocity)
                scenes.add_light(
                    scene.sequence, beam, sigmas, heading, sample_log_uniform(rng, 20, 250)
                )
                contrast *= rng.uniform(0.1, 0.8)
            scenes.composite_object(
                scene.sequence,
                [sprite],
                size * rng.uniform(0.85, 1.15),
                motion,
                contrast,
                blur,
                shadow,
            )

    def _create_ground(
        self, rng: Generator, surface_probability: float, is_water: bool, still_only: bool = False
    ) -> Scene:
        """Returns real ground, or ground with a smooth procedural surface at its centre."""
        has_surface = rng.random() < surface_probability
        pool = "sky" if has_surface and "sky" in self._pools and rng.random() < 0.15 else "ground"
        scene = self._create_background(rng, pool, (has_surface or still_only) and pool == "ground")
        if has_surface:
            surfaces.draw_surface(rng, scene.sequence, is_water)
        return scene

    def _add_aircraft(
        self,
        rng: Generator,
        scene: Scene,
        size: float,
        speed: float,
        growth: float,
        min_contrast: float,
    ) -> Scene:
        sprites = [self._choose_aircraft(rng, size)]
        if sprites[0].class_name == "bird" and self._birds and rng.random() < 0.75:  # wingbeats
            sprites += [self._birds[index] for index in rng.integers(len(self._birds), size=2)]
        level, sigma = scenes.measure_background(scene.sequence, size)
        minimum = min(max(min_contrast, 1.3 * sigma), 70)
        contrast = scenes.sample_contrast(rng, level, minimum, 170)
        motion = Motion(sample_offset(rng, size), speed * make_direction(rng.uniform(0, 7)), growth)
        blur = float(rng.choice([0.0, rng.uniform(0.4, 1.0)])) * (size > 4)
        scenes.composite_object(scene.sequence, sprites, size, motion, contrast, blur)
        return scene._replace(label=get_label(sprites[0].class_name))

    def _add_ground_object(
        self,
        rng: Generator,
        scene: Scene,
        sprites: list[Sprite],
        size: float,
        velocity: np.ndarray,
        shadow: np.ndarray | None,
    ) -> Scene:
        level, sigma = scenes.measure_background(scene.sequence, size)
        contrast = scenes.sample_contrast(rng, level, min(max(20, 1.3 * sigma), 70), 170)
        motion, blur = (
            Motion(sample_offset(rng, size), velocity),
            float(rng.choice([0.0, rng.uniform(0.4, 1)])),
        )
        scenes.composite_object(scene.sequence, sprites, size, motion, contrast, blur, shadow)
        return scene
