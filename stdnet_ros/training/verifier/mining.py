"""Runs the detector over the training data, and keeps patches at its candidates and elsewhere."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.core.boxes import contains_points, get_centres, get_sizes, make_boxes
from stdnet_ros.inference.detector import Detector
from stdnet_ros.inference.frame_buffer import REFERENCE_OFFSET_S, FrameBuffer, ImagePyramid
from stdnet_ros.inference.tubelets import (
    MAX_OBJECT_SIZE,
    get_patch_scale,
    sample_patches,
)
from stdnet_ros.io.annotations.dataset import Sample, read_sample_images
from stdnet_ros.io.annotations.types import GroundTruth
from stdnet_ros.training.config import SourceConfig
from stdnet_ros.training.data.augment import sample_log_uniform

MARGIN = 1.5  # of the stored patches, for rotation and shifts
_MAX_LOOSE_NEGATIVE_SCORE = 0.5  # a stronger candidate in loose labels may be an unlabelled bird
_MAX_SKY_ROUGHNESS = 3.0  # gray levels
_MAX_CLOUD_SIGMA = 14.0  # gray levels
_SMALL_IMAGE_PIXELS = 640 * 512


class Content(Enum):
    """What is at the centre of a patch."""

    FLYING = auto()
    CLUTTER = auto()  # a false candidate of the detector
    BACKGROUND = auto()  # a random location


@dataclass(frozen=True, eq=False)
class MinedPatch:
    patches: np.ndarray  # (3, side, side) bytes; (1, side, side) for a still
    ages_s: np.ndarray
    context: np.ndarray
    content: Content
    size: np.ndarray  # of the candidate's box, in patch pixels
    score: float
    is_sky: bool
    class_name: str = ""


def mine_sequence(
    rng: Generator, detector: Detector, source: SourceConfig, samples: list[Sample], zoom: float
) -> list[MinedPatch]:
    """Mines every second frame of `samples`, which are consecutive, after scaling by `zoom`."""
    detector.reset()
    buffer, foreground, mined = None, np.empty((0, 4)), []
    for index, (sample, image) in enumerate(read_sample_images(samples)):
        image, stamp = _resize_image(image, zoom), sample.frame_number / sample.frame_rate
        buffer = buffer or FrameBuffer(image.shape[1], image.shape[0], keeps_keyframes=True)
        aligned = buffer.add_frame(image, stamp, foreground)
        frames = *aligned.frames, aligned.keyframe
        detections = detector.detect(image, stamp)
        foreground = detections.boxes[detections.scores > 0.3]
        if index % 2 or index < 4:
            continue
        truth = replace(sample.ground_truth, boxes=sample.ground_truth.boxes * zoom)
        candidates = detections.boxes, detections.scores
        count = 2 if len(truth.boxes) else 6
        mined += _mine_frame(rng, frames, *candidates, truth, source, count, count // 2)
    return mined


def mine_still(
    rng: Generator, detector: Detector, source: SourceConfig, image: np.ndarray, truth: GroundTruth
) -> list[MinedPatch]:
    """Mines a still, also against partly blurred references, in which every blob seems to move."""
    frames = FrameBuffer(image.shape[1], image.shape[0]).add_frame(image, 0, truth.boxes).frames
    luma, boxes, scores = frames[0].levels[0], [], []
    blurred = cv2.medianBlur(luma, 21)
    mask = cv2.resize(rng.random((7, 9)), luma.shape[::-1], interpolation=cv2.INTER_NEAREST) < 0.5
    for reference in luma, np.where(mask, blurred, luma), np.where(mask, luma, blurred):
        detector.reset()
        detector.detect(reference, 0)
        detections = detector.detect(luma, REFERENCE_OFFSET_S)
        boxes.append(detections.boxes)
        scores.append(detections.scores)
    count = 10 if luma.size <= _SMALL_IMAGE_PIXELS else 60
    return _mine_frame(
        rng, frames[:1], np.vstack(boxes), np.hstack(scores), truth, source, count, count
    )


def _resize_image(image: np.ndarray, zoom: float) -> np.ndarray:
    interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    return image if zoom == 1 else cv2.resize(image, None, None, zoom, zoom, interpolation)


def _mine_frame(
    rng: Generator,
    frames: Sequence[ImagePyramid],
    boxes: np.ndarray,
    scores: np.ndarray,
    truth: GroundTruth,
    source: SourceConfig,
    clutter_count: int,
    background_count: int,
) -> list[MinedPatch]:
    ages = np.array([frames[0].stamp - frame.stamp for frame in frames])
    size, sky_mask = np.array(frames[0].levels[0].shape[::-1]), _find_sky(frames[0])

    def make_patch(box: np.ndarray, content: Content, score: float, name: str = "") -> MinedPatch:
        patches, context = sample_patches(frames, box, MARGIN)
        x, y = (get_centres(box) / size).clip(0, 0.999)
        is_sky = sky_mask[int(y * len(sky_mask)), int(x * sky_mask.shape[1])]
        is_sky |= patches[0].std() < _MAX_CLOUD_SIGMA and (y < 0.5 or source.labels == "loose")
        is_sky = bool(is_sky) and (len(frames) > 1 or bool(source.sky))
        extent = get_sizes(box) / get_patch_scale(box)
        return MinedPatch(np.array(patches), ages, context, content, extent, score, is_sky, name)

    mined = [
        make_patch(box, Content.FLYING, 1.0, source.class_name or name)
        for box, name in _match_labels(boxes, scores, truth, source)
    ]
    occupied = np.vstack([truth.boxes, truth.ignored_boxes]) + np.array([-6, -6, 6, 6])
    is_clutter = ~contains_points(occupied, get_centres(boxes)).any(0)
    is_clutter &= ~contains_points(boxes, get_centres(occupied)).any(1)
    if source.labels == "loose":
        is_clutter &= scores < _MAX_LOOSE_NEGATIVE_SCORE
    for index in np.argsort(-scores * rng.random(len(scores)) * is_clutter)[:clutter_count]:
        if is_clutter[index]:
            mined.append(make_patch(boxes[index], Content.CLUTTER, scores[index]))
    for centre in rng.uniform(0, size, (background_count, 2)):
        scale = (
            1
            if rng.random() < 0.6
            else sample_log_uniform(rng, 1, size.max() / 28) ** rng.uniform(0.5, 1)
        )
        box = make_boxes(centre, np.full(2, MAX_OBJECT_SIZE * scale - 1))
        if not contains_points(
            make_boxes(centre, 2 * get_sizes(box))[None], get_centres(occupied)
        ).any():
            mined.append(make_patch(box, Content.BACKGROUND, 0.0))
    return mined


def _match_labels(
    boxes: np.ndarray, scores: np.ndarray, truth: GroundTruth, source: SourceConfig
) -> Iterator[tuple[np.ndarray, str]]:
    """Yields the best candidate in each label, with its class. A tight label is also its own."""
    inside = contains_points(truth.boxes, get_centres(boxes))
    for label, name, mask in zip(truth.boxes, truth.class_names, inside, strict=True):
        if mask.any():
            yield boxes[(scores * mask).argmax()], name
        if source.labels == "tight":
            yield label, name


def _find_sky(frame: ImagePyramid) -> np.ndarray:
    """Returns a coarse mask of the smooth areas that reach the top edge."""
    luma = frame.levels[min(2, len(frame.levels) - 1)]
    roughness = cv2.morphologyEx(luma, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    _, components = cv2.connectedComponents((roughness <= 2 * _MAX_SKY_ROUGHNESS).astype(np.uint8))
    return np.isin(components, components[0][components[0] > 0])
