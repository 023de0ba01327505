"""Assigns the labels in a file to the frames of a source."""

import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import numpy as np

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations.discovery import is_per_image_file
from stdnet_ros.io.annotations.formats import read_annotations
from stdnet_ros.io.annotations.types import BoxValidator, FrameAnnotations, GroundTruth
from stdnet_ros.io.sources import Frame, FrameSource
from stdnet_ros.io.sources.paths import sort_names

_MAX_FRAME_NUMBER = 10**12
_MIN_FRAMES_FOR_STEP = 4


class FileLabels:
    """The labels of `source`, from a label file or a directory of per-image label files."""

    def __init__(self, path: Path, source: FrameSource) -> None:
        self.path, self._source = path, source
        per_image = len(source.image_paths) == 1 and is_per_image_file(path)
        image_names = [image.name for image in source.image_paths.values()]
        labels = read_annotations(path, per_image, next(iter(image_names), source.name))
        if labels.has_ranges and (names := set(image_names)):  # it is often downloaded in part
            labels = labels._replace(frames=[f for f in labels.frames if f.image_name in names])
        self.annotation_set = labels
        self._frames = {1: labels.frames[0]} if per_image and labels.frames else {}
        self._frames = self._frames or match_frames(labels.frames, source, path)
        self._frame_range = labels.frame_range
        if self._frame_range and len(self._frame_range) == len(source.image_paths):
            # The directory has only the labelled frames.
            pairs = zip(source.image_paths, self._frame_range, strict=True)
            self._frames = {new: self._frames[old] for new, old in pairs if old in self._frames}
            self._frame_range = range(1, _MAX_FRAME_NUMBER)
        self._labelled_numbers = self._frame_range or _infer_labelled_numbers(sorted(self._frames))
        if any(map(_has_duplicate_ids, self._frames.values())):  # some tools write one id for all
            for frame in self._frames.values():
                frame.annotations[:] = [label._replace(track_id=-1) for label in frame.annotations]
        self._validator = BoxValidator.from_frames(self._frames.values())
        self.check_frames()

    @property
    def warnings(self) -> list[str]:
        warnings, numbers = [*self.annotation_set.warnings], self._labelled_numbers
        last = self._source.frame_count or numbers[-1]
        used = range(numbers.start, min(numbers.stop, last + 1), numbers.step)
        if self.annotation_set.exhaustive and 0 < len(used) < last:
            frames = f"frames {used[0]} to {used[-1]}, in steps of {used.step}"
            warnings.append(f"{self.path} labels only {frames}; the others are not used")
        rows = (row for frame in self._frames.values() for row in frame.annotations)
        if count := sum(row.score is not None for row in rows):
            warnings.append(f"{self.path}: {count} boxes have a score, so they are model-labelled")
        return warnings + self._validator.warnings

    def __call__(self, frame: Frame, size: tuple[int, int]) -> GroundTruth | None:
        return self.get_ground_truth(frame.number, size)

    def get_ground_truth(self, number: int, size: tuple[int, int]) -> GroundTruth | None:
        """Returns None if frame `number` is not labelled."""
        if frame := self._frames.get(number):
            return frame.to_ground_truth(size, self._validator)
        is_labelled = self.annotation_set.exhaustive and number in self._labelled_numbers
        return GroundTruth() if is_labelled else None

    def check_frames(self) -> None:
        """Compares the labels with the source's frame count, which may be known only at its end."""
        check_last_frame(self._frames, source := self._source)
        exact, last = self.annotation_set.frame_count, 0
        if self._frame_range and self._frame_range.stop < _MAX_FRAME_NUMBER:
            last = self._frame_range[-1]
        if _contradicts_count(source, lambda count: count >= last and exact in (0, count)):
            cause = f"it labels {exact or last} frames, but {source.path} has {source.frame_count}"
            raise StdnetError(f"{self.path}: {cause}")


def _infer_labelled_numbers(numbers: list[int]) -> range:
    """Returns every Nth frame number if labels exist only at that regular step; otherwise all."""
    steps = np.diff(numbers)
    if len(numbers) >= _MIN_FRAMES_FOR_STEP and numbers[-1] < _MAX_FRAME_NUMBER:
        step = int(np.gcd.reduce(steps))
        if np.median(steps) == step:
            return range((numbers[0] - 1) % step + 1, _MAX_FRAME_NUMBER, step)
    return range(1, _MAX_FRAME_NUMBER)


def _has_duplicate_ids(frame: FrameAnnotations) -> bool:
    ids = [row.track_id for row in frame.annotations if row.track_id >= 0 and not row.ignored]
    return len(set(ids)) < len(ids)


def _contradicts_count(source: FrameSource, is_expected: Callable[[int], bool]) -> bool:
    """Whether `source` is whole and its frame count is unexpected. A header is verified first."""
    if not source.frame_count or is_expected(source.frame_count):
        return False
    source.scan_frames()
    return not source.is_partial and not is_expected(source.frame_count)


def check_last_frame(frames: dict[int, FrameAnnotations], source: FrameSource) -> None:
    last = max(frames, default=0)
    if _contradicts_count(source, lambda count: count >= last):
        cause = f"frame {last}, but {source.path} has {source.frame_count}"
        raise StdnetError(f"{frames[last].location}: {cause}")


def match_frames(
    frames: list[FrameAnnotations], source: FrameSource, path: Path
) -> dict[int, FrameAnnotations]:
    """Returns `frames` by frame number. They are matched by file name, number or order."""
    by_stem: dict[str, FrameAnnotations] = {}
    for frame in frames:
        if by_stem.setdefault(stem := _get_stem(frame.image_name), frame) is not frame and stem:
            raise StdnetError(f"{path}: two images are named {stem}")
    numbers = {_get_stem(image.name): number for number, image in source.image_paths.items()}
    if numbers.keys() & by_stem.keys():
        for stem, frame in by_stem.items():
            if stem not in numbers and len(numbers) > 1 and not source.is_partial:
                raise StdnetError(f"{frame.location}: {source.path} has no image {stem}")
        return {numbers[stem]: frame for stem, frame in by_stem.items() if stem in numbers}
    if all(frame.number for frame in frames):
        if len(by_number := {frame.number: frame for frame in frames}) < len(frames):
            raise StdnetError(f"{path}: its frame numbers repeat; export each video separately")
        return by_number
    if "frame_000000" in by_stem and all(re.fullmatch(r"frame_\d{6}", stem) for stem in by_stem):
        return {int(stem.removeprefix("frame_")) + 1: frame for stem, frame in by_stem.items()}
    is_one_series = len({re.sub(r"\d+", "", stem) for stem in by_stem}) == 1
    if is_one_series and not numbers:
        if len(frames) != source.frame_count:
            source.scan_frames()
        if len(frames) == source.frame_count:
            return {number: by_stem[stem] for number, stem in enumerate(sort_names(by_stem), 1)}
    raise StdnetError(
        f"{path}: its {len(frames)} images, such as {frames[0].image_name}, cannot be matched to "
        f"the {source.frame_count} frames of {source.path}. List one image per frame, or name "
        "them from frame_000000 on"
    )


def _get_stem(image_name: str) -> str:
    path = PurePosixPath(image_name.replace("\\", "/"))
    return path.stem if path.suffix[1:].isalpha() else path.name
