"""Draws the verifier's training samples.

Flying and ground objects share their backgrounds, renderer, blur and compression, and each has
real and synthetic examples. Otherwise the network would learn that a real object over ground is
never an aircraft.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from stdnet_ros.inference.tubelets import MAX_OBJECT_SIZE, make_views
from stdnet_ros.sim import surfaces
from stdnet_ros.sim.sensor import Sensor
from stdnet_ros.sim.sprites import Sprite
from stdnet_ros.training.data.augment import sample_log_uniform
from stdnet_ros.training.verifier import scenes
from stdnet_ros.training.verifier.composer import (
    GROUND_LABEL,
    UNCLASSIFIED_LABEL,
    Scene,
    SceneComposer,
    get_label,
    sample_offset,
    sample_size,
)
from stdnet_ros.training.verifier.mining import MinedPatch
from stdnet_ros.training.verifier.scenes import Motion, make_direction

_ZERO = np.zeros(2)
_RECOGNISABLE_SIZE = 14.0  # pixels from which a static aircraft over ground is told by its shape
_ACCEPTED_SCORE, _MIN_FLYING_ACCEPTANCE, _MIN_GROUND_ACCEPTANCE = 0.15, 0.2, 0.25


class SampleGenerator(SceneComposer):
    """`sources` pairs each source's sampling weight with its mined patches.

    `score_centre` returns the detector's score at the centre of a patch, given its reference.
    """

    def __init__(
        self,
        rng: Generator,
        sources: Sequence[tuple[float, Sequence[MinedPatch]]],
        drawn: Sequence[Sprite],
        cutouts: Sequence[Sprite],
        score_centre: Callable[[np.ndarray, np.ndarray], float],
    ) -> None:
        super().__init__(rng, sources, drawn, cutouts)
        self._score_centre = score_centre
        # Each kind of scene, with its relative frequency and the pool that it needs.
        table: list[tuple[Callable[[Generator], Scene], float, str]] = [
            (self._draw_real_aircraft, 10, "flying"),
            (self._draw_aircraft_in_sky, 7, "sky"),
            (self._draw_aircraft_over_ground, 26, "ground"),
            (self._draw_flying_blob, 2.5, "small still clutter"),
            (self._draw_video_clutter, 17, "video clutter"),
            (self._draw_static_clutter, 11, "still clutter"),
            (self._draw_moving_clutter, 6, "large still clutter"),
            (self._draw_traffic, 14, "ground"),
            (self._draw_person, 3, "ground"),
            (self._draw_boat, 1.5, "ground"),
            (self._draw_debris, 9, "ground"),
            (self._draw_pole, 1.5, "sky"),
            (self._draw_text, 1.5, "sky"),
        ]
        self._scene_functions = [function for function, _, pool in table if pool in self._pools]
        weights = np.array([weight for _, weight, pool in table if pool in self._pools])
        self._probabilities = weights / weights.sum()

    def draw_sample(self, rng: Generator) -> tuple[np.ndarray, int]:
        """Returns the views and the label."""
        while True:
            index = int(rng.choice(len(self._probabilities), p=self._probabilities))
            sequence, label, severity = self._scene_functions[index](rng)
            sensor, ages = Sensor.sample_random(rng, severity), sequence.ages_s
            current, recent = (sensor.capture_frame(rng, patch) for patch in sequence.patches[:2])
            # In flight the verifier sees only what the detector proposes.
            score = self._score_centre(current, recent if ages[1] else current)
            floor = _MIN_GROUND_ACCEPTANCE if label == GROUND_LABEL else _MIN_FLYING_ACCEPTANCE
            if rng.random() < floor + score / _ACCEPTED_SCORE:
                break
        older = recent if ages[2] == ages[1] else sensor.capture_frame(rng, sequence.patches[2])
        context = sequence.context.clip(0, 255).round().astype(np.uint8)
        patches = [current, recent, older] if ages[1] else [current]
        return make_views(patches, context), label

    def _draw_real_aircraft(self, rng: Generator) -> Scene:
        mined = self._pools.choose_patch(rng, "flying")
        scene = Scene(scenes.create_sequence(rng, mined), get_label(mined.class_name), 0.2)
        if len(mined.patches) == 1:
            if rng.random() < 0.6:
                velocity = sample_log_uniform(rng, 5, 100) * make_direction(rng.uniform(0, 7))
                scenes.animate_centre(scene.sequence, mined.size.max(), velocity)
            scenes.add_parallax(rng, scene.sequence)
        return scene

    def _draw_aircraft_in_sky(self, rng: Generator) -> Scene:
        scene, size = self._create_background(rng, "sky"), sample_size(rng, 2.5)
        self._finish_background(rng, scene)
        speed = rng.uniform(0, 2) if rng.random() < 0.45 else sample_log_uniform(rng, 3, 250)
        growth = float(rng.choice([0.0, rng.uniform(-0.1, 0.6)]))
        if rng.random() < 0.08:
            surfaces.draw_text(rng, scene.sequence, 30 * make_direction(rng.uniform(0, 7)), _ZERO)
        return self._add_aircraft(rng, scene, size, speed, growth, 6 + 0.7 * size)

    def _draw_aircraft_over_ground(self, rng: Generator) -> Scene:
        size, draw = sample_size(rng, 3.5), rng.random()
        if draw < 0.22:
            car_size = sample_size(rng, 5)
            scene, road = self._create_road(rng, car_size)
            self._add_vehicles(rng, scene, road, car_size, centred=False)
        else:
            scene = self._create_ground(rng, 0.3, rng.random() < 0.6)
            self._finish_background(rng, scene)
        speed, growth = (
            sample_log_uniform(rng, 9, 250),
            float(rng.choice([0.0, 0.0, rng.uniform(-0.1, 0.5)])),
        )
        if rng.random() < (0.5 if size >= _RECOGNISABLE_SIZE else 0.35 * (size > 9)):  # hovering
            speed, growth = rng.uniform(0, 2), sample_log_uniform(rng, 0.16, 0.9)
            if size >= _RECOGNISABLE_SIZE and rng.random() < 0.4:
                growth = rng.normal(0, 0.05)
        return self._add_aircraft(rng, scene, size, speed, growth, 16 + 0.5 * size)

    def _draw_flying_blob(self, rng: Generator) -> Scene:
        """At a few pixels, any real blob that crosses the ground looks like a real aircraft."""
        mined = self._pools.choose_patch(rng, "small still clutter")
        scene = Scene(scenes.create_sequence(rng, mined), UNCLASSIFIED_LABEL, 0.5)
        velocity = sample_log_uniform(rng, 20, 200) * make_direction(rng.uniform(0, 7))
        scenes.animate_centre(scene.sequence, mined.size.max(), velocity)
        scenes.add_parallax(rng, scene.sequence)
        is_distinct = scenes.measure_background(scene.sequence, mined.size.max())[1] > 6
        return (
            scene
            if is_distinct and scene.sequence.ages_s[1]
            else scene._replace(label=GROUND_LABEL)
        )

    def _draw_video_clutter(self, rng: Generator) -> Scene:
        return Scene(
            scenes.create_sequence(rng, self._pools.choose_patch(rng, "video clutter")),
            GROUND_LABEL,
            0.3,
        )

    def _draw_static_clutter(self, rng: Generator) -> Scene:
        sequence = scenes.create_sequence(rng, self._pools.choose_patch(rng, "still clutter"))
        scenes.add_parallax(rng, sequence)
        return Scene(sequence, GROUND_LABEL, 0.7)

    def _draw_moving_clutter(self, rng: Generator) -> Scene:
        """A real vehicle or boat moves along its length, at a few lengths per second."""
        for _ in range(8):
            mined = self._pools.choose_patch(rng, "large still clutter")
            sequence, size = scenes.create_sequence(rng, mined), mined.size.max()
            heading, elongation = scenes.get_principal_axis(sequence, size)
            if elongation > 1.6 or size > 0.9 * MAX_OBJECT_SIZE:
                heading = (
                    heading + np.pi * rng.integers(2) if elongation > 1.3 else rng.uniform(0, 7)
                )
                velocity = size * sample_log_uniform(rng, 0.4, 5) * make_direction(heading)
                scenes.animate_centre(sequence, size, velocity)
                break
        scenes.add_parallax(rng, sequence)
        return Scene(sequence, GROUND_LABEL, 0.7)

    def _draw_traffic(self, rng: Generator) -> Scene:
        size = sample_size(rng, 6)
        scene, road = self._create_road(rng, size)
        self._add_vehicles(rng, scene, road, size, centred=True)
        return scene

    def _draw_person(self, rng: Generator) -> Scene:
        scene, size = (
            self._create_ground(rng, 0.35, rng.random() < 0.4),
            max(sample_size(rng, 9), sample_size(rng, 9)),
        )
        self._finish_background(rng, scene)
        heading, shadow = (
            rng.uniform(0, 7),
            rng.normal(0, (0.4, 0.1)) if rng.random() < 0.3 else None,
        )
        sprites = [self._choose_oriented(rng, self._people, heading)]
        velocity = size * sample_log_uniform(rng, 0.1, 3) * make_direction(heading) * (1, 0.6)
        return self._add_ground_object(rng, scene, sprites, size, velocity, shadow)

    def _draw_boat(self, rng: Generator) -> Scene:
        scene, size = self._create_ground(rng, 0.8, is_water=True), sample_size(rng, 10)
        self._finish_background(rng, scene)
        heading = (
            rng.uniform(0, 7) if rng.random() < 0.5 else rng.normal(np.pi * rng.integers(2), 0.15)
        )
        velocity = size * sample_log_uniform(rng, 0.1, 2) * make_direction(heading)
        if rng.random() < 0.7:
            foam = rng.uniform(15, 100) * (
                1 + 0.5 * surfaces.sample_textures(rng, 1, len(scene.sequence.patches[0]))[0]
            )
            surfaces.draw_streak(
                scene.sequence,
                heading + np.pi,
                0.3 * size,
                size * rng.uniform(2, 15),
                foam,
                velocity,
                rng.uniform(0, 0.2),
            )
        return self._add_ground_object(
            rng, scene, [self._choose_oriented(rng, self._boats, heading)], size, velocity, None
        )

    def _draw_debris(self, rng: Generator) -> Scene:
        """A small object that lies on the ground, or a faint one that drifts on water."""
        is_drifting = rng.random() < 0.4
        scene, size = (
            self._create_ground(rng, 0.6, is_drifting, True),
            sample_log_uniform(rng, 2.5, 9),
        )
        level, sigma = scenes.measure_background(scene.sequence, size)
        contrast = scenes.sample_contrast(rng, level, max(4, sigma), 20 if is_drifting else 120)
        velocity = is_drifting * sample_log_uniform(rng, 1, 150) * make_direction(rng.uniform(0, 7))
        sprites = [self._choose_aircraft(rng, size) for _ in range(3 if is_drifting else 1)]
        for position in [sample_offset(rng, size), *rng.uniform(-48, 48, (rng.integers(3), 2))]:
            scenes.composite_object(
                scene.sequence,
                sprites,
                size,
                Motion(position, velocity),
                contrast,
                float(rng.choice([0.0, 0.7])),
            )
        self._finish_background(rng, scene)
        return scene

    def _draw_pole(self, rng: Generator) -> Scene:
        scene, size = self._create_background(rng, "sky"), sample_size(rng, 4)
        self._finish_background(rng, scene)
        velocity = rng.choice([0, sample_log_uniform(rng, 2, 100)]) * make_direction(
            rng.normal(np.pi * rng.integers(2), 0.3)
        )
        contrast = scenes.sample_contrast(
            rng, scenes.measure_background(scene.sequence, size)[0], 25, 150
        )
        width = max(size * rng.uniform(0.08, 0.3), 0.7)
        surfaces.draw_streak(
            scene.sequence,
            rng.normal(np.pi / 2, 0.12),
            width,
            rng.uniform(150, 600),
            0.8 * contrast,
            velocity,
        )
        head = self._choose_oriented(rng, self._vehicles, rng.normal(0, 0.3))
        motion = Motion(np.array([rng.uniform(-0.3, 0.3) * size, 0]), velocity)
        scenes.composite_object(scene.sequence, [head], size, motion, contrast)
        return scene

    def _draw_text(self, rng: Generator) -> Scene:
        """Burnt-in text stays in the image, so it moves against the aligned ground."""
        scene = self._create_background(rng, "sky" if rng.random() < 0.5 else "ground")
        self._finish_background(rng, scene)
        velocity = rng.choice([0, 1]) * rng.normal(0, 50, 2)
        surfaces.draw_text(rng, scene.sequence, rng.normal(0, 1.5, 2), velocity)
        return scene
