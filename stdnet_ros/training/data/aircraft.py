"""Composites synthetic aircraft onto a crop and its reference frame."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.core.boxes import compute_iou, make_boxes
from stdnet_ros.sim.sensor import Sensor
from stdnet_ros.sim.sprites import Patch, Sprite, resample_sprite
from stdnet_ros.training.data.assets import CompositingAssets
from stdnet_ros.training.data.augment import sample_log_uniform
from stdnet_ros.training.data.types import BOX, UNKNOWN_CLASS, LabelQuality, make_objects

_CLUTTER_ROUGHNESS = 6.0  # gray levels
# Crop pixels. The largest range trains the network to leave an object to a coarser level.
_SIZE_RANGES, _SIZE_PROBABILITIES = ((2.5, 15), (9, 52), (60, 320)), (0.58, 0.35, 0.07)
_CUTOUT_PROBABILITY = 0.35
_BORDER_PROBABILITY = 0.4
_FLOCK_PROBABILITY = 0.15
_CONTRAIL_PROBABILITY = 0.18
_WINGBEAT_PROBABILITY = 0.12
_SKIP_IN_CLUTTER_WITHOUT_REFERENCE_PROBABILITY = 0.6
# A static object in clutter is nearly always clutter: on a collision course, the ground moves.
_STATIC_PROBABILITIES = {"sky": 0.3, "other": 0.02}
_NEAR_STATIC_PROBABILITIES = {"sky": 0.65, "cluttered sky": 0.25, "ground": 0.05}


@dataclass(eq=False)
class Scene:
    """A square crop before the sensor model is applied."""

    rng: Generator
    assets: CompositingAssets
    sensor: Sensor
    frames: list[np.ndarray]  # float32 luma: the current frame, then its reference if it has one
    objects: np.ndarray
    has_sky: bool


def add_aircraft(scene: Scene, is_airliner: bool = False) -> None:
    """Adds one distant aircraft, unless it overlaps an object. An airliner has a contrail."""
    rng, side, has_reference = scene.rng, len(scene.frames[0]), len(scene.frames) > 1
    size = sample_log_uniform(rng, *rng.choice(_SIZE_RANGES, p=_SIZE_PROBABILITIES))
    size = rng.uniform(3, 7) if is_airliner else size
    sprite, centre = _sample_sprite(scene, size), side * rng.uniform(0.2, 0.8, 2)
    if rng.random() < _BORDER_PROBABILITY:
        centre = side * (0.02 + 0.96 * rng.beta(0.45, 0.45, 2))
    if len(scene.objects) and rng.random() < _FLOCK_PROBABILITY:
        centre = rng.normal(scene.objects[-1, BOX][2:], 10).clip(1, side - 1)
    background = _measure_background(scene, sprite, centre, size)
    if not background or not (patch := _resample_sprite(scene, sprite, centre, size)):
        return
    roughness, level = background
    is_cluttered = roughness > _CLUTTER_ROUGHNESS * rng.uniform(0.5, 1.5)
    may_skip = is_cluttered and not has_reference
    if may_skip and rng.random() < _SKIP_IN_CLUTTER_WITHOUT_REFERENCE_PROBABILITY:
        return
    in_sky = scene.has_sky and not is_cluttered
    is_static = rng.random() < _STATIC_PROBABILITIES["sky" if in_sky else "other"]
    min_speed = 0.7 if in_sky else min(max(1.3, size / 10), 5)
    shift = rng.normal(size=2) * (0.2 if is_static else sample_log_uniform(rng, min_speed, 21))
    min_contrast = _compute_min_contrast(scene, patch, size, roughness, shift, is_static)
    exponent = rng.random() ** (1.5 if roughness < 1 else 1)
    sign = 1 if rng.random() < 0.1 + 0.8 * max(1 - level / 255, 0) ** 1.2 else -1
    contrast = sign * min_contrast * max(200 / min_contrast, 1.3) ** exponent

    in_clutter = roughness > _CLUTTER_ROUGHNESS * rng.uniform(0.25, 0.7)
    quality = LabelQuality.IN_CLUTTER if in_clutter else LabelQuality.SYNTHETIC
    allows_contrail = size < 9 and roughness < 3 and level < 220
    if allows_contrail and (is_airliner or rng.random() < _CONTRAIL_PROBABILITY):
        shift, min_contrast = rng.normal(size=2) * 0.8, 0  # the contrail makes it visible
        _add_contrail(scene, centre, shift, size)
        contrast *= rng.choice([0, 0.1] if is_airliner else [0, 0.1, 0.5, 1.5])
        quality = LabelQuality.HIGH_PRIORITY if is_airliner else quality
    previous_sprite = sprite
    if not is_static and rng.random() < _WINGBEAT_PROBABILITY:
        previous_sprite = scene.assets.sprites[rng.integers(len(scene.assets.sprites))]
    previous_size = size * rng.normal(0.99, 0.025)
    patches = patch, _resample_sprite(scene, previous_sprite, centre - shift, previous_size)
    _composite_object(scene, sprite, patches, (contrast, level), min_contrast, quality)


def add_near_aircraft(scene: Scene) -> None:
    """Adds an aircraft as a coarse pyramid level shows it: large, distinct and often static."""
    rng, size = scene.rng, 10 * 4.4 ** scene.rng.random() ** 0.8
    sprite, candidates = _sample_sprite(scene, size), []
    positions = 0.06 + 0.88 * rng.beta(1.5, 1.5, (rng.integers(1, 3), 2))
    for centre in len(scene.frames[0]) * positions:
        if background := _measure_background(scene, sprite, centre, size):
            candidates.append((*background, centre))
    if not candidates:
        return
    roughness, level, centre = min(candidates, key=lambda candidate: candidate[0])
    min_contrast = max(28, 2 * roughness)
    sign = 1 if rng.random() < 0.05 + 0.9 * max(1 - level / 200, 0) else -1
    contrast = sign * min_contrast * max(150 / min_contrast, 1.3) ** rng.random()
    sky = "cluttered sky" if roughness > _CLUTTER_ROUGHNESS else "sky"
    is_static = rng.random() < _NEAR_STATIC_PROBABILITIES[sky if scene.has_sky else "ground"]
    speed = 0.15 if is_static else sample_log_uniform(rng, 0.4 if scene.has_sky else 1, 5)
    previous = rng.normal(centre, speed), size * rng.normal(0.985, 0.02)
    if patch := _resample_sprite(scene, sprite, centre, size):
        patches = patch, _resample_sprite(scene, sprite, *previous)
        quality = LabelQuality.HIGH_PRIORITY
        _composite_object(scene, sprite, patches, (contrast, level), min_contrast, quality)


def _sample_sprite(scene: Scene, size: float) -> Sprite:
    rng, assets = scene.rng, scene.assets
    if assets.cutouts and rng.random() < _CUTOUT_PROBABILITY:
        cutout = assets.cutouts[rng.integers(len(assets.cutouts))]
        if size < 1.5 * cutout.size.max():
            return cutout
    return assets.sprites[rng.integers(len(assets.sprites))]


def _resample_sprite(scene: Scene, sprite: Sprite, centre: np.ndarray, size: float) -> Patch | None:
    return resample_sprite(sprite, centre, size / sprite.size.max(), scene.frames[0].shape)


def _measure_background(
    scene: Scene, sprite: Sprite, centre: np.ndarray, size: float
) -> tuple[float, float] | None:
    """Returns the roughness and mean in gray levels, or None if another object overlaps."""
    box = make_boxes(centre, sprite.size * size / sprite.size.max() + 8)
    if compute_iou(box[None], scene.objects[:, BOX]).any():
        return None
    x1, y1, x2, y2 = (box + np.array([-5, -5, 5, 5])).clip(min=0).astype(int)
    window = scene.frames[0][y1:y2, x1:x2]
    return float(cv2.absdiff(window, cv2.blur(window, (9, 9))).mean()) * 1.25, float(window.mean())


def _compute_min_contrast(
    scene: Scene, patch: Patch, size: float, roughness: float, shift: np.ndarray, is_static: bool
) -> float:
    """Returns the lowest contrast, in gray levels, at which the object is still detectable."""
    (current, *references), sensor, masking = scene.frames, scene.sensor, 1.8 * roughness
    if references and math.hypot(*shift) > 1.5:  # static texture does not mask a moving object
        difference = current[patch.window] - references[0][patch.window]
        temporal_noise = float(cv2.meanStdDev(difference)[1][0, 0])
        masking = max(min(masking, 0.6 * roughness + 2 * temporal_noise), 2 * temporal_noise)
    # A larger object is behind less haze and averages out noise; blur dims a smaller one.
    contrast = max(2.2 + 0.4 * min(size, 50) + 1.5 * (sensor.quality is not None), masking)
    contrast *= 1 + 0.6 * min(roughness / 2, 1) * (is_static or not references)
    contrast = max(contrast, sensor.noise * (2 + 10 / size) * (1 + sensor.grain))
    return contrast * (1 + 5 * sensor.blur**2 / size)


def _composite_object(
    scene: Scene,
    sprite: Sprite,
    patches: tuple[Patch, Patch | None],
    contrast_and_level: tuple[float, float],
    min_contrast: float,
    quality: LabelQuality,
) -> None:
    """Draws one patch per frame and adds the label, as ignored if it is under `min_contrast`."""
    window, classes = scene.frames[0][patches[0].window], scene.assets.classes
    background = window.copy()
    for frame, patch in zip(scene.frames, patches, strict=False):
        if patch:
            patch.composite_onto(frame, *contrast_and_level)
    if np.abs(window - background).max() < min(min_contrast, 60):
        quality = LabelQuality.IGNORED
    class_id = 0 if len(classes) == 1 else UNKNOWN_CLASS
    class_id = classes.index(sprite.class_name) if sprite.class_name in classes else class_id
    scene.objects = np.vstack([scene.objects, make_objects(patches[0].box, quality, class_id)])


def _add_contrail(scene: Scene, centre: np.ndarray, shift: np.ndarray, size: float) -> None:
    """Draws a trail behind an aircraft that moves by `shift` pixels. It is not part of the box."""
    rng, (cos, sin) = scene.rng, (shift / math.hypot(*shift)).tolist()
    gap, length = size * rng.uniform(-0.3, 0.6), rng.uniform(30, 400)
    width, strength = rng.uniform(0.5, 1.7), sample_log_uniform(rng, 9, 72)
    y, x = np.indices(scene.frames[0].shape, np.float32) + 0.5
    for age, frame in enumerate(scene.frames):
        centre_x, centre_y = (centre - age * shift).tolist()
        dx, dy = x - centre_x, y - centre_y
        distance, offset = (-dx * cos - dy * sin - gap).clip(min=0), dx * sin - dy * cos
        profile = np.exp(-distance / length - 0.5 * (offset / (width + distance / 90)) ** 2)
        frame += strength * (distance / 4).clip(max=1) * profile
