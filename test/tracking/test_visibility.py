"""The status and the usable tiles under camera faults, and in usable views that resemble them."""

import math
from functools import cache

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from stdnet_ros import Camera, Detections, Tracker
from stdnet_ros.core.types import FrameInfo
from stdnet_ros.core.visibility import Visibility
from stdnet_ros.inference.frame_buffer import FrameBuffer
from stdnet_ros.io.ros_messages import read_visibility
from stdnet_ros.io.rosbag.typestore import MESSAGES
from stdnet_ros.sim.camera_faults import CAMERA_FAULTS, NO_FAULT, CameraFault, capture_frames
from stdnet_ros.tracking.status import Cause, Level

WIDTH, HEIGHT, FRAME_RATE = 320, 240, 10
HORIZON_ROW = 600
ALWAYS = -math.inf, math.inf


@cache
def render_panorama():
    """Returns a sky with a gradient above `HORIZON_ROW`, and fields below it."""
    panorama = np.linspace(60, 210, 900, dtype=np.float32)[:, None].repeat(WIDTH, 1)
    fields = np.random.default_rng(0).uniform(50, 130, (30, 32)).astype(np.float32)
    panorama[HORIZON_ROW:] = cv2.resize(fields, (WIDTH, 300), interpolation=cv2.INTER_NEAREST)
    return panorama


