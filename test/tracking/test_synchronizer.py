"""The input synchronizer, and its use in replay."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from stdnet_ros import Detections, StdnetError, Tracker
from stdnet_ros.core.types import AttitudeSample, FrameInfo
from stdnet_ros.io.results import FrameResult
from stdnet_ros.io.sources import Frame
from stdnet_ros.runner.tracker_replay import TrackerReplay
from stdnet_ros.tracking.status import Cause
from stdnet_ros.tracking.synchronizer import InputSynchronizer

IDENTITY = (0, 0, 0, 1)


@pytest.fixture
def clock():
    return SimpleNamespace(now=50.0)


@pytest.fixture
def tracker():
    return Tracker(attitude_offset=-100)


@pytest.fixture
def synchronizer(tracker, clock):
    return InputSynchronizer(tracker, lambda: clock.now, rectified=False)


def test_frame_is_released_at_once_without_optional_inputs(synchronizer):
    synchronizer.add_frame(1.0, "frame")
    assert list(synchronizer.pop_ready_frames()) == [("frame", None)]


def test_frame_waits_until_the_attitude_reaches_its_stamp(synchronizer, tracker):
    tracker.attitude.add(100.95, IDENTITY)
    synchronizer.add_frame(1.0, "frame")
    tracker.attitude.add(100.99, IDENTITY)
    assert not list(synchronizer.pop_ready_frames())
    tracker.attitude.add(101.01, IDENTITY)
    assert list(synchronizer.pop_ready_frames()) == [("frame", None)]


def test_frame_does_not_wait_for_an_attitude_that_has_stopped(synchronizer, tracker):
    tracker.attitude.add(100.7, IDENTITY)
    synchronizer.add_frame(1.0, "frame")
    assert list(synchronizer.pop_ready_frames()) == [("frame", None)]


def test_frames_keep_their_order_when_a_frame_info_is_lost(synchronizer, clock):
    info = FrameInfo(640, 480)
    synchronizer.add_frame(1.0, "first")
    synchronizer.add_frame(1.03, "second")
    synchronizer.add_frame_info(1.03, info)
    clock.now += 0.099
    assert not list(synchronizer.pop_ready_frames(expect_info=True))
    clock.now += 0.002
    assert list(synchronizer.pop_ready_frames(True)) == [("first", None), ("second", info)]


def test_repeated_stamps_get_their_own_frame_infos(synchronizer):
    infos = [FrameInfo(640, 480), FrameInfo(640, 480)]
    for index, info in enumerate(infos):
        synchronizer.add_frame_info(0.0, info)
        synchronizer.add_frame(0.0, index)
    assert list(synchronizer.pop_ready_frames(expect_info=True)) == list(enumerate(infos))


def make_camera_info(focal_length):
    return SimpleNamespace(
        width=640,
        height=480,
        k=np.array([focal_length, 0, 320, 0, focal_length, 240, 0, 0, 1.0]),
        p=np.zeros(12),
        d=[],
        distortion_model="",
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
    )


def test_camera_is_replaced_only_when_the_calibration_changes(synchronizer, tracker):
    synchronizer.set_camera_info(make_camera_info(500))
    camera = tracker.camera
    synchronizer.set_camera_info(make_camera_info(500))
    assert tracker.camera is camera
    synchronizer.set_camera_info(make_camera_info(600))
    assert tracker.camera.matrix[0, 0] == 600
    with pytest.raises(StdnetError, match="positive"):
        synchronizer.set_camera_info(make_camera_info(-1))
    assert tracker.camera is None


@pytest.mark.parametrize(
    ("samples", "has_attitude"),
    [
        pytest.param([(0.95, 0.96), (1.01, 1.09)], True, id="within the timeout"),
        pytest.param([(0.95, 0.96), (1.01, 1.11)], False, id="after the timeout"),
        pytest.param([(0.95, 0.96)], False, id="never"),
        pytest.param([(1.0, 1.0)], True, id="first sample with the frame"),
        pytest.param([(1.0, 1.05)], False, id="first sample after the frame"),
    ],
)
def test_replay_waits_for_attitude_as_the_node_does(samples, has_attitude):
    """`samples` are pairs of a stamp and an arrival time. The frame has 1.0 for both."""
    attitudes = [AttitudeSample(stamp, IDENTITY, round(time * 1e9)) for stamp, time in samples]
    frame = replace(Frame.from_stamp(1, 1.0, np.zeros((4, 4), np.uint8)), attitudes=attitudes)
    replay = TrackerReplay(Tracker(), rectified=False, independent_frames=False)
    replay.add_sensor_data(frame)
    result = replay.track_frame(FrameResult(frame, Detections(np.empty((0, 4)), np.empty(0), 1.0)))
    _, status = result.statuses[-1]
    assert (Cause.NO_ATTITUDE not in status.causes) == has_attitude


def test_rejected_calibration_degrades_the_status_until_a_valid_one(synchronizer, tracker, clock):
    tracker.clock = lambda: clock.now
    with pytest.raises(StdnetError, match="in pixels"):
        synchronizer.set_camera_info(make_camera_info(4.0))
    tracker.update(Detections(np.empty((0, 4)), np.empty(0), 1.0))
    assert "implausible" in tracker.status().reason
    synchronizer.set_camera_info(make_camera_info(500))
    clock.now += 1
    tracker.update(Detections(np.empty((0, 4)), np.empty(0), 2.0))
    assert tracker.status().reason == ""
