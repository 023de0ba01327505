"""The table of label formats, and reading a label file or directory in any of them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product, starmap
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations import aot, coco, cvat, mot, voc, yolo
from stdnet_ros.io.annotations.types import AnnotationSet, FrameAnnotations, LabelSchema
from stdnet_ros.io.parsing import is_blank_file, read_lines
from stdnet_ros.io.sources.images import IMAGE_SUFFIXES, SPLIT_PATTERN
from stdnet_ros.io.sources.paths import find_children, list_files, list_tree

_CLASS_LISTS = "classes.txt", "labels.txt", "obj.names", "classes.names"
_SPLIT_LISTS = "train.txt", "val.txt", "valid.txt", "validation.txt", "test.txt", "trainval.txt"
_LABEL_DIRECTORY_PATTERN = "labels|annotations|obj_.+_data"


class LabelFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Path, LabelSchema], AnnotationSet]
    signature: bytes = b""  # a regular expression that identifies it in a file's first 64 KiB
    per_image: bool = False  # whether each image has its own label file

    def has_signature(self, path: Path) -> bool:
        if not self.signature or path.suffix.lower() not in self.suffixes:
            return False
        with path.open("rb") as file:
            return bool(re.search(self.signature, file.read(2**16), re.IGNORECASE))

    def read_frame(self, path: Path, schema: LabelSchema) -> FrameAnnotations:
        """Reads a per-image file. An empty one has no objects."""
        if is_blank_file(path):
            return FrameAnnotations(str(path), image_name=path.name)
        return self.read(path, schema).frames[0]

    def filter_files(self, paths: Iterable[Path]) -> list[Path]:
        """Keeps the paths with this format's suffix, except class lists, split lists and notes."""
        paths = (path for path in paths if path.suffix.lower() in self.suffixes)
        paths = (path for path in paths if path.name.lower() not in _CLASS_LISTS + _SPLIT_LISTS)
        return [path for path in paths if not path.name.lower().startswith(("readme", "."))]


AOT_FORMAT = LabelFormat("Airborne Object Tracking JSON", (".json",), aot.read_aot, aot.SIGNATURE)
FORMATS = (
    LabelFormat("MOTChallenge text", (".txt", ".csv"), mot.read_mot),
    LabelFormat("COCO JSON", (".json",), coco.read_coco, rb'"(images|annotations|categories)"'),
    AOT_FORMAT,
    LabelFormat("CVAT XML", (".xml",), cvat.read_cvat, rb"<annotations"),
    LabelFormat("YOLO text", (".txt",), yolo.read_yolo, per_image=True),
    LabelFormat("Pascal VOC XML", (".xml",), voc.read_voc, rb"<annotation[\s>]", per_image=True),
)
"""In order of precedence. A file with an unknown suffix is read in the first format."""
FILE_FORMATS = [entry for entry in FORMATS if not entry.per_image]
PER_IMAGE_FORMATS = [entry for entry in FORMATS if entry.per_image]


def is_label_file(path: Path) -> bool:
    """Whether the file has the signature of a format that holds many frames."""
    return any(label_format.has_signature(path) for label_format in FILE_FORMATS)


def is_image_list(path: Path) -> bool:
    """Whether the file is text whose first line names an image, as in YOLO's train.txt."""
    if path.suffix.lower() != ".txt":
        return False
    with path.open(encoding="latin-1") as file:
        return file.readline(2**12).strip().lower().endswith(tuple(IMAGE_SUFFIXES))


def read_image_list(path: Path) -> list[PurePosixPath]:
    lines = (line for _, line in read_lines(path) if not line.startswith("#"))
    return [PurePosixPath(line.strip('"').replace("\\", "/")) for line in lines]


def find_data_yamls(directory: Path) -> list[Path]:
    """Returns data.yaml, or else every YAML file in `directory` that lists class names."""
    files = list(filter(Path.is_file, find_children(directory, r"[^.].*\.ya?ml")))
    files = [file for file in files if re.search(rb"(?im)^\W*names\W*:", file.read_bytes())]
    return [file for file in files if file.name == "data.yaml"] or files