def get_view(top_row=HORIZON_ROW - HEIGHT // 2):
    return render_panorama()[top_row : top_row + HEIGHT]


def get_statuses(frames, pitch_degrees=None):
    """Returns the status after each (stamp, image). A positive `pitch_degrees` is upward."""
    buffer, statuses = FrameBuffer(WIDTH, HEIGHT), []
    tracker = Tracker(Camera.pinhole(WIDTH, HEIGHT, 60))
    for stamp, image in frames:
        aligned = buffer.add_frame(image, stamp, np.empty((0, 4)))
        info = FrameInfo(WIDTH, HEIGHT, health=aligned.health, visibility=aligned.visibility)
        tracker.clock = lambda stamp=stamp: stamp
        if pitch_degrees is not None:
            attitude = Rotation.from_euler("y", -pitch_degrees, degrees=True)
            tracker.attitude.add(stamp, attitude.as_quat())
        tracker.update(Detections(np.empty((0, 4)), np.empty(0), stamp, info))
        statuses.append(tracker.status())
    return statuses


def get_levels(statuses):
    return {status.level for status in statuses}


@pytest.mark.parametrize("bit_depth", [8, 12])
@pytest.mark.parametrize("name", CAMERA_FAULTS)
def test_fault_leaves_ok_within_the_deadline_and_recovers(name, bit_depth):
    fault = CAMERA_FAULTS[name]
    start = round(FRAME_RATE * (1 + fault.onset_s))
    scenes, interval_s = [get_view()] * (start + 30), (1, (start + 20) / FRAME_RATE)
    statuses = get_statuses(capture_frames(scenes, FRAME_RATE, fault, interval_s, bit_depth))
    assert get_levels(statuses[:10]) == {Level.OK}
    assert Level.OK not in get_levels(statuses[start + 14 : start + 20])
    assert statuses[start + 19].usable_tiles.mean() <= 0.65
    assert get_levels(statuses[start + 25 :]) == {Level.OK}
    assert statuses[-1].usable_tiles.all()


@pytest.mark.parametrize(
    ("name", "expected", "cause"),
    [
        ("lens cap, sensor noise", Visibility.DARK, Cause.DARK),
        ("white at 235", Visibility.SATURATED, Cause.SATURATED),
        ("random noise", Visibility.NOISY, Cause.DARK),
        ("defocus", Visibility.BLURRED, Cause.DARK),
        ("frozen, clock", Visibility.FROZEN, Cause.FROZEN),
        ("two buffers", Visibility.FROZEN, Cause.FROZEN),
    ],
)
def test_fault_from_the_first_frame_is_named(name, expected, cause):
    frames = capture_frames([get_view()] * 15, FRAME_RATE, CAMERA_FAULTS[name], ALWAYS)
    status = get_statuses(frames)[-1]
    assert (status.level, status.visibility[6, 8]) == (Level.BLIND, expected)
    assert cause in status.causes
    assert expected.name.lower() in status.reason


@pytest.mark.parametrize(("column_count", "level"), [(3, Level.OK), (8, Level.DEGRADED)])
def test_partial_cover_marks_only_its_tiles(column_count, level):
    is_covered = np.arange(WIDTH) < column_count * WIDTH // 16
    fault = CameraFault(lambda scene: np.where(is_covered, 10, scene))
    status = get_statuses(capture_frames([get_view()] * 20, FRAME_RATE, fault, (1, 9)))[-1]
    assert status.level == level
    assert not status.usable_tiles[:, : column_count - 1].any()
    assert status.usable_tiles[:, column_count:].all()


@pytest.mark.parametrize("bit_depth", [8, 12])
@pytest.mark.parametrize("rows_per_frame", [0, 4, 20])
def test_still_scene_and_turn_to_clear_sky_stay_ok(rows_per_frame, bit_depth):
    top_rows = (np.arange(-10, 60).clip(0) * -rows_per_frame + 480).clip(250)
    frames = capture_frames(map(get_view, top_rows), FRAME_RATE, NO_FAULT, ALWAYS, bit_depth)
    assert get_levels(get_statuses(frames)) == {Level.OK}


def test_exposure_step_stays_ok():
    fault = CameraFault(lambda scene: 0.6 * scene)
    frames = capture_frames([get_view()] * 30, FRAME_RATE, fault, (1, 2))
    assert get_levels(get_statuses(frames)) == {Level.OK}


def test_noiseless_sky_with_a_moving_aircraft_stays_ok():
    images = [get_view(250).astype(np.uint8) for _ in range(25)]
    for index, image in enumerate(images):
        image[20:24, 5 * index : 5 * index + 12] = 30
    frames = ((index / FRAME_RATE, image) for index, image in enumerate(images))
    assert get_levels(get_statuses(frames)) == {Level.OK}


@pytest.mark.parametrize(("pitch", "level"), [(None, Level.OK), (30, Level.OK), (0, Level.BLIND)])
def test_featureless_view_is_fog_only_if_it_includes_the_ground(pitch, level):
    frames = capture_frames([get_view(250)] * 10, FRAME_RATE, NO_FAULT, ALWAYS)
    status = get_statuses(frames, pitch)[-1]
    assert status.level == level
    assert status.usable_tiles.mean() == (level == Level.OK)


def test_no_tile_is_usable_without_frames():
    tracker, grid = Tracker(), np.zeros((12, 16), np.uint8)
    assert tracker.status().usable_tiles is None
    tracker.clock = lambda: 0.0
    tracker.update(Detections(np.empty((0, 4)), np.empty(0), 0.0, FrameInfo(visibility=grid)))
    assert tracker.status().usable_tiles.all()
    tracker.clock = lambda: 1.0
    assert (tracker.status().visibility == Visibility.UNKNOWN).all()


def test_message_round_trip_and_malformed_message():
    grid = (np.arange(192, dtype=np.uint8) % 8).reshape(12, 16)
    message = MESSAGES.create_visibility(MESSAGES.create_header(0, "nose"), grid)
    assert all(getattr(message, state.name) == state for state in Visibility)
    assert message.usable_fraction == 0.25
    assert np.array_equal(read_visibility(message), grid)
    message.tiles = message.tiles[:-1]
    assert read_visibility(message) is None


@pytest.mark.parametrize("shape", [(1, 1), (31, 200), (32, 32), (33, 2000), (47, 63, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_any_size_is_accepted(shape, dtype):
    buffer, rng = FrameBuffer(shape[1], shape[0]), np.random.default_rng(0)
    for index in range(4):
        image = rng.integers(0, np.iinfo(dtype).max, shape, dtype)
        visibility = buffer.add_frame(image, index / 5, np.empty((0, 4))).visibility
    assert (visibility is None) == (min(shape[:2]) < 32)
