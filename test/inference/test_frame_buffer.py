"""Motion estimation, and the selection and alignment of reference frames."""

import cv2
import numpy as np
import pytest

from stdnet_ros.core.boxes import make_scaling, to_opencv_homography, transform_points
from stdnet_ros.inference.frame_buffer import FrameBuffer
from stdnet_ros.sim.flight import Flight, FlightSettings
from stdnet_ros.sim.scenery import generate_fractal_noise

NO_BOXES = np.empty((0, 4))
POINTS = np.array([[100.0, 100], [540, 100], [320, 300]])
TEXTURE = (128 + 30 * generate_fractal_noise(np.random.default_rng(0), (360, 640), 60, 0.9)).clip(
    0, 255
)


def render_ground(shift=0.0):
    homography = to_opencv_homography(make_scaling(1, shift))
    return cv2.warpPerspective(
        TEXTURE.astype(np.uint8), homography, (640, 360), borderMode=cv2.BORDER_REFLECT
    )


@pytest.mark.parametrize("seed", range(3))
def test_homography_matches_the_simulated_camera(seed):
    flight = Flight(
        FlightSettings(seed=seed, width=640, height=360, rate=10, horizon=0, aircraft=0)
    )
    buffer = FrameBuffer(640, 360)
    buffer.add_frame(flight.render_frame(0).image, 0.0, NO_BOXES)
    aligned = buffer.add_frame(flight.render_frame(1).image, 0.1, NO_BOXES)
    expected = flight.camera(0.1, 0.4) @ np.linalg.inv(flight.camera(0.0, 0.4))
    assert transform_points(aligned.homography, POINTS) == pytest.approx(
        transform_points(expected, POINTS), abs=0.5
    )
    assert aligned.previous_stamp == 0.0


@pytest.mark.parametrize("is_detected", [False, True])
def test_a_single_aircraft_is_not_camera_motion(is_detected):
    buffer = FrameBuffer(640, 360)
    for index in range(2):
        sky = np.full((360, 640), 180, np.uint8)
        sky[150:210, 200 + 9 * index : 290 + 9 * index] = render_ground()[:60, :90]
        foreground_boxes = np.array([[200.0, 150, 290, 210]]) if is_detected else NO_BOXES
        aligned = buffer.add_frame(sky, index / 10, foreground_boxes)
    assert aligned.homography is None


@pytest.mark.parametrize(
    ("rate", "offsets", "expected_lags"),
    [
        (5, (0, 0.1), [0, 1]),
        (10, (0, 0.1), [0, 1]),
        (30, (0, 0.1), [0, 3]),
        (60, (0, 0.1), [0, 6]),
        (30, (0, 0), [0, 0]),
        (10, (0, 0.1, 0.3), [0, 1, 3]),
        (60, (0, 0.3), [0, 16]),
    ],
)
def test_reference_frames_have_their_offsets_and_are_aligned(rate, offsets, expected_lags):
    buffer = FrameBuffer(640, 360, offsets)
    for index in range(20):
        aligned = buffer.add_frame(render_ground(2.0 * index), index / rate, NO_BOXES)
    for frame, lag in zip(aligned.frames, expected_lags, strict=True):
        assert frame.stamp == (19 - lag) / rate
        assert transform_points(frame.to_current, POINTS) == pytest.approx(
            POINTS + np.array([2 * lag, 0]), abs=0.3
        )


@pytest.mark.parametrize("stamp", [4.0, 7.0])
def test_a_time_jump_starts_a_new_sequence(stamp):
    buffer = FrameBuffer(640, 360)
    buffer.add_frame(render_ground(), 5.0, NO_BOXES)
    aligned = buffer.add_frame(render_ground(), stamp, NO_BOXES)
    assert aligned.frames[1] is aligned.frames[0]
    assert aligned.homography is None
