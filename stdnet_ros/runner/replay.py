"""Runs a recorded input through the detector and the tracker, frame by frame."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from stdnet_ros.core.camera import Camera
from stdnet_ros.errors import StdnetError
from stdnet_ros.inference.detector import Detector
from stdnet_ros.io.inputs import open_input
from stdnet_ros.io.results import FrameResult, OutputInfo
from stdnet_ros.io.results.writers import open_result_writer
from stdnet_ros.io.sources import Frame, FrameSource, InputSettings
from stdnet_ros.runner.parallel import prefetch_items
from stdnet_ros.runner.tracker_replay import TrackerReplay
from stdnet_ros.settings import Settings, setting
from stdnet_ros.tracking.tracker import Tracker
from stdnet_ros.utils import memory

_DETECTOR_CACHE = threading.local()


@dataclass(frozen=True)
class ReplaySettings(Settings):
    every: int = setting(1, "Process every Nth frame: 1, 1+N, 1+2N...", bounds=(1, 10**6))
    rate: float = setting(
        0.0, "Drop frames to process at most this many per second; 0 is no limit.", bounds=(0, 1000)
    )
    stills: bool = setting(False, "Process each frame independently, as an unrelated image.")
    rectified: bool = setting(
        False, "The image is rectified: use the calibration's P, not K and D."
    )


@dataclass(frozen=True)
class Replay:
    """The configuration of a replay. It is picklable, so that it can run in another process."""

    inputs: InputSettings = field(default_factory=InputSettings)
    settings: ReplaySettings = field(default_factory=ReplaySettings)
    detector: dict[str, Any] = field(default_factory=dict)
    tracker: dict[str, Any] | None = field(default_factory=dict)  # None disables tracking
    progress: bool = True

    def load_detector(self) -> Detector:
        """Returns a detector for a new sequence. Each thread caches its loaded model."""
        cache = _DETECTOR_CACHE
        if getattr(cache, "settings", None) != self.detector:
            cache.detector, cache.settings = Detector(**self.detector), self.detector
        return cache.detector.for_another_camera()

    def open_source(
        self, path: Path
    ) -> tuple[FrameSource, Detector, Callable[[Frame], FrameResult]]:
        """Returns the input at `path`, its detector, and a function that runs and times that."""
        detector = self.load_detector()
        source = open_input(path, self.inputs, detector.bundle.uses_colour)
        prepared = source.frame_count == 1  # a single image does not justify building an engine

        def detect(frame: Frame) -> FrameResult:
            nonlocal prepared
            if not prepared:
                detector.prepare(*frame.image.shape[1::-1])
                prepared = True
            if self.settings.stills:
                detector.reset()
            start = time.perf_counter()
            detections = detector.detect(frame.image, frame.stamp)
            return FrameResult(frame, detections, latency_ms=1e3 * (time.perf_counter() - start))

        return source, detector, detect

    def iter_results(
        self, source: FrameSource, detect: Callable[[Frame], FrameResult | None]
    ) -> Iterator[FrameResult]:
        """Yields the results of each frame, except those for which `detect` returns None."""
        settings, replay = self.settings, None
        if self.tracker is not None:
            replay = TrackerReplay(Tracker(**self.tracker), settings.rectified, settings.stills)
        disable = None if self.progress else True  # None: only if stderr is not a terminal
        with tqdm(desc=source.name, total=source.frame_count, disable=disable, leave=False) as bar:
            for frame in prefetch_items(source.read_frames(settings.every, settings.rate)):
                if replay:
                    replay.add_sensor_data(frame)
                if result := detect(frame):
                    yield replay.track_frame(result) if replay else self._add_camera(result)
                bar.update(frame.number - bar.n)

    def _add_camera(self, result: FrameResult) -> FrameResult:
        """As in the tracker, a bag's invalid calibration gives no camera."""
        camera, frame = None, result.frame
        with suppress(StdnetError):
            camera = frame.camera_info and Camera.from_info(
                frame.camera_info, self.settings.rectified
            )
        return replace(result, camera=camera)

    def write_results(
        self, path: Path, output_directory: Path, formats: list[str]
    ) -> tuple[str, list[str]]:
        """Writes the results of the input at `path`. Returns a summary and the input's warnings."""
        source, detector, detect = self.open_source(path)
        rate = min(source.frame_rate / self.settings.every, self.settings.rate or math.inf)
        name, classes = detector.bundle.name, detector.bundle.classes
        info = OutputInfo(source, rate, name, classes, detector.min_score, detector.thresholds)
        frame_count = row_count = 0
        with open_result_writer(info, output_directory, formats) as write:
            for result in self.iter_results(source, detect):
                write(result)
                frame_count, row_count = frame_count + 1, row_count + len(result.get_overlays())
        extent = " of a partial input" if source.is_partial else ""
        summary = f"{row_count} rows from {frame_count} frames{extent}, by {detector}"
        return f"{info.get_path(output_directory, formats[0])}: {summary}", source.warnings


def unload_detector() -> None:
    vars(_DETECTOR_CACHE).clear()
    memory.release_memory()
