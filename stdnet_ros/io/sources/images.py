"""Reads image files, singly or as a frame directory."""

import configparser
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from stdnet_ros.core.encodings import decode_compressed
from stdnet_ros.errors import StdnetError
from stdnet_ros.io.parsing import locate_errors
from stdnet_ros.io.sources.base import DEFAULT_RATE, Frame, FrameSelector, FrameSource
from stdnet_ros.io.sources.paths import find_children, get_input_name, get_single_path, list_files

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
IMAGE_DIRECTORY_PATTERN = "img1|images|jpegimages|obj_.+_data"
SPLIT_PATTERN = r"(train|val|valid|validation|test)\d*"
_MAX_MISSING_FRACTION = 0.25  # a series with more gaps is a selection, not a damaged sequence
_AOT_NAME_PATTERN = r"(\d{19})[0-9a-f]{32}"  # Airborne Object Tracking: nanoseconds and flight id
_AOT_RATE = 10.0


def read_image(path: Path) -> np.ndarray:
    with locate_errors(path, OSError):
        image = decode_compressed(data := path.read_bytes())
    if data.startswith(b"\xff\xd8") and not data.endswith(b"\xff\xd9"):
        read_image_size(path)  # raises for a truncated JPEG, which OpenCV 4 pads with gray
    return image


def read_image_size(path: Path) -> tuple[int, int]:
    """Returns the width and height of `read_image(path)`, with less decoding."""
    # Pillow's readers have no common exception class.
    with locate_errors(f"{path}: not a readable image", Exception), Image.open(path) as image:
        (width, height), orientation = image.size, image.getexif().get(ExifTags.Base.Orientation, 1)
        if image.format == "JPEG":  # only decoding reveals truncation; 1/8 scale is fastest
            image.draft("L", (1, 1))
            image.load()
        return (height, width) if orientation > 4 else (width, height)


class ImageSource(FrameSource):
    """An image, a frame directory, or the root of a data set that has one frame directory."""

    def __init__(self, path: Path, frame_rate: float) -> None:
        self.path, self.name, self._errors = path, get_input_name(path), dict[int, str]()
        files = _list_frames(path) if path.is_dir() else [path]
        info = _SequenceInfo.load(files[0].absolute().parent.parent) if path.is_dir() else None
        if all(re.fullmatch(_AOT_NAME_PATTERN, file.stem) for file in files):
            info = _SequenceInfo("", _AOT_RATE, 0)
        self.frame_rate = info.frame_rate if info and frame_rate == DEFAULT_RATE else frame_rate
        stated_count = info.frame_count if info else 0
        self.image_paths = dict(zip(_number_frames(files, stated_count), files, strict=True))
        self.frame_count = max(self.image_paths)
        self._missing_count = max(self.frame_count, stated_count) - len(files)

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if self._missing_count:
            first = next(
                n for n in range(1, len(self.image_paths) + 2) if n not in self.image_paths
            )
            warnings.append(f"{self._missing_count} frames have no file, first frame {first}")
        if errors := self._errors:
            number, cause = min(errors.items())
            warnings.append(f"{len(errors)} frames are unreadable, first frame {number}: {cause}")
        return warnings

    @property
    def is_partial(self) -> bool:
        return bool(self._errors or self._missing_count)

    def scan_frames(self, thorough: bool = True) -> Sequence[int]:
        return [number for number in self.image_paths if number not in self._errors]

    def read_frame_sizes(self) -> dict[int, tuple[int, int]]:
        """Returns the width and height of each readable frame, by its number."""
        return dict(self._map_files(read_image_size, lambda *_: True))

    def _read_frames(self, is_selected: FrameSelector) -> Iterator[Frame]:
        for number, image in self._map_files(read_image, is_selected):
            stamp = (number - 1) / self.frame_rate
            yield Frame.from_stamp(number, stamp, image, self.image_paths[number].name)

    def _map_files(
        self, read: Callable[[Path], Any], is_selected: FrameSelector
    ) -> Iterator[tuple[int, Any]]:
        """Skips unreadable files, and raises `StdnetError` if no selected file is readable."""
        has_frame = False
        for number, path in self.image_paths.items():
            if is_selected(number, (number - 1) / self.frame_rate):
                try:
                    content, has_frame = read(path), True
                except StdnetError as error:
                    self._errors[number] = str(error)
                else:
                    yield number, content
        if self._errors and not has_frame:
            raise StdnetError(min(self._errors.items())[1])


class _SequenceInfo(NamedTuple):
    """The entries of MOTChallenge's seqinfo.ini."""

    image_directory: str
    frame_rate: float
    frame_count: int

    @classmethod
    def load(cls, directory: Path) -> "_SequenceInfo | None":
        paths = directory / "seqinfo.ini", directory / "seqinfo.INI"
        if not (path := next(filter(Path.is_file, paths), None)):
            return None
        parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
        with locate_errors(path, configparser.Error):
            parser.read(path, "utf-8-sig")
            entries = (entry for section in parser.values() for entry in section.items())
            values = {key: text.strip("\"'") for key, text in entries if text}
            rate = float(values.get("framerate", str(DEFAULT_RATE)).replace(",", "."))
            if not 0 < rate <= 1000:
                raise ValueError(f"frameRate must be above 0 and at most 1000, not {rate:g}")
            return cls(values.get("imdir", "img1"), rate, int(values.get("seqlength", 0)))


def _list_frames(root: Path) -> list[Path]:
    """Lists the images in `root`, or in its only subdirectory that a labelling tool would use."""
    info = _SequenceInfo.load(root)
    directory = root / info.image_directory if info else root
    directory = directory if directory.is_dir() else root
    while not (files := list_files(directory, IMAGE_SUFFIXES)):
        patterns = IMAGE_DIRECTORY_PATTERN, SPLIT_PATTERN, "[^.].*" * (directory.name == "images")
        matches = (list(filter(Path.is_dir, find_children(directory, p))) for p in patterns)
        if not (children := next(filter(None, matches), None)):
            cause = "pass videos by file name, and each sequence as a separate input"
            raise StdnetError(f"{directory}: no images in this directory; {cause}")
        directory = get_single_path(children)
    return files


def _number_frames(files: list[Path], stated_count: int) -> Sequence[int]:
    """Numbers `files` from 1. If their names count frames, a missing file keeps its number."""
    matches = [re.fullmatch(_AOT_NAME_PATTERN, file.stem) for file in files]
    if len(stamps_ns := [int(match[1]) for match in matches if match]) == len(files):
        intervals = (later - earlier for earlier, later in pairwise(stamps_ns))
        return list(
            accumulate((max(round(ns * _AOT_RATE / 1e9), 1) for ns in intervals), initial=1)
        )
    matches = [re.fullmatch(r"(.*?)(\d{1,9})(\D*)", file.stem) for file in files]
    indices = [int(match[2]) for match in matches if match]
    is_series = len({match and (match[1], match[3]) for match in matches}) == 1
    is_split = re.fullmatch(SPLIT_PATTERN, files[0].parent.name)  # whose gaps are in other splits
    if is_series and not is_split and len(set(indices)) == len(files):
        if indices[0] >= 1 and indices[-1] <= stated_count:
            return indices
        if len(files) >= (1 - _MAX_MISSING_FRACTION) * (max(indices) - min(indices) + 1):
            return [index - min(indices) + 1 for index in indices]
    return range(1, len(files) + 1)
