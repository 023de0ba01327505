"""Reads stored detections and tracks from MOTChallenge text, COCO JSON or JSON Lines."""

import json
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stdnet_ros.core.types import Detections, FrameInfo
from stdnet_ros.errors import StdnetError
from stdnet_ros.io.annotations.coco import parse_coco
from stdnet_ros.io.annotations.matching import check_last_frame, match_frames
from stdnet_ros.io.annotations.mot import read_mot_rows
from stdnet_ros.io.annotations.types import Annotation, FrameAnnotations, normalize_class_name
from stdnet_ros.io.parsing import load_json, locate_errors, parse_floats, read_lines
from stdnet_ros.io.results import JSONL_VERSION, FrameResult
from stdnet_ros.io.sources import Frame, FrameSource
from stdnet_ros.io.visualization import BoxOverlay

_SUFFIXES = ".txt", ".csv", ".jsonl", ".coco.json", ".json"
_NumberedFrames = Iterator[tuple[int, FrameAnnotations]]  # a number may repeat


class StoredDetections:
    """The detections of `source` in the file or directory `path`. Rows with ids are tracks too."""

    def __init__(self, path: Path, source: FrameSource, label_path: Path | None) -> None:
        if path.is_dir():
            files = [path / f"{source.name}{suffix}" for suffix in _SUFFIXES]
            path = next(filter(Path.is_file, files), files[0])
        if not path.is_file():
            raise StdnetError(f"{path}: no such file")
        self._path, self._source = path, source
        self._is_mot = path.suffix.lower() not in (".json", ".jsonl")  # which omits empty frames
        if path.suffix.lower() == ".json":
            frames = iter(match_frames(_read_coco(path, label_path), source, path).items())
        else:
            frames = _read_mot(path) if self._is_mot else _read_jsonl(path)
        # Rows are packed, because an hour has millions: x1, y1, x2, y2, score and track id.
        self._rows: dict[int, array] = defaultdict(lambda: array("d"))
        self._class_names: dict[int, list[str]] = defaultdict(list)
        self._frames, self._has_tracks = dict[int, FrameAnnotations](), False
        for number, frame in frames:
            self._frames.setdefault(number, frame)
            for row in frame.annotations:
                score = 1.0 if row.score is None else row.score
                self._rows[number].extend((*row.box, score, row.track_id))
                self._class_names[number].append(normalize_class_name(row.class_name))
                self._has_tracks |= row.track_id >= 0
            frame.annotations.clear()
        self.check_frames()

    def check_frames(self) -> None:
        check_last_frame(self._frames, self._source)

    def check_frame_step(self, every: int) -> None:
        """Raises `StdnetError` if the file was written with a larger `--every`."""
        step = np.gcd.reduce(np.array(list(self._frames), int) - 1)
        if self._is_mot and len(self._frames) >= 8 and step > every:
            frames = f"1, {1 + step}, {1 + 2 * step}..."
            raise StdnetError(f"{self._path} has only frames {frames}: add --every {step}")

    def __call__(self, frame: Frame) -> FrameResult | None:
        """Returns None for a frame that the stored run skipped. Call it once per frame."""
        if stored := self._frames.get(frame.number):
            stored.check_size(frame.size)
        elif not self._is_mot:
            return None
        rows = np.reshape(self._rows.pop(frame.number, ()), (-1, 6))
        overlays = [
            BoxOverlay(int(row[5]), row[:4], float(row[4]), class_name=name)
            for row, name in zip(rows, self._class_names.pop(frame.number, ()), strict=True)
        ]
        overlays.sort(key=lambda overlay: -overlay.score)
        boxes = np.reshape([overlay.box for overlay in overlays], (-1, 4))
        scores = np.array([overlay.score for overlay in overlays])
        names = [overlay.class_name for overlay in overlays]
        names = names if all(names) else []
        detections = Detections(boxes, scores, frame.stamp, FrameInfo(*frame.size), names)
        return FrameResult(frame, detections, stored_tracks=overlays if self._has_tracks else None)


def _read_coco(path: Path, label_path: Path | None) -> list[FrameAnnotations]:
    if isinstance(document := load_json(path), list):  # COCO results use the ids of the labels
        if not label_path or label_path.suffix.lower() != ".json":
            raise StdnetError(f"{path}: a list of COCO results needs a COCO file as --labels")
        document = load_json(label_path) | {"annotations": document}
    return parse_coco(path, document).frames


def _read_mot(path: Path) -> _NumberedFrames:
    for number, row, text, _ in read_mot_rows(path):
        with locate_errors(f"{row.location}: invalid score {text[:20]!r}"):
            row = row._replace(score=parse_floats([text or 1], 1)[0])
        yield number, FrameAnnotations(row.location, [row])


def _read_jsonl(path: Path) -> _NumberedFrames:
    for location, line in read_lines(path):
        with locate_errors(location):
            entry = json.loads(line)
            if entry["format_version"] > JSONL_VERSION:
                raise ValueError(f"this release reads format_version {JSONL_VERSION}")
            frame = FrameAnnotations(location, size=(entry["width"], entry["height"]))
            for row in entry["tracks" if "tracks" in entry else "detections"]:
                box, class_name = parse_floats(row["box"], 4), str(row["class"])
                track_id, score = int(row.get("id", -1)), float(row["score"])
                label = Annotation(location, box, class_name, track_id=track_id, score=score)
                frame.annotations.append(label)
            number = int(entry["frame"])
        yield number, frame
