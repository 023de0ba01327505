"""Runs the tracker as its node does, but on a recording's clock."""

import math
from collections import deque
from contextlib import suppress
from dataclasses import replace

from stdnet_ros.core.types import AttitudeSample
from stdnet_ros.errors import StdnetError
from stdnet_ros.io.results import FrameResult
from stdnet_ros.io.sources import Frame
from stdnet_ros.tracking.status import STATUS_PERIOD_S
from stdnet_ros.tracking.synchronizer import INPUT_TIMEOUT_S, InputSynchronizer
from stdnet_ros.tracking.tracker import Tracker

_MAX_STATUSES_PER_GAP = 600  # a recording's clock can jump by years
_TICK_TOLERANCE = 1e-6


class TrackerReplay:
    """Invalid calibrations and attitudes are dropped, and the status reports them as missing."""

    def __init__(self, tracker: Tracker, rectified: bool, independent_frames: bool) -> None:
        self._tracker, self._independent_frames = tracker, independent_frames
        self._now, self._status_tick = 0.0, 0
        tracker.clock = lambda: self._now
        self._synchronizer = InputSynchronizer[Frame](tracker, tracker.clock, rectified)
        self._future_samples: deque[AttitudeSample] = deque()

    def add_sensor_data(self, frame: Frame) -> None:
        """Takes the calibration and attitudes of `frame`. Call it for skipped frames too."""
        if frame.camera_info is not None:
            with suppress(StdnetError):
                self._synchronizer.set_camera_info(frame.camera_info)
        self._future_samples += frame.attitudes
        while self._future_samples and self._future_samples[0].log_time_ns <= frame.log_time_ns:
            self._deliver_sample()

    def track_frame(self, result: FrameResult) -> FrameResult:
        frame, tracker, statuses = result.frame, self._tracker, []
        end_tick = math.ceil(frame.time / STATUS_PERIOD_S - _TICK_TOLERANCE)
        for tick in range(self._status_tick + 1, end_tick)[: _MAX_STATUSES_PER_GAP - 1]:
            self._now = tick * STATUS_PERIOD_S
            statuses.append((self._now, tracker.status()))
        frame_tick = math.floor(frame.time / STATUS_PERIOD_S + _TICK_TOLERANCE)
        self._status_tick = max(frame_tick, self._status_tick)
        self._wait_for_inputs(frame)
        self._now = frame.time
        if self._independent_frames:
            tracker.reset()
        tracks = tracker.update(result.detections)
        statuses.append((frame.time, tracker.status()))
        return replace(result, tracks=tracks, statuses=statuses, camera=tracker.camera)

    def _wait_for_inputs(self, frame: Frame) -> None:
        """Advances the clock from sample to sample until the synchronizer releases `frame`."""
        self._now = frame.time
        self._synchronizer.add_frame(frame.stamp, frame)
        while not list(self._synchronizer.pop_ready_frames()):
            arrival_ns = self._future_samples[0].log_time_ns if self._future_samples else math.inf
            delay = (arrival_ns - frame.log_time_ns) / 1e9
            self._now = frame.time + delay
            if delay <= INPUT_TIMEOUT_S:
                self._deliver_sample()

    def _deliver_sample(self) -> None:
        sample = self._future_samples.popleft()
        with suppress(StdnetError):
            self._tracker.attitude.add(sample.stamp, sample.quaternion)
