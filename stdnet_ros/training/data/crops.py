"""Samples crop locations, and renders them as batches."""

import math
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.core.boxes import get_centres, get_sizes, make_boxes, make_scaling, transform_points
from stdnet_ros.core.image import LumaConverter
from stdnet_ros.training.data import augment, types
from stdnet_ros.training.data.assets import generate_assets
from stdnet_ros.training.data.augment import sample_log_uniform
from stdnet_ros.training.data.compositing import render_composite
from stdnet_ros.training.data.dataset import TrainingData
from stdnet_ros.training.data.frame_cache import FrameCache, is_image_file
from stdnet_ros.training.data.types import BOX, INDEX, QUALITY, Clip, CropLocation, LabelQuality
from stdnet_ros.training.families import TrainingFamily

_OBJECT_PROBABILITY = 0.65  # that a crop is centred near an object
_SCALE_JITTER_PROBABILITY, _SCALE_JITTER_RANGE = 0.75, (0.65, 1.45)
_BORDER_PROBABILITY = 0.1  # that a crop may extend beyond the frame
_FIRST_FRAME_PROBABILITY = 0.15
_GRAYSCALE_PROBABILITY = 0.1
_MIN_VISIBLE_FRACTION = 0.6  # of a box's area
# These apply to composited crops only.
_SHRINK_OBJECT_PROBABILITY = 0.3
_TILT_PROBABILITY = 0.375
_AIRLINER_PROBABILITY = 0.05
_NEAR_OVER_CLUTTER_FACTOR = 0.3
_NEAR_LANDSCAPE_PROBABILITY, _NEAR_DOWNSCALE_PROBABILITY = 0.45, 0.75


