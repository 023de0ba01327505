"""Finds the label file or directory of a frame source."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations import formats, mot
from stdnet_ros.io.parsing import is_blank_file, is_header, parse_floats, read_rows
from stdnet_ros.io.sources import FrameSource
from stdnet_ros.io.sources.images import IMAGE_DIRECTORY_PATTERN
from stdnet_ros.io.sources.paths import check_exists, find_children, get_single_path

_SUFFIXES = list(dict.fromkeys(s for entry in formats.FILE_FORMATS for s in entry.suffixes))
_AOT_LABELS = "ImageSets/groundtruth.json"


def find_named_labels(directory: Path, name: str) -> Path | None:
    """Returns the label file or directory in `directory` that is named after the input `name`."""
    paths = *_list_named_files(directory, name), directory / name / "gt/gt.txt", directory / name
    return next(filter(Path.exists, paths), None)


def find_labels(source: FrameSource, requested: Path | None = None) -> Path | None:
    """Returns the labels of `source`: in or at `requested`, or by default beside the source."""
    is_still = len(source.image_paths) == 1
    if requested is None:
        paths = _list_named_files(source.path.absolute().parent, source.name)
        paths = [path for path in paths if _has_labels(path, is_still)]
        paths.sort(key=is_blank_file)
        return next(iter(paths), None) or next(_find_layout_labels(source), None)
    check_exists(requested)
    if requested.suffix.lower() in (".yaml", ".yml") or (
        requested.is_file() and formats.is_image_list(requested)
    ):
        requested = requested.parent
    if requested.is_file():
        return requested
    named = find_named_labels(requested, source.name)
    if named and named.is_file():
        return named
    for path in _find_layout_labels(source):
        if path.resolve().is_relative_to(requested.resolve()):
            return path
    if named and not named.samefile(source.path):
        requested = named
    return _find_exported_file(requested) or requested


def find_label_directories(image_directory: Path) -> list[Path]:
    """Returns the directories that mirror `image_directory` below labels/ or annotations/."""
    for ancestor in (image_directory, *image_directory.parents):
        if ancestor.name.lower() in ("images", "jpegimages"):
            siblings = find_children(ancestor.parent, "labels|annotations")
            return [sibling / image_directory.relative_to(ancestor) for sibling in siblings]
    return []


def is_per_image_file(path: Path) -> bool:
    """Whether the file is YOLO text, whose box is normalized, or Pascal VOC XML."""
    if not path.is_file() or path.suffix.lower() != ".txt":
        return path.is_file() and path.suffix.lower() == ".xml" and not formats.is_label_file(path)
    with suppress(ValueError):
        rows = (fields for _, fields in read_rows(path) if not is_header(fields))
        return all(len(row) == 5 or max(parse_floats(row[1:5], 4)) < 2 for row in rows)
    return False


def _list_named_files(directory: Path, name: str) -> list[Path]:
    paths = (directory / f"{name}{s}" for suffix in _SUFFIXES for s in (suffix, suffix.upper()))
    return [path for path in paths if path.is_file() and not formats.is_image_list(path)]


def _has_labels(path: Path, is_still: bool) -> bool:
    """Whether a file that is named after an input holds labels, rather than results or a log."""
    suffix = path.suffix.lower()
    if suffix == ".txt" and mot.is_result_file(path):
        return False
    if is_blank_file(path) or formats.is_label_file(path):
        return True
    if is_still and suffix == ".xml":
        return any(entry.has_signature(path) for entry in formats.PER_IMAGE_FORMATS)
    if suffix == ".txt":
        return not is_still or is_per_image_file(path)
    if suffix == ".csv":
        with suppress(StdnetError):
            next(mot.read_mot_rows(path, allow_inverted=True), None)
            return True
    return False


def _find_layout_labels(source: FrameSource) -> Iterator[Path]:
    """Yields the labels that the layout of a data set gives to a frame directory."""
    if not source.path.is_dir() or not source.image_paths:
        return
    images = list(source.image_paths.values())
    directory, stems = images[0].absolute().parent, {image.stem for image in images}
    files = [directory / "gt.txt", directory / "_annotations.coco.json"]
    root = directory.parent
    root = root.parent if root.name.lower() == "images" else root
    files += [root / "annotations" / f"instances_{directory.name}.json"]
    is_standard = re.fullmatch(IMAGE_DIRECTORY_PATTERN, directory.name, re.IGNORECASE)
    if is_standard or root != directory.parent or (root / "seqinfo.ini").is_file():
        files += [root / "gt/gt.txt", root / "annotations.xml", root / _AOT_LABELS]
    yield from filter(Path.is_file, files)
    for candidate in filter(Path.is_dir, [*find_label_directories(directory), directory]):
        paths = [path for path in candidate.iterdir() if path.stem in stems]
        paths = [path for path in paths if path.suffix.lower() in (".txt", ".xml")]
        if any(_has_labels(path, is_still=True) for path in paths):
            yield candidate


def _find_exported_file(directory: Path) -> Path | None:
    """Returns the only label file of an unpacked MOTChallenge, CVAT or COCO export."""
    files = [directory / "gt/gt.txt", directory / "gt.txt", directory / "annotations.xml"]
    files += find_children(directory / "annotations", r"instances_.*\.json")
    files = list(filter(Path.is_file, files))
    return get_single_path(files) if files else None
