"""Selects the frames on which a model is most uncertain, and saves them for labelling."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from stdnet_ros.core.boxes import get_sizes
from stdnet_ros.core.image import to_bgr
from stdnet_ros.evaluation.metrics.matching import is_centre_inside
from stdnet_ros.inference import frame_buffer
from stdnet_ros.io.annotations.coco import open_coco_writer
from stdnet_ros.io.annotations.dataset import REFERENCE_DIRECTORY
from stdnet_ros.io.results import FrameResult
from stdnet_ros.io.sources import Frame
from stdnet_ros.io.visualization import BoxOverlay, get_detection_overlays
from stdnet_ros.runner.replay import Replay
from stdnet_ros.settings import Settings, setting
from stdnet_ros.tracking.track import State

# The layout of CVAT's COCO export.
IMAGE_DIRECTORY, ANNOTATIONS_PATH = "images/default", "annotations/instances_default.json"
_DESCRIPTION = "Model-labelled by stdnet mine. Correct every box before training on it."


@dataclass(frozen=True)
class MiningSettings(Settings):
    most: int = setting(100, "Maximum number of frames saved per input.", bounds=(1, 10**5))
    apart: float = setting(1.0, "Save at most one frame per this many seconds.", bounds=(0, 1e6))
    label_score: float = setting(0.3, "Minimum detection score of a pre-label.", bounds=(0, 1))


class MinedFrame(NamedTuple):
    uncertainty: float
    image: dict[str, Any]  # its entry in COCO's `images`
    pre_labels: list[BoxOverlay]


def compute_uncertainty(result: FrameResult) -> float:
    """Adds 1 per coasting track, and up to 1 for the detection whose score is closest to 0.5."""
    scores = result.detections.scores
    coasting_count = sum(track.state == State.COASTING for track in result.confirmed_tracks)
    return coasting_count + float((4 * scores * (1 - scores)).max(initial=0))


def create_pre_labels(result: FrameResult, min_score: float) -> list[BoxOverlay]:
    """Returns the detections from `min_score` up, and the confirmed tracks that lack one."""
    labels = [row for row in get_detection_overlays(result.detections) if row.score >= min_score]
    boxes, info = np.reshape([label.box for label in labels], (-1, 4)), result.detections.info
    for track in result.get_overlays():
        box = track.box.clip(0, (info.width, info.height) * 2)
        if (get_sizes(box) >= 1).all() and not is_centre_inside(boxes, box[None]).any():
            labels.append(track._replace(id=-1, box=box))
    return labels


@dataclass(frozen=True)
class FrameMiner:
    """Saves an input's most uncertain frames, each with its reference frame."""

    replay: Replay
    settings: MiningSettings
    output_directory: Path

    def __call__(self, path: Path) -> tuple[list[MinedFrame], list[str]]:
        """Returns the saved frames and the input's warnings."""
        source, detector, detect = self.replay.open_source(path)
        offset_s = detector.bundle.config.input.reference_offset_s
        results = self._add_references(self.replay.iter_results(source, detect), offset_s)
        interval = 0 if self.replay.settings.stills else self.settings.apart

        def get_interval_index(candidate: tuple[FrameResult, Any]) -> int:
            frame = candidate[0].frame
            return math.floor(frame.time / interval) if interval else frame.number

        mined: list[MinedFrame] = []
        try:
            for _, candidates in groupby(results, get_interval_index):
                best = max(candidates, key=lambda candidate: compute_uncertainty(candidate[0]))
                self._save_frame(source.name, mined, *best)
        except BaseException:
            for frame in mined:
                self._delete_frame(frame)
            raise
        return sorted(mined, key=lambda frame: frame.image["file_name"]), source.warnings

    def _add_references(
        self, results: Iterator[FrameResult], offset_s: float
    ) -> Iterator[tuple[FrameResult, Frame | None]]:
        scale = offset_s / frame_buffer.REFERENCE_OFFSET_S
        history = deque[Frame](maxlen=round(max(scale, 1) * frame_buffer.MAX_HISTORY_FRAMES))
        min_age, max_age = scale * frame_buffer.MIN_REFERENCE_AGE_S, frame_buffer.SEQUENCE_TIMEOUT_S
        for result in results:
            usable = [old for old in history if min_age <= result.frame.time - old.time <= max_age]
            yield result, usable[-1] if usable and not self.replay.settings.stills else None
            history.append(result.frame)

    def _save_frame(
        self, input_name: str, mined: list[MinedFrame], result: FrameResult, reference: Frame | None
    ) -> None:
        """Appends to `mined`, replacing its least uncertain frame if it is full."""
        uncertainty, is_full = compute_uncertainty(result), len(mined) == self.settings.most
        lowest = min(mined, key=lambda frame: frame.uncertainty) if is_full else None
        if uncertainty <= (lowest.uncertainty if lowest else 0):
            return
        if lowest:
            mined[:] = [frame for frame in mined if frame is not lowest]
            self._delete_frame(lowest)
        name, info = f"{input_name}_{result.frame.number:06}.png", result.detections.info
        for directory, frame in (IMAGE_DIRECTORY, result.frame), (REFERENCE_DIRECTORY, reference):
            if frame:
                path = self.output_directory / directory / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(cv2.imencode(".png", to_bgr(frame.display_image))[1].tobytes())
        image = {"file_name": name, "width": info.width, "height": info.height}
        image |= {"flight": input_name, "time": result.frame.time}
        labels = create_pre_labels(result, self.settings.label_score)
        mined.append(MinedFrame(uncertainty, image, labels))

    def _delete_frame(self, frame: MinedFrame) -> None:
        for directory in IMAGE_DIRECTORY, REFERENCE_DIRECTORY:
            (self.output_directory / directory / frame.image["file_name"]).unlink(missing_ok=True)


def write_pre_labels(directory: Path, frames: Sequence[MinedFrame], classes: Sequence[str]) -> None:
    with open_coco_writer(directory / ANNOTATIONS_PATH, _DESCRIPTION, classes) as write_image:
        for number, frame in enumerate(frames, 1):
            write_image(frame.image | {"id": number}, frame.pre_labels)