class Cropper:
    """Builds the frame cache and the compositing assets, and creates batches from them."""

    def __init__(self, family: TrainingFamily, data: TrainingData, cache_directory: Path) -> None:
        self._family, self._config = family, family.config
        uses_colour = family.model_config.input.uses_colour
        self._cache = cache = FrameCache(data, cache_directory, uses_colour)
        groups = [(source.share, list[Clip]()) for source, _ in data.sources]
        for index, clip in zip(cache.source_indices, cache.clips, strict=True):
            groups[index][1].append(clip)
        if self._config.composite_share:
            self._assets = generate_assets(self._config, cache, data.classes)
            groups.append((self._config.simulated_share, self._assets.landscapes))
            groups.append((self._config.ground_share, self._assets.clutter))
        self.clips = [clip for _, clips in groups for clip in clips]
        self._target_weights = [w for group in groups for w in self._weigh_targets(*group)]
        self._clip_weights = np.cumsum([weights[-1] for weights in self._target_weights])

    def create_batch(self, rng: Generator, step: int, mined: list[CropLocation]) -> types.Batch:
        """Renders crops at the `mined` locations, and at random ones to fill the batch."""
        count, side = self._family.get_batch_shape(step)
        locations = mined.copy()
        while len(locations) < count:
            locations += self._sample_locations(rng, count)[: count - len(locations)]
        size = (side, side) if side else self._get_padded_frame_size(locations)
        airliner_probability = _AIRLINER_PROBABILITY * (2 if step >= self._config.steps else 1)
        rendered = []
        for index, location in enumerate(locations):
            is_clutter = self.clips[location.clip_index].is_clutter
            near_share = self._config.near_share * (_NEAR_OVER_CLUTTER_FACTOR if is_clutter else 1)
            is_near = location.is_composited and rng.random() < near_share
            if is_near and index >= len(mined):
                location = locations[index] = self._move_to_coarse_level(rng, location)
            has_airliner = rng.random() < airliner_probability
            rendered.append(self._render_crop(rng, location, size, is_near, has_airliner))
        images, objects, to_crop = map(list, zip(*rendered, strict=True))
        has_sky = np.array([self.clips[location.clip_index].has_sky for location in locations])
        arrays = np.stack(images), types.stack_objects(objects).astype(np.float32)
        return types.Batch(*arrays, locations, np.linalg.inv(to_crop), has_sky, len(mined))

    def _weigh_targets(self, share: float, clips: list[Clip]) -> list[np.ndarray]:
        """Returns each clip's cumulative sampling weights over its frames and then its objects."""
        class_ids = [clip.objects[:, types.CLASS].astype(int) + 1 for clip in clips]
        # Rare classes are oversampled, but not so far that a few boxes are memorised.
        counts = np.bincount(np.concatenate([[0], *class_ids]))
        class_weights = counts.clip(min=100) ** -0.5 * (np.arange(len(counts)) > 0)
        total = (class_weights * counts).sum()
        object_share = share * _OBJECT_PROBABILITY if total and self._config.crop else 0
        frames = [np.arange(len(clip.homographies)) >= clip.first_frame for clip in clips]
        frame_weight = (share - object_share) / max(sum(mask.sum() for mask in frames), 1)
        return [
            np.cumsum(np.r_[mask * frame_weight, class_weights[ids] * object_share / (total or 1)])
            for mask, ids in zip(frames, class_ids, strict=True)
        ]

    def _sample_locations(self, rng: Generator, batch_size: int) -> list[CropLocation]:
        """Samples one location, or several in a still that would have to be decoded again."""
        real_count = len(self._cache.clips)
        is_composited = rng.random() < self._config.composite_share or not real_count
        index = _sample_index(rng, self._clip_weights[: None if is_composited else real_count])
        is_slow = not self._cache.holds_all_stills and is_image_file(self.clips[index])
        count = 1 + batch_size // 8 if is_slow and self._config.crop else 1
        return [self._sample_location(rng, index, is_composited) for _ in range(count)]

    def _sample_location(self, rng: Generator, index: int, is_composited: bool) -> CropLocation:
        clip, target = self.clips[index], _sample_index(rng, self._target_weights[index])
        scale = self._family.get_frame_scale(clip.size)
        if rng.random() < _SCALE_JITTER_PROBABILITY:
            scale *= sample_log_uniform(rng, *_SCALE_JITTER_RANGE)
        frame_index, centre, object_size = target, rng.random(2) * clip.size, None
        if target >= len(clip.homographies):
            row = clip.objects[target - len(clip.homographies)]
            frame_index, centre = int(row[INDEX]), get_centres(row[BOX])
            box_scale = types.LOOSE_BOX_SCALE if row[QUALITY] == LabelQuality.LOOSE else 1
            object_size = get_sizes(row[BOX]).max() * box_scale * scale
            if is_composited and rng.random() < _SHRINK_OBJECT_PROBABILITY:  # as if more distant
                factor = sample_log_uniform(rng, min(max(0.2, 5 / object_size), 1), 1)
                scale, object_size = scale * factor, object_size * factor
        downscale, min_size = self._family.sample_pyramid_level(rng, object_size)
        (x, y), scale = centre.tolist(), float(scale / downscale)
        return CropLocation(index, frame_index, x, y, scale, min_size, is_composited)

    def _move_to_coarse_level(self, rng: Generator, location: CropLocation) -> CropLocation:
        """Downscales the scene, often to a procedural sky: the real skies have few clouds."""
        if rng.random() < _NEAR_LANDSCAPE_PROBABILITY:
            index = len(self._cache.clips) + int(rng.integers(len(self._assets.landscapes)))
            x, y = (rng.uniform(0, (1, 0.5)) * self.clips[index].size).tolist()
            return CropLocation(index, 0, x, y, sample_log_uniform(rng, 0.08, 1), 0.0, True)
        if rng.random() < _NEAR_DOWNSCALE_PROBABILITY:
            return location._replace(scale=sample_log_uniform(rng, 0.12, 0.5))
        return location

    def _get_padded_frame_size(self, locations: list[CropLocation]) -> tuple[int, int]:
        sizes = [self.clips[location.clip_index].size for location in locations]
        largest = np.max([np.multiply(s, self._family.get_frame_scale(s)) for s in sizes], 0)
        return 64 * math.ceil(largest[0] / 64), 64 * math.ceil(largest[1] / 64)

    def _render_crop(
        self,
        rng: Generator,
        location: CropLocation,
        size: tuple[int, int],
        is_near: bool,
        has_airliner: bool,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the network input, its objects, and the homography from the clip."""
        clip, uses_colour = self.clips[location.clip_index], self._cache.uses_colour
        frames = self._cache.read_frames(clip)[: location.frame_index + 1]
        objects = clip.objects[clip.objects[:, INDEX] == location.frame_index]
        # Only quarter turns keep a box tight.
        any_angle = location.is_composited and LabelQuality.TIGHT.value not in objects[:, QUALITY]
        angle = _sample_angle(rng, self._config.turns, any_angle)
        to_crop = _sample_transform(rng, location, angle, np.array(clip.size), np.array(size))
        objects = _transform_objects(objects, to_crop, location, size)
        crops = [augment.warp_crop(frames[-1], to_crop, size)]
        has_motion = location.is_composited or clip.homographies[location.frame_index] is not None
        if has_motion and not uses_colour and rng.random() >= _FIRST_FRAME_PROBABILITY:
            crops.append(augment.warp_reference_crop(rng, frames, clip.homographies, to_crop, size))
        if uses_colour and (location.is_composited or rng.random() < _GRAYSCALE_PROBABILITY):
            crops = [LumaConverter()(crops[0])]
        if location.is_composited:
            arguments = self._assets, clip, crops, objects, is_near, has_airliner
            crops, objects = render_composite(rng, *arguments)
        else:
            curve = augment.sample_tone_curve(rng).round().astype(np.uint8)
            crops = [cv2.LUT(crop, curve) for crop in crops]
        channels = crops * 3 if uses_colour else [crops[0], crops[-1]]
        return crops[0] if crops[0].ndim == 3 else cv2.merge(channels), objects, to_crop


def _sample_index(rng: Generator, cumulative_weights: np.ndarray) -> int:
    return int(cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1], "right"))


def _sample_angle(rng: Generator, rotation_probability: float, any_angle: bool) -> float:
    if rng.random() < rotation_probability:
        return math.pi / 2 * (rng.uniform(0, 4) if any_angle else int(rng.integers(1, 4)))
    return rng.normal(0, 0.25) if any_angle and rng.random() < _TILT_PROBABILITY else 0.0


def _sample_transform(
    rng: Generator, location: CropLocation, angle: float, frame_size: np.ndarray, size: np.ndarray
) -> np.ndarray:
    """Returns a homography to a randomly flipped and shifted crop that shows `location`."""
    half_size = size / 2 / location.scale
    centre = np.array([location.x, location.y]) + rng.uniform(-0.8, 0.8, 2) * half_size
    margin = np.minimum(half_size, frame_size / 2)
    margin *= np.where(rng.random(2) < _BORDER_PROBABILITY, 0.8, 1)
    # Whole pixels, so that a crop at scale 1 is as sharp as a frame at inference.
    centre = centre.clip(margin, frame_size - margin).round()
    cos, sin, flip = math.cos(angle), math.sin(angle), 2 * rng.integers(2) - 1
    rotation = np.array([[flip * cos, -sin, 0], [flip * sin, cos, 0], [0, 0, 1]])
    return make_scaling(location.scale, *size / 2) @ rotation @ make_scaling(1, *-centre)


def _transform_objects(
    objects: np.ndarray, to_crop: np.ndarray, location: CropLocation, size: tuple[int, int]
) -> np.ndarray:
    """Maps `objects` into the crop, ignoring those that are truncated or shrunk too far."""
    if not len(objects):
        return objects
    sizes = get_sizes(objects[:, BOX]) @ np.abs(to_crop[:2, :2]).T
    boxes = make_boxes(transform_points(to_crop, get_centres(objects[:, BOX])), sizes)
    clipped, is_loose = boxes.clip(0, [*size, *size]), objects[:, QUALITY] == LabelQuality.LOOSE
    visible_areas, min_size = get_sizes(clipped).prod(1), np.full(len(objects), 0.0)
    if location.scale < 0.9:  # a loose box may hold a much smaller object
        min_size = np.where(is_loose, 24 if location.scale < 0.6 else 9, 3.5)
    is_ignored = sizes.max(1) < min_size.clip(min=location.min_object_size)
    is_ignored |= visible_areas < _MIN_VISIBLE_FRACTION * sizes.prod(1)
    objects[:, BOX] = np.where(is_loose[:, None], boxes, clipped)
    objects[is_ignored, QUALITY] = LabelQuality.IGNORED
    return objects[visible_areas > 0]
