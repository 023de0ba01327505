"""Loads a data set as samples, in the directory layouts that labelling tools write."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations import discovery, formats, subsets
from stdnet_ros.io.annotations.matching import FileLabels
from stdnet_ros.io.annotations.types import (
    BoxValidator,
    FrameAnnotations,
    GroundTruth,
    LabelSchema,
    normalize_class_name,
)
from stdnet_ros.io.parsing import read_lines
from stdnet_ros.io.sources import IMAGE_SUFFIXES, open_media
from stdnet_ros.io.sources.base import DEFAULT_RATE, FrameSource
from stdnet_ros.io.sources.images import ImageSource, read_image, read_image_size
from stdnet_ros.io.sources.paths import (
    check_exists,
    find_children,
    get_single_path,
    list_files,
    list_tree,
)

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
VIDEO_SUFFIXES |= {".ts", ".mts", ".m2ts", ".flv"}
REFERENCE_DIRECTORY = "earlier"
_SPLIT_PATTERNS = [  # a directory that may hold the splits, and the pattern of their names
    ("annotations", r"(instances_)?({})\d*\.json"),
    ("images", r"({0})\d*|obj_({0})_data"),
]
_CONTAINER_DIRECTORIES = {"images", "labels", "jpegimages", "annotations"}


@dataclass(frozen=True, eq=False)
class Sample:
    """One labelled frame: a still image, or a frame of a video or of a frame directory."""

    path: Path
    size: tuple[int, int]  # width, height
    ground_truth: GroundTruth
    sequence_id: str
    frame_number: int = 0  # from 1 in a sequence; 0 for a still
    frame_rate: float = DEFAULT_RATE
    reference_path: Path | None = None  # a still's reference frame, saved by `stdnet mine`
    model_labelled: bool = False

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


class DatasetSplit(NamedTuple):
    samples: list[Sample]
    classes: Sequence[str] = ()  # in the order that the labels state


def load_dataset(path: Path) -> tuple[DatasetSplit, DatasetSplit | None]:
    """Returns the training split, and the validation split if the data set defines one."""
    check_exists(path)
    train, val = _load_splits(path)
    return drop_unreadable_frames(train), val and drop_unreadable_frames(val)


def _load_splits(path: Path) -> tuple[DatasetSplit, DatasetSplit | None]:
    if path.suffix.lower() in (".yaml", ".yml"):
        return _load_data_yaml(path)
    if path.is_file():
        return load_split(path), None
    if len(_list_videos(files := list_tree(path))) == 1 and not _filter_images(files):
        return load_split(path), None  # any splits are those of an export without images
    if files := formats.find_data_yamls(path):
        return _load_data_yaml(get_single_path(files))
    for parent, pattern in _SPLIT_PATTERNS:
        for directory in (path, *find_children(path, parent)):
            train, val = (
                find_children(directory, pattern.format(n)) for n in ("train", subsets.VAL_PATTERN)
            )
            if train:
                train_split = load_split(get_single_path(train))
                return train_split, load_split(get_single_path(val)) if val else None
    split, lists = load_split(path), [path / f"ImageSets/Main/{n}.txt" for n in ("train", "val")]
    if all(map(Path.is_file, lists)):
        return _select_listed(split, lists[0]), _select_listed(split, lists[1])
    return split, None


def load_split(path: Path, allow_unlabelled: bool = False) -> DatasetSplit:
    """Loads every labelled frame of a label file, a video or a directory tree.

    With `allow_unlabelled`, a single image, or a video without labels, has no objects.
    """
    check_exists(path)
    if allow_unlabelled and path.suffix.lower() in IMAGE_SUFFIXES:
        return DatasetSplit(_load_stills([(path, FrameAnnotations(str(path)))]))
    if path.is_file() and (path.suffix.lower() == ".json" or formats.is_label_file(path)):
        return _load_label_file(path)
    if path.is_file() and formats.is_image_list(path):
        return _load_subset(path, subsets.list_subset(path, [path.name], [path.parent]), None)
    files = list_tree(path) if path.is_dir() else [path]
    videos, sequences = _list_videos(files), []
    is_export = len(videos) == 1 and path.is_dir() and not _filter_images(files)
    for file in files:
        if file.parts[-2:] == ("gt", "gt.txt") and not is_export:
            directory = file.parent.parent
            if directory not in {video.with_suffix("") for video in videos}:
                sequences.append(_load_sequence(open_media(directory), file))
    for video in videos:
        source = open_media(video)
        labels = discovery.find_named_labels(video.parent, video.stem)
        if labels and labels.is_dir():
            labels = discovery.find_labels(source, labels)
        if not labels and not allow_unlabelled:
            if not is_export or len(files) == 1:
                raise StdnetError(f"{video}: its labels, such as {video.stem}.txt, are missing")
            labels = discovery.find_labels(source, video.parent)
        sequences.append(_load_sequence(source, labels))
    if split := _merge_splits(sequences) or _load_per_image_labels(path, files, path.is_dir()):
        return split
    beside = filter(Path.is_file, find_children(path.parent, rf"{re.escape(path.name)}\.\w+"))
    for candidates in files, beside:
        if label_files := list(filter(formats.is_label_file, candidates)):
            return _load_label_file(get_single_path(label_files))
    for directory in sorted({image.parent for image in _filter_images(files)}):
        if labels := discovery.find_labels(source := open_media(directory)):
            sequences.append(_load_sequence(source, labels))
    if split := _merge_splits(sequences):
        return split
    format_names = ", ".join(label_format.name for label_format in formats.FORMATS)
    raise StdnetError(f"{path}: found no labels in a supported format ({format_names})")


def drop_unreadable_frames(split: DatasetSplit) -> DatasetSplit:
    """Decodes each video, to find the damage that its container does not reveal."""
    unreadable = set[Sample]()
    video_samples = (sample for sample in split.samples if sample.is_video)
    for path, group in groupby(video_samples, lambda sample: sample.path):
        numbers = set((source := open_media(path)).scan_frames())
        if lost := {sample for sample in group if sample.frame_number not in numbers}:
            unreadable |= lost
            _log_warnings(f"{path}: {warning}" for warning in source.warnings)
    return split._replace(samples=[sample for sample in split.samples if sample not in unreadable])


def read_sample_images(samples: Iterable[Sample]) -> Iterator[tuple[Sample, np.ndarray]]:
    """Yields each sample with its BGR or gray image. Consecutive video samples decode once."""
    for path, group in groupby(samples, lambda sample: sample.path):
        if path.suffix.lower() in VIDEO_SUFFIXES:
            by_number = {sample.frame_number: sample for sample in group}
            source = open_media(path)
            for frame in islice(source.read_selected_frames(by_number), len(by_number)):
                yield by_number.pop(frame.number), frame.image
            if by_number:
                cause = f"the video ends before frame {min(by_number)}"
                raise StdnetError(f"{path}: {''.join(source.warnings) or cause}")
        else:
            yield from ((sample, read_image(path)) for sample in group)


def infer_sequence_id(path: Path) -> str:
    """Returns an image's directory, and its name up to what looks like a frame number."""
    return str(path.resolve().parent / re.split(r"\d{3}|\d+\D*$", path.stem)[0])


