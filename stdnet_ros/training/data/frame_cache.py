"""Decodes and aligns each sequence once, and stores it for random access."""

import hashlib
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from stdnet_ros.core.boxes import contains_points, make_boxes, to_opencv_homography
from stdnet_ros.core.image import LumaConverter, to_bgr
from stdnet_ros.inference.frame_buffer import REFERENCE_OFFSET_S, FrameBuffer
from stdnet_ros.io.annotations.dataset import Sample, read_sample_images
from stdnet_ros.io.annotations.types import GroundTruth
from stdnet_ros.io.sources.images import read_image, read_image_size
from stdnet_ros.sim.cutouts import extract_cutout
from stdnet_ros.training.config import SourceConfig
from stdnet_ros.training.data.dataset import TrainingData
from stdnet_ros.training.data.parallel import map_parallel
from stdnet_ros.training.data.types import (
    BOX,
    QUALITY,
    Clip,
    LabelQuality,
    make_objects,
    stack_objects,
)
from stdnet_ros.utils.atomic import write_atomically

_CACHE_VERSION = 2
_MAX_DECODED_BYTES = 10**9  # of stills, in each process
_MAX_MAPPED_FILES = 512  # each holds a file descriptor


class FrameCache:
    """The clips of `data`. Sequences are memory-mapped, and stills are decoded on demand."""

    def __init__(self, data: TrainingData, directory: Path, uses_colour: bool) -> None:
        jobs = [
            (index, source, list(group))
            for index, (source, samples) in enumerate(data.sources)
            for _, group in groupby(samples, _get_clip_key)
        ]
        build_clip = partial(_build_clip, data.classes, directory, uses_colour)
        self.clips = map_parallel(build_clip, [job[1:] for job in jobs], "frames")
        self.source_indices, self.uses_colour = [job[0] for job in jobs], uses_colour
        pixel_counts = [np.prod(clip.size) for clip in self.clips if is_image_file(clip)]
        fraction = _MAX_DECODED_BYTES / max(sum(pixel_counts) * (3 if uses_colour else 1), 1)
        self.holds_all_stills = fraction >= 1
        self._decode_still = lru_cache(1 + int(fraction * len(pixel_counts)))(self._read_still)
        self._map_file = lru_cache(_MAX_MAPPED_FILES)(partial(np.load, mmap_mode="r"))

    def read_frames(self, clip: Clip) -> np.ndarray:
        """Returns (T, H, W) luma or (T, H, W, 3) BGR frames."""
        if isinstance(clip.frames, np.ndarray):
            return clip.frames
        read_file = self._decode_still if is_image_file(clip) else self._map_file
        return np.asarray(read_file(clip.frames))

    def _read_still(self, path: Path) -> np.ndarray:
        return (to_bgr if self.uses_colour else LumaConverter())(read_image(path))[None]


def is_image_file(clip: Clip) -> bool:
    return isinstance(clip.frames, Path) and clip.frames.suffix != ".npy"


def _get_clip_key(sample: Sample) -> object:
    return (sample.sequence_id, sample.size) if sample.frame_number else sample.path


def _build_clip(
    classes: tuple[str, ...],
    directory: Path,
    uses_colour: bool,
    job: tuple[SourceConfig, list[Sample]],
) -> Clip:
    source, samples = job
    first, first_frame = samples[0], 0
    if first.reference_path and read_image_size(first.reference_path) == first.size:
        reference = replace(first, path=first.reference_path, ground_truth=GroundTruth())
        samples, first_frame = [reference, *samples], 1
    quality = LabelQuality.__members__.get(source.labels.upper(), LabelQuality.IGNORED)
    labels = [_convert_labels(sample.ground_truth, quality, classes) for sample in samples]
    objects, is_loose = stack_objects(labels), quality == LabelQuality.LOOSE
    has_sky = len(samples) > 1 if source.sky is None else source.sky
    if len(samples) == 1 and not first.frame_number and not (is_loose and len(objects)):
        return Clip(first.path, first.size, [None], objects, has_sky)

    stats = [(p.name, p.stat().st_size, p.stat().st_mtime) for p in {s.path: 0 for s in samples}]
    numbers = [sample.frame_number for sample in samples]
    key = repr((_CACHE_VERSION, uses_colour, is_loose, stats, numbers)).encode() + objects.tobytes()
    path = directory / f"{hashlib.sha256(key).hexdigest()[:20]}.npy"
    if not (path.exists() and path.with_suffix(".npz").exists()):
        _write_clip(path, samples, labels, is_loose, uses_colour)
    with np.load(path.with_suffix(".npz")) as stored:
        homographies = [matrix if matrix.any() else None for matrix in stored["homographies"]]
        return Clip(path, first.size, homographies, stored["objects"], has_sky, False, first_frame)


