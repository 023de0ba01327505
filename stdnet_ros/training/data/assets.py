"""Procedural backgrounds, rendered aircraft and real cut-outs for compositing."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.core.boxes import get_sizes
from stdnet_ros.core.image import LumaConverter
from stdnet_ros.io.sources import read_image
from stdnet_ros.sim.airframes import sample_airframe
from stdnet_ros.sim.clutter import generate_clutter, generate_waves
from stdnet_ros.sim.cutouts import extract_cutout
from stdnet_ros.sim.scenery import generate_landscape
from stdnet_ros.sim.sprites import Sprite, render_sprite, sample_view_angles
from stdnet_ros.training.config import TrainConfig
from stdnet_ros.training.data.frame_cache import FrameCache, is_image_file
from stdnet_ros.training.data.parallel import map_parallel
from stdnet_ros.training.data.types import BOX, CLASS, INDEX, QUALITY, Clip, LabelQuality

_LANDSCAPE_SHAPE, _CLUTTER_SHAPE = (512, 768), (384, 512)
_LANDSCAPE_PHOTO_PROBABILITY = 0.4
_OVERLAY_TEXT_PROBABILITY = 0.25
_MAX_CUTOUTS_PER_CLIP, _MIN_CUTOUT_SIZE, _MIN_CUTOUT_CONTRAST_TO_NOISE = 16, 10, 14


@dataclass(frozen=True, eq=False)
class CompositingAssets:
    landscapes: list[Clip]
    clutter: list[Clip]
    waves: list[np.ndarray]
    sprites: list[Sprite]
    cutouts: list[Sprite]
    classes: tuple[str, ...]


def generate_assets(
    config: TrainConfig, cache: FrameCache, classes: tuple[str, ...]
) -> CompositingAssets:
    """Stills without objects in `cache` become the terrain of some procedural backgrounds."""
    rng = np.random.default_rng(config.seed)
    photos = [clip for clip in cache.clips if is_image_file(clip) and not len(clip.objects)]

    def make_jobs(count: int, area_exponent: float) -> list[tuple[int, object]]:
        weights = np.array([np.prod(photo.size) ** area_exponent for photo in photos])
        paths = np.array([photo.frames for photo in photos], object)
        sampled = rng.choice(paths, count, p=weights / weights.sum()) if photos else [None] * count
        return list(zip(rng.integers(2**62, size=count), sampled, strict=True))

    landscapes = map_parallel(_generate_landscape, make_jobs(config.landscapes, 0), "landscapes")
    clutter = map_parallel(_generate_clutter, make_jobs(config.grounds, 1.5), "clutter")
    waves = [generate_waves(rng, (4 * config.crop,) * 2) for _ in clutter[::10]]
    seeds = rng.integers(2**62, size=config.airframes).tolist()
    sprites = map_parallel(_render_aircraft, seeds, "aircraft")
    cutouts = [s for clip in cache.clips for s in _extract_cutouts(rng, cache, classes, clip)]
    return CompositingAssets(landscapes, clutter, waves, sprites, cutouts, classes)


def _make_clip(image: np.ndarray, is_clutter: bool) -> Clip:
    frames, size = LumaConverter()(image)[None], (image.shape[1], image.shape[0])
    return Clip(frames, size, [None], np.empty((0, 7)), not is_clutter, is_clutter)


def _generate_landscape(job: tuple[int, Path | None]) -> Clip:
    rng, photo, (height, width) = np.random.default_rng(job[0]), None, _LANDSCAPE_SHAPE
    if job[1] and rng.random() < _LANDSCAPE_PHOTO_PROBABILITY:
        photo = cv2.cvtColor(LumaConverter()(read_image(job[1])), cv2.COLOR_GRAY2BGR)
    image = generate_landscape(rng, _LANDSCAPE_SHAPE, rng.uniform(0.45, 0.95) * height, photo)
    for _ in range(3 if rng.random() < _OVERLAY_TEXT_PROBABILITY else 0):  # burnt-in telemetry
        text = "".join(rng.choice(list("0123456789:.-+ ALTGPSREC"), rng.integers(4, 14)))
        origin, colour = rng.integers([width, height]).tolist(), [int(rng.choice([10, 250]))] * 3
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 0.8), colour)
    return _make_clip(image, is_clutter=False)


def _generate_clutter(job: tuple[int, Path | None]) -> Clip:
    photo = LumaConverter()(read_image(job[1])) if job[1] else None
    image = generate_clutter(np.random.default_rng(job[0]), _CLUTTER_SHAPE, photo)
    return _make_clip(image, is_clutter=True)


def _render_aircraft(seed: int) -> Sprite:
    rng = np.random.default_rng(seed)
    gloss = float(rng.choice([0, 0, 0.3, 0.7, 1.5]))
    return render_sprite(sample_airframe(rng), sample_view_angles(rng), 112, gloss)


def _extract_cutouts(
    rng: Generator, cache: FrameCache, classes: tuple[str, ...], clip: Clip
) -> list[Sprite]:
    """Samples objects of a sequence that are large and distinct enough to keep their shape."""
    usable = np.isin(clip.objects[:, QUALITY], [LabelQuality.TIGHT, LabelQuality.APPROXIMATE])
    usable &= get_sizes(clip.objects[:, BOX]).max(1) >= _MIN_CUTOUT_SIZE
    usable &= not is_image_file(clip)
    sprites = []
    for row in rng.permutation(clip.objects[usable])[:_MAX_CUTOUTS_PER_CLIP]:
        luma = LumaConverter()(cache.read_frames(clip)[int(row[INDEX])])
        cutout = extract_cutout(luma, row[BOX] + np.array([-5, -5, 5, 5]))
        if cutout and cutout.contrast_to_noise > _MIN_CUTOUT_CONTRAST_TO_NOISE:
            sprites.append(replace(cutout.sprite, class_name=classes[int(row[CLASS])]))
    return sprites
