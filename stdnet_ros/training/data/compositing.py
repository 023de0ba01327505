"""Renders a composited crop: tone, moving ground clutter, aircraft and sensor effects."""

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.core.boxes import compute_iou, contains_points, get_centres, get_sizes, make_boxes
from stdnet_ros.sim.sensor import Sensor
from stdnet_ros.training.data.aircraft import Scene, add_aircraft, add_near_aircraft
from stdnet_ros.training.data.assets import CompositingAssets
from stdnet_ros.training.data.augment import sample_log_uniform, sample_tone_curve
from stdnet_ros.training.data.types import BOX, QUALITY, Clip, LabelQuality

_INVERT_STILL_PROBABILITY, _INVERT_SEQUENCE_PROBABILITY = 0.3, 0.15
_HAZE_PROBABILITY = 0.2
_EXPOSURE_STEP_PROBABILITY = 0.3
_WATER_PROBABILITY, _TRAFFIC_PROBABILITY = 0.11, 0.05
# Of adding 0, 1, 2 or 3 aircraft.
_EMPTY_CROP_COUNT_PROBABILITIES = 0.35, 0.3, 0.2, 0.15
_OCCUPIED_CROP_COUNT_PROBABILITIES = 0.7, 0.2, 0.1, 0
_EXTRA_AIRCRAFT_OVER_CLUTTER_PROBABILITY = 0.7
_INTERPOLATION_BLUR_PROBABILITY = 0.6
_MOTION_BLUR_PROBABILITY = 0.05
_STUCK_PIXEL_PROBABILITY = 0.04
_TOP_LEVEL_PROBABILITY, _NEAR_TOP_LEVEL_PROBABILITY = 0.06, 0.15