def _convert_labels(truth: GroundTruth, quality: int, classes: tuple[str, ...]) -> np.ndarray:
    objects = make_objects(truth.boxes, quality, list(map(classes.index, truth.class_names)))
    return np.vstack([objects, make_objects(truth.ignored_boxes, LabelQuality.IGNORED)])


def _write_clip(
    path: Path, samples: list[Sample], labels: list[np.ndarray], is_loose: bool, uses_colour: bool
) -> None:
    """Writes the frames to `path`, and the homographies and objects to an .npz file beside it."""
    buffer, stamp, previous = FrameBuffer(*samples[0].size), 0.0, samples[0]
    shape = len(samples), *previous.size[::-1], *([3] if uses_colour else [])
    homographies = np.zeros((len(samples), 3, 3))
    with write_atomically(path) as partial_path:
        frames = np.lib.format.open_memmap(partial_path, "w+", np.uint8, shape)
        for index, (sample, image) in enumerate(read_sample_images(samples)):
            # At least the reference offset, so that the reference is always the previous sample.
            interval = (sample.frame_number - previous.frame_number) / sample.frame_rate
            stamp += max(interval, REFERENCE_OFFSET_S)
            current, reference = buffer.add_frame(image, stamp, previous.ground_truth.boxes).frames
            luma, previous = current.levels[0], sample
            frames[index] = to_bgr(image) if uses_colour else luma
            for row in labels[index]:
                traced = row[QUALITY] == LabelQuality.LOOSE and extract_cutout(luma, row[BOX])
                if traced:
                    row[BOX], row[QUALITY] = traced.box, LabelQuality.APPROXIMATE
            if reference is not current:
                homographies[index] = reference.to_current
                if is_loose:
                    boxes = sample.ground_truth.boxes
                    movers = _find_movers(luma, reference.levels[0], reference.to_current, boxes)
                    labels[index] = np.vstack([labels[index], movers])
        frames.flush()
    with write_atomically(path.with_suffix(".npz")) as partial_path:
        np.savez(partial_path, homographies=homographies, objects=stack_objects(labels))


def _find_movers(
    luma: np.ndarray, reference: np.ndarray, homography: np.ndarray, label_boxes: np.ndarray
) -> np.ndarray:
    """Returns isolated, unlabelled moving blobs as ignored objects, since most are birds."""
    warped = cv2.warpPerspective(
        reference,
        to_opencv_homography(homography),
        luma.shape[::-1],
        borderMode=cv2.BORDER_REPLICATE,
    )
    detail, reference_detail = (
        cv2.absdiff(cv2.blur(image, (2, 2)), cv2.medianBlur(image, 5)) for image in (luma, warped)
    )
    novelty = cv2.addWeighted(detail, 1, cv2.dilate(reference_detail, np.ones((3, 3))), -1.5, 0)
    boxes = []
    for _ in range(12):
        _, strength, _, (x, y) = cv2.minMaxLoc(novelty)
        if strength < 4:
            break
        novelty[max(y - 8, 0) : y + 9, max(x - 8, 0) : x + 9] = 0
        point = np.array([x, y], float)
        if not contains_points(label_boxes, point[None]).any():
            cutout = extract_cutout(luma, make_boxes(point, np.array([20, 20])))
            boxes += [cutout.box] if cutout else []
    return make_objects(boxes, LabelQuality.IGNORED)
