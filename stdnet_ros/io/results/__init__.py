"""The results of one frame, and the description of a run's output files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from stdnet_ros.core.camera import Camera
from stdnet_ros.core.types import Detections, ScoreThresholds
from stdnet_ros.io.sources import Frame, FrameSource
from stdnet_ros.io.visualization import BoxOverlay, get_detection_overlays
from stdnet_ros.tracking.status import Status
from stdnet_ros.tracking.track import Track

JSONL_VERSION = 1
OUTPUT_SUFFIXES = {
    "mot": ".txt",
    "coco": ".coco.json",
    "jsonl": ".jsonl",
    "video": ".annotated.mp4",
    "bag": ".results",
    "mcap": ".results.mcap",
}


@dataclass(frozen=True, eq=False)
class FrameResult:
    frame: Frame
    detections: Detections
    tracks: list[Track] | None = None  # None if no tracker ran
    statuses: list[tuple[float, Status]] = field(default_factory=list)  # since the previous result
    camera: Camera | None = None
    stored_tracks: list[BoxOverlay] | None = None  # confirmed tracks, read with the detections
    latency_ms: float | None = None  # of the detector

    @property
    def confirmed_tracks(self) -> list[Track]:
        return [track for track in self.tracks or () if track.confirmed]

    def get_overlays(self) -> list[BoxOverlay]:
        """Returns the confirmed tracks, or the detections if no tracker ran."""
        if self.tracks is None:
            return get_detection_overlays(self.detections)
        return [
            BoxOverlay(t.id, t.box, t.score, [past.box for past in t.tubelet], t.class_id)
            for t in self.confirmed_tracks
        ]


class OutputInfo(NamedTuple):
    source: FrameSource
    frame_rate: float
    model_name: str
    classes: Sequence[str]
    min_score: float
    thresholds: ScoreThresholds

    def get_path(self, directory: Path, output_format: str) -> Path:
        return directory / f"{self.source.name}{OUTPUT_SUFFIXES[output_format]}"