def render_composite(
    rng: Generator,
    assets: CompositingAssets,
    clip: Clip,
    crops: list[np.ndarray],
    objects: np.ndarray,
    has_near_aircraft: bool,
    has_airliner: bool,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns the composited uint8 luma `crops` (current, then any reference) and all objects."""
    # Real objects are already faint, and downsampling a near aircraft averages out the noise.
    sensor = Sensor.sample_random(rng, 0.2 if len(objects) else 0.5 if has_near_aircraft else 1.0)
    frames = _apply_tone_curves(rng, crops, len(clip.homographies) == 1, len(objects) > 0)
    scene = Scene(rng, assets, sensor, frames, objects, clip.has_sky)
    if clip.is_clutter and (draw := rng.random()) < _WATER_PROBABILITY + _TRAFFIC_PROBABILITY:
        (_add_water if draw < _WATER_PROBABILITY else _add_traffic)(scene)
    if has_airliner:
        add_aircraft(scene, is_airliner=True)
    elif has_near_aircraft:
        add_near_aircraft(scene)
    for _ in range(_sample_aircraft_count(scene, clip.is_clutter)):
        add_aircraft(scene)
    frames = _capture_frames(scene)
    probability = _NEAR_TOP_LEVEL_PROBABILITY if has_near_aircraft else _TOP_LEVEL_PROBABILITY
    if rng.random() < probability:
        return _pad_like_top_level(rng, frames, scene.objects)
    return frames, scene.objects


def _apply_tone_curves(
    rng: Generator, crops: list[np.ndarray], is_still: bool, has_objects: bool
) -> list[np.ndarray]:
    curve = sample_tone_curve(rng)
    if rng.random() < (_INVERT_STILL_PROBABILITY if is_still else _INVERT_SEQUENCE_PROBABILITY):
        curve = 255 - curve
    if has_objects and rng.random() < _HAZE_PROBABILITY:
        curve += rng.uniform(0.3, 0.7) * (rng.uniform(100, 200) - curve)
    curves = [curve, curve]
    if rng.random() < _EXPOSURE_STEP_PROBABILITY:
        curves[1] = curve * np.float32(rng.normal(1, 0.04)) + np.float32(rng.normal(0, 3))
    return list(map(cv2.LUT, crops, curves))


def _sample_aircraft_count(scene: Scene, is_clutter: bool) -> int:
    is_empty = not len(scene.objects)
    weights = _EMPTY_CROP_COUNT_PROBABILITIES if is_empty else _OCCUPIED_CROP_COUNT_PROBABILITIES
    has_extra = scene.rng.random() < _EXTRA_AIRCRAFT_OVER_CLUTTER_PROBABILITY
    return scene.rng.choice(4, p=weights) + 2 * (has_extra and is_clutter and len(scene.frames) > 1)


def _add_water(scene: Scene) -> None:
    """Covers a random area with ripples and glints that partly decorrelate between frames."""
    rng, side, waves = scene.rng, len(scene.frames[0]), scene.assets.waves
    mask = cv2.resize(rng.normal(0.6, 1, (3, 3)), (side, side), interpolation=cv2.INTER_CUBIC) > 0
    field, origins = waves[rng.integers(len(waves))], rng.integers(side, size=(2, 2))
    slopes, innovation = (field[y : y + side, x : x + side] for y, x in origins)
    level, ripple = rng.uniform(40, 190), sample_log_uniform(rng, 1.5, 16)
    glint, glint_slope = rng.integers(2) * rng.uniform(30, 200), rng.uniform(1.3, 2.3)
    correlation = rng.uniform(0.3, 0.98)
    for frame in scene.frames:
        surface = level + ripple * slopes + glint * (slopes - glint_slope).clip(0, 1)
        np.copyto(frame, surface, where=mask, casting="unsafe")
        slopes = correlation * slopes + (1 - correlation**2) ** 0.5 * innovation


def _add_traffic(scene: Scene) -> None:
    """Draws a two-lane road with cars that move along it."""
    rng, side = scene.rng, len(scene.frames[0])
    angle, car_length, asphalt = rng.uniform(0, np.pi), rng.uniform(5, 16), rng.uniform(60, 170)
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    origin, speed = rng.uniform(0.25, 0.75, 2) * side, rng.uniform(0.05, 0.5)
    road_length = 2 * side / car_length  # rectangles are in car lengths, along and across the road
    cars = [
        (rng.uniform(-0.25, 0.25) * road_length, int(rng.choice([-1, 1])), rng.uniform(15, 245))
        for _ in range(rng.integers(2, 7))
    ]
    for age, frame in enumerate(scene.frames):
        canvas = frame.clip(0, 255).astype(np.uint8)  # OpenCV anti-aliases uint8 images only
        shapes: list[tuple[float, ...]] = [(0, 0, road_length, 1.7, asphalt)]
        shapes += [(0, 0, road_length, 0.001, asphalt + 40)]  # the centre line
        for start, lane, level in cars:
            x, y = start - age * lane * speed, 0.42 * lane
            shapes += [(x, y, 1, 0.4, level), (x + 0.15 * lane, y, 0.1, 0.3, 0.5 * level)]
        for x, y, length, width, level in shapes:
            corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (length / 2, width / 2)
            polygon = 8 * (origin + car_length * (corners + np.array([x, y])) @ axes)
            cv2.fillConvexPoly(canvas, polygon.astype(np.int32), level, cv2.LINE_AA, 3)
        frame[:] = canvas


def _capture_frames(scene: Scene) -> list[np.ndarray]:
    """Applies the sensor model, and the artefacts that differ between the two frames."""
    rng, frames = scene.rng, [scene.sensor.capture_frame(scene.rng, f) for f in scene.frames]
    if len(frames) > 1 and rng.random() < _INTERPOLATION_BLUR_PROBABILITY:
        kernels = (np.array([tap, 1 - 2 * tap, tap]) for tap in rng.uniform(0, 0.125, 2))
        frames[1] = cv2.sepFilter2D(frames[1], -1, *kernels)
    if len(frames) > 1 and rng.random() < _MOTION_BLUR_PROBABILITY:
        index = 1 if len(scene.objects) else rng.integers(2)
        frames[index] = cv2.blur(frames[index], tuple(rng.permutation([1, 3]).tolist()))
    if rng.random() < _STUCK_PIXEL_PROBABILITY:
        (rows, columns), level = rng.integers(len(frames[0]), size=(2, 3)), rng.choice([0, 255])
        for frame in frames:
            frame[rows, columns] = level
    return frames


def _pad_like_top_level(
    rng: Generator, frames: list[np.ndarray], objects: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Replicates the border of a small window, as the pyramid's top level is padded."""
    side, boxes = len(frames[0]), objects[:, BOX]
    box = make_boxes(rng.uniform(30, side - 30, 2), rng.uniform(8, 30, 2))
    if len(boxes) and get_sizes(boxes[-1]).max() >= 8:
        box = boxes[-1]
    box = (box + rng.uniform(0, 1, 4) ** 2 * (-20, -20, 20, 20)).round().astype(int)
    x1, y1 = box[:2].clip(0, side - 1).tolist()
    x2, y2 = box[2:].clip((x1 + 1, y1 + 1), side).tolist()
    padding, window = (y1, side - y2, x1, side - x2), np.array([[x1, y1, x2, y2]])
    frames = [cv2.copyMakeBorder(f[y1:y2, x1:x2], *padding, cv2.BORDER_REPLICATE) for f in frames]
    objects[~contains_points(window, get_centres(boxes)).ravel(), QUALITY] = LabelQuality.IGNORED
    return frames, objects[compute_iou(window, boxes)[0] > 0]