def read_class_list(directories: Sequence[Path]) -> LabelSchema:
    """Reads the first class list in `directories`, if any."""
    for path in filter(Path.is_file, starmap(Path, product(directories, _CLASS_LISTS))):
        return LabelSchema(dict(enumerate(line for _, line in read_lines(path))))
    return LabelSchema()


def find_schema(*directories: Path) -> LabelSchema:
    """Reads the nearest data.yaml or class list: in `directories`, or up to two levels above."""
    for directory in *directories, *list(directories[-1].absolute().parents)[:2]:
        if len(paths := find_data_yamls(directory)) == 1:
            return yolo.read_data_yaml(paths[0])[1]
        if (schema := read_class_list([directory])) != LabelSchema():
            return schema
    return LabelSchema()


def read_annotations(path: Path, per_image: bool = False, input_name: str = "") -> AnnotationSet:
    """Reads a label file, which is `per_image` or not, or a directory of per-image files."""
    if path.is_dir():
        return _read_directory(path)
    if is_blank_file(path):
        return AnnotationSet([], exhaustive=True)
    label_formats = PER_IMAGE_FORMATS if per_image else FILE_FORMATS
    candidates = [entry for entry in label_formats if path.suffix.lower() in entry.suffixes]
    candidates.sort(key=lambda entry: not entry.has_signature(path))
    schema = find_schema(path.parent) if per_image else read_class_list([path.parent])
    return (candidates or FORMATS)[0].read(path, schema._replace(input_name=input_name))


def _read_directory(path: Path) -> AnnotationSet:
    """An image without a file has no objects. If image lists exist, only theirs are labelled."""
    schema, frames = find_schema(path), list[FrameAnnotations]()
    children = list(filter(Path.is_dir, find_children(path, _LABEL_DIRECTORY_PATTERN)))
    depth = next((n for n, p in enumerate((path, path.parent), 1) if _is_label_directory(p)), 0)
    root = path if children or not depth else path.absolute().parents[depth - 1]
    lists = list(filter(is_image_list, list_files(root, [".txt"])))
    directories = children or [path]
    # Other subdirectories may hold the labels of other inputs.
    subset_pattern = "|".join([SPLIT_PATTERN, "default", *(re.escape(p.stem) for p in lists)])
    subsets = [child for parent in directories for child in find_children(parent, subset_pattern)]
    files = [file for parent in directories for file in sorted(parent.iterdir())]
    files += [file for subset in subsets if children or depth for file in list_tree(subset)]
    files = [file for file in files if file not in lists]
    for label_format in PER_IMAGE_FORMATS:
        label_files = label_format.filter_files(files)
        if not frames and label_files and not is_label_file(label_files[0]):
            frames = [label_format.read_frame(file, schema) for file in label_files]
    classes = list(schema.class_names.values())
    if listed_frames := _select_listed_frames(frames, lists):
        return AnnotationSet(listed_frames, classes)
    if not frames:
        raise StdnetError(f"{path}: this directory has no labels for the input")
    return AnnotationSet(frames, classes, exhaustive=True)


def _is_label_directory(path: Path) -> bool:
    return bool(re.fullmatch(_LABEL_DIRECTORY_PATTERN, path.name, re.IGNORECASE))


def _select_listed_frames(
    frames: list[FrameAnnotations], lists: list[Path]
) -> list[FrameAnnotations]:
    """Returns a frame for each listed image in the directories that `frames` label.

    Returns [] if the lists omit one of `frames`.
    """
    by_stem = {PurePosixPath(frame.image_name).stem: frame for frame in frames}
    images = {image: path for path in lists for image in read_image_list(path)}
    directories = {image.parent for image in images if image.stem in by_stem or not frames}
    images = {image: path for image, path in images.items() if image.parent in directories}
    stems = {image.stem for image in images}
    if by_stem.keys() - stems or len(stems) < len(images) or len(by_stem) < len(frames):
        return []
    listed_frames = []
    for image, path in images.items():
        frame = by_stem.get(image.stem) or FrameAnnotations(str(path), image_name=image.name)
        match = cvat.VIDEO_FRAME_PATTERN.fullmatch(image.name)
        if match and image.parts[0] == "data":  # the prefix identifies CVAT, which counts from 0
            frame = replace(frame, number=int(match[1]) + 1)
        listed_frames.append(frame)
    return listed_frames