def _log_warnings(warnings: Iterable[str]) -> None:
    """Uses `logging`, because data sets are also loaded in worker processes."""
    for warning in warnings:
        logging.getLogger(__name__).warning("stdnet: warning: %s", warning)


def _list_videos(files: Iterable[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES]


def _filter_images(files: list[Path]) -> list[Path]:
    images = (file for file in files if file.suffix.lower() in IMAGE_SUFFIXES)
    return [image for image in images if not image.parent.name.startswith("Segmentation")]


def _create_split(samples: list[Sample], classes: Iterable[str]) -> DatasetSplit:
    return DatasetSplit(samples, list(map(normalize_class_name, classes)))


def _merge_splits(splits: list[DatasetSplit]) -> DatasetSplit | None:
    samples = [sample for split in splits for sample in split.samples]
    classes = [name for split in splits for name in split.classes]
    return DatasetSplit(samples, classes) if splits else None


def _load_stills(
    pairs: list[tuple[Path, FrameAnnotations]], reference_directory: Path | None = None
) -> list[Sample]:
    """Skips unreadable images, unless all are."""
    samples, errors, validator = [], [], BoxValidator.from_frames(frame for _, frame in pairs)
    for path, frame in pairs:
        try:
            size = read_image_size(path)
        except StdnetError as error:
            errors.append(error)
            continue
        reference = reference_directory and reference_directory / frame.image_name
        sample = Sample(
            path,
            size,
            frame.to_ground_truth(size, validator),
            frame.sequence_id or infer_sequence_id(path),
            reference_path=reference if reference and reference.is_file() else None,
            model_labelled=any(label.score is not None for label in frame.annotations),
        )
        samples.append(sample)
    if errors and not samples:
        raise errors[0]
    _log_warnings(f"{len(errors)} images were skipped, first {error}" for error in errors[:1])
    _log_warnings(validator.warnings)
    return samples


def _load_sequence(source: FrameSource, label_path: Path | None) -> DatasetSplit:
    if isinstance(source, ImageSource):
        sizes = source.read_frame_sizes()
    else:
        size = next(iter(source)).size
        sizes = dict.fromkeys(source.scan_frames(thorough=False), size)
    labels, samples = label_path and FileLabels(label_path, source), []
    sequence_id = str(source.path.resolve())
    for number, size in sizes.items():
        if ground_truth := labels.get_ground_truth(number, size) if labels else GroundTruth():
            path = source.image_paths.get(number, source.path)
            samples.append(Sample(path, size, ground_truth, sequence_id, number, source.frame_rate))
    _log_warnings(f"{source.path}: {warning}" for warning in source.warnings)
    _log_warnings(labels.warnings if labels else ())
    return _create_split(samples, labels.annotation_set.classes if labels else ())


def _load_aot_flights(label_path: Path) -> DatasetSplit:
    directories = find_children(root := label_path.resolve().parents[1] / "Images", "[^.]+")
    flights = [_load_sequence(open_media(directory), label_path) for directory in directories]
    if not (split := _merge_splits(flights)):
        raise StdnetError(f"{label_path}: {root} has no flights")
    return split


def _load_label_file(path: Path) -> DatasetSplit:
    """Finds the images that a label file lists, or the frames of the video that it labels."""
    if formats.AOT_FORMAT.has_signature(path):
        return _load_aot_flights(path)
    labels = formats.read_annotations(path)
    parent, split = path.resolve().parent, path.stem.removeprefix("instances_")
    names = split, f"images/{split}", f"{split}/images", "images", "", "data"
    directories = [root / name for root in (parent, parent.parent) for name in names]
    if labels.exhaustive:
        videos = list_files(parent, VIDEO_SUFFIXES)
        media = [video for video in videos if video.stem == path.stem]
        children = filter(Path.is_dir, (parent / name for name in names))
        media += [child for child in children if list_files(child, IMAGE_SUFFIXES)]
        if not (media := media or videos * (len(videos) == 1 and path.stem == "annotations")):
            raise StdnetError(f"{path}: found no video named {path.stem}, and no frames in images/")
        return _load_sequence(open_media(media[0]), path)
    pairs = []
    for frame in labels.frames:
        name = frame.image_name  # CVAT omits the suffix of a video's frame
        paths = (root / f"{name}{end}" for end in ("", ".PNG", ".png") for root in directories)
        if not (image := next(filter(Path.is_file, paths), None)):
            cause = f"{name} is not beside the file, in images/ or in {split}/"
            raise StdnetError(f"{frame.location}: {cause}")
        pairs.append((image, frame))
    _log_warnings(labels.warnings)
    return _create_split(_load_stills(pairs, parent.parent / REFERENCE_DIRECTORY), labels.classes)


def _get_pairing_key(path: Path) -> tuple[str, ...]:
    """Returns the path components that an image shares with its label file."""
    parts = path.absolute().parent.parts
    return *(part for part in parts if part.lower() not in _CONTAINER_DIRECTORIES), path.stem


def _load_per_image_labels(
    path: Path, files: list[Path], is_complete: bool, schema: LabelSchema | None = None
) -> DatasetSplit | None:
    """Pairs the images in `files` with label files. An image without one has no objects.

    `is_complete` means that `files` are whole directories, so each label file needs its image.
    """
    images, candidates = _filter_images(files), set(map(Path.absolute, files))
    for directory in {image.absolute().parent for image in images}:
        candidates.update(*map(list_tree, discovery.find_label_directories(directory)))
    keys = set(map(_get_pairing_key, images))
    by_format = {
        entry: {_get_pairing_key(file): file for file in entry.filter_files(sorted(candidates))}
        for entry in formats.PER_IMAGE_FORMATS
    }
    label_format, labels = max(by_format.items(), key=lambda item: len(keys & item[1].keys()))
    if not (directories := {labels[key].parent for key in keys & labels.keys()}):
        return None
    for key, file in labels.items():
        is_orphan = is_complete and key not in keys and file.parent in directories
        if is_orphan and not formats.is_image_list(file):
            raise StdnetError(f"{file}: there is no image with this name")
    schema, pairs = schema or formats.find_schema(*sorted(directories), path), []
    for image in images:
        frame = FrameAnnotations(str(image))
        if label_file := labels.get(_get_pairing_key(image)):
            frame = label_format.read_frame(label_file, schema)
        pairs.append((image, frame))
    return _create_split(_load_stills(pairs), schema.class_names.values())


def _load_data_yaml(path: Path) -> tuple[DatasetSplit, DatasetSplit | None]:
    train, val, schema = subsets.read_subsets(path)
    return _load_subset(path, train, schema), val and _load_subset(path, val, schema)


def _load_subset(path: Path, subset: subsets.Subset, schema: LabelSchema | None) -> DatasetSplit:
    if not (split := _load_per_image_labels(path, subset.files, subset.is_complete, schema)):
        raise StdnetError(f"{path}: no image of {subset.name} has a label file")
    return split


def _select_listed(split: DatasetSplit, list_path: Path) -> DatasetSplit:
    by_stem, samples = {sample.path.stem: sample for sample in split.samples}, []
    for location, stem in read_lines(list_path):
        if stem not in by_stem:
            raise StdnetError(f"{location}: there is no image {stem[:60]!r}")
        samples.append(by_stem[stem])
    return DatasetSplit(samples, split.classes)
