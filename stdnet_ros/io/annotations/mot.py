"""MOTChallenge text: `frame,id,left,top,width,height,score,...`, with frames and pixels from 1."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations import types
from stdnet_ros.io.annotations.yolo import get_class_name
from stdnet_ros.io.parsing import is_header, parse_floats, read_rows

_COLUMNS = "frame (from 1),id,left,top,width,height"
_HEADING_PATTERNS = [
    "frame|frameid|framenumber",
    "id|trackid|objectid|targetid",
    "(bb|b?box)?(left|x|x1|xmin)",
    "(bb|b?box)?(top|y|y1|ymin)",
    "(bb|b?box)?(width|w)",
    "(bb|b?box)?(height|h)",
    "conf|confidence|score|flag|consider|active|notignored",
    "(class|cls|category|label)(id|name)?",
]
_ABSENT = 10**6  # a column index beyond any row
_MAX_TITLE_ROWS = 10
_NUMBER_WORDS = "nan", "inf", "true", "false", "none", "null", "na", "n/a"


def _format_box(box: np.ndarray) -> str:
    x1, y1, x2, y2 = box.tolist()
    return f"{x1 + 1:.2f},{y1 + 1:.2f},{x2 - x1:.2f},{y2 - y1:.2f}"


def format_result_row(frame_number: int, track_id: int, box: np.ndarray, score: float) -> str:
    return f"{frame_number},{track_id},{_format_box(box)},{score:.6f},-1,-1,-1\n"


def format_label_row(frame_number: int, track_id: int, box: np.ndarray) -> str:
    return f"{frame_number},{track_id},{_format_box(box)},1,1,1\n"


def is_result_file(path: Path) -> bool:
    """Whether `stdnet` wrote the file, by its first row (a six-decimal score) or its marker."""
    with path.open("rb") as file:
        if first_row := file.readline(200):
            return bool(re.fullmatch(rb".*,[01]\.\d{6},-1,-1,-1\s*", first_row))
    marker = _get_marker_path(path)
    return marker.is_file() and marker.read_bytes() == b"%d" % path.stat().st_mtime_ns


def update_result_marker(path: Path) -> None:
    """Marks a result without rows, which otherwise equals a label file without objects."""
    if (status := path.stat()).st_size:
        _get_marker_path(path).unlink(missing_ok=True)
    else:
        _get_marker_path(path).write_bytes(b"%d" % status.st_mtime_ns)


def _get_marker_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.empty-result")


def read_mot_rows(
    path: Path, allow_inverted: bool = False
) -> Iterator[tuple[int, types.Annotation, str, str]]:
    """Yields each row's frame number, box and id, score field and class field ("" if absent)."""
    order: list[int] = []
    for location, fields in _skip_titles(read_rows(path)):
        if is_header(fields):
            order = _find_column_order(location, fields)
            continue
        fields = ["".join(fields[index : index + 1]) for index in order] or fields
        if not order and _is_name("".join(fields[6:7])):  # a class, with no score before it
            fields[6:] = *(fields[7:8] or [""]), fields[6]
        try:
            number, track_id, left, top, width, height = parse_floats(fields[:6], 6)
            is_valid = number >= 1 and not number % 1 and not track_id % 1
            is_valid &= allow_inverted or min(width, height) >= 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise StdnetError(f"{location}: expected {_COLUMNS}, not {','.join(fields)[:60]!r}")
        box = left - 1, top - 1, left - 1 + width, top - 1 + height
        label = types.Annotation(location, box, track_id=int(track_id))
        yield int(number), label, "".join(fields[6:7]), "".join(fields[7:8])


def _skip_titles(rows: Iterator[tuple[str, list[str]]]) -> Iterator[tuple[str, list[str]]]:
    """Drops the rows of text above a header, and short ones above the data."""
    titles: list[tuple[str, list[str]]] = []
    for row in rows:
        if is_header(row[1]) and re.search("frame.*id|id.*frame", " ".join(row[1]).lower()):
            titles = []
        elif _is_name(row[1][0]) and len(titles) < _MAX_TITLE_ROWS:
            titles.append(row)
            continue
        yield from (title for title in titles if len(title[1]) >= 6 or not is_header(title[1]))
        yield row
        yield from rows
        return
    yield from titles


def _is_name(text: str) -> bool:
    return bool(re.match(r"[^\W\d]", text)) and text.lower() not in _NUMBER_WORDS


def _find_column_order(location: str, header: list[str]) -> list[int]:
    """Returns the index of each standard column, or [] if they are in the standard order."""
    names = [re.sub(r"[\W_]", "", heading.lower()) for heading in header]
    order = [
        next((index for index, name in enumerate(names) if re.fullmatch(pattern, name)), _ABSENT)
        for pattern in _HEADING_PATTERNS
    ]
    if order == [*range(6), _ABSENT, _ABSENT]:
        return []
    if _ABSENT not in order[:6] and not {"number", "bb", "track", "object"} & set(names):
        return order
    text = " ".join(header).lower()  # a heading such as "Frame number" was split at its space
    if not re.search(r"frame.*id.*(x|left).*(y|top).*(width|w\b).*(height|h\b)", text):
        raise StdnetError(f"{location}: the columns must be {_COLUMNS}, not {text[:60]!r}")
    return []


def read_boxes(path: Path) -> dict[int, np.ndarray]:
    """Returns the unclipped (N, 4) boxes by frame number. Other frames give an empty array."""
    rows = defaultdict(list)
    for number, label, _, _ in read_mot_rows(path):
        rows[number].append(label.box)
    return defaultdict(lambda: np.empty((0, 4)), {n: np.array(boxes) for n, boxes in rows.items()})


def read_mot(path: Path, schema: types.LabelSchema) -> types.AnnotationSet:
    """Reads ground truth. A score of 0 marks an ignored region. Classes are numbered from 1."""
    class_names = dict(enumerate(schema.class_names.values(), 1))
    frames: dict[int, types.FrameAnnotations] = {}
    for number, label, flag, class_name in read_mot_rows(path, allow_inverted=True):
        index = None
        with suppress(ValueError):  # the field may hold a name
            index = float(class_name or -1)
        if index is not None and (index < 0 or index % 1):  # MOT15 has -1 or a world coordinate
            class_name = types.DEFAULT_CLASS
        elif index is not None:
            class_name = get_class_name(label.location, int(index), class_names)
        ignored = bool(re.fullmatch(r"0(\.0*)?(e\+00)?|false", flag, re.IGNORECASE))
        frame = frames.setdefault(number, types.FrameAnnotations(label.location, number=number))
        frame.annotations.append(label._replace(class_name=class_name, ignored=ignored))
    classes = list(class_names.values())
    return types.AnnotationSet([frames[n] for n in sorted(frames)], classes, exhaustive=True)
