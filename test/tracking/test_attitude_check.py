"""The attitude check and the conditions for CLEAR, on exact homographies and noisy boxes."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from stdnet_ros import Camera, Detections, Threat, Tracker
from stdnet_ros.core.boxes import make_boxes
from stdnet_ros.core.types import FrameInfo
from stdnet_ros.tracking.attitude import OPTICAL_TO_BODY
from stdnet_ros.tracking.status import Cause, Level

CAMERA = Camera.pinhole(1280, 720, 60)
FRAME_RATE_HZ = 10


def get_shaking_body(time):
    slow, fast = np.array([0.8, 1.1, 1.4]), np.array([5.2, 3.1, 4.1])
    angles = 1.5 * np.sin(slow * time + (0, 2, 4)) + 0.5 * np.sin(fast * time + (1, 3, 5))
    return make_rotation("z", 40) * Rotation.from_rotvec(np.radians(angles))


def make_rotation(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True)


def run_encounter(
    get_attitude=get_shaking_body,
    get_body=get_shaking_body,
    *,
    miss_distance=0.0,
    speed=50.0,
    duration=5.0,
    has_homography=True,
    ground_flow=(0, 0, 0),
    attitude_rate=30,
    camera=CAMERA,
):
    """Returns the threat level and the status of each frame. The aircraft's span is 11 m.

    `ground_flow` is the own velocity over the height above ground, in 1/s in the fixed frame.
    """
    rng, tracker, threats, statuses = np.random.default_rng(0), Tracker(camera), [], []
    start = np.array([14 * speed, miss_distance, 0.1 * 14 * speed])
    start_to_fixed = get_body(0) * make_rotation("z", -np.degrees(miss_distance / start[0]) - 5)
    velocity, sample_index, previous_view = -start * (1, 0, 1) / 14, 0, None
    for time in np.arange(0, duration, 1 / FRAME_RATE_HZ).tolist():
        while (stamp := sample_index / attitude_rate - 0.01) < time + 0.1:
            tracker.attitude.add(stamp, get_attitude(stamp).as_quat())
            sample_index += 1
        to_optical = (get_body(time).as_matrix() @ OPTICAL_TO_BODY).T
        position = to_optical @ start_to_fixed.apply(start + time * velocity)
        centre = CAMERA.project_rays(position[None]) + rng.normal(0, 0.4, 2)
        size = np.array([11, 3]) * CAMERA.matrix[0, 0] / position[2]
        view = CAMERA.matrix @ to_optical @ (np.eye(3) + time * np.outer(ground_flow, (0, 0, 1)))
        info = FrameInfo(1280, 720)
        if has_homography and previous_view:
            homography = view @ np.linalg.inv(previous_view[1])
            info = replace(info, homography=homography, previous_stamp=previous_view[0])
        previous_view, tracker.clock = (time, view), lambda time=time: time
        tracks = tracker.update(Detections(make_boxes(centre, size), np.array([0.95]), time, info))
        threats.append(max(track.threat for track in tracks))
        statuses.append(tracker.status())
    return threats, statuses


def get_levels(statuses):
    return {status.level for status in statuses}


FAULTS = {
    "NED/FRD": lambda t: make_rotation("x", 180) * get_shaking_body(t) * make_rotation("x", 180),
    "frozen": lambda t: get_shaking_body(0),
    "mount_pitch": lambda t: get_shaking_body(t) * make_rotation("y", 45),
    "300 ms late": lambda t: get_shaking_body(t - 0.3),
    "w, x, y, z": lambda t: Rotation.from_quat(np.roll(get_shaking_body(t).as_quat(), 1)),
}


@pytest.mark.parametrize("has_homography", [True, False])
@pytest.mark.parametrize("cause", FAULTS)
def test_fault_is_never_clear_and_is_named_within_three_seconds(cause, has_homography):
    threats, statuses = run_encounter(FAULTS[cause], has_homography=has_homography)
    assert Threat.CLEAR not in threats
    assert get_levels(statuses[30:]) == {Level.DEGRADED}
    assert statuses[-1].causes == Cause.NO_ATTITUDE
    assert cause in statuses[-1].reason or not has_homography


def test_frozen_attitude_is_detected_in_a_steady_turn():
    threats, statuses = run_encounter(
        lambda t: Rotation.identity(), lambda t: make_rotation("z", -4 * t)
    )
    assert Threat.CLEAR not in threats
    assert "frozen" in statuses[20].reason


def test_verdict_stands_without_rotation_and_recovers_with_it():
    def get_body(time):
        return get_shaking_body(min(time, 4) + max(time - 9, 0))

    def get_attitude(time):
        return get_body(time) * make_rotation("z", 90 * (time < 8))

    _, statuses = run_encounter(get_attitude, get_body, duration=13.5, speed=80)
    assert get_levels(statuses[30:90]) == {Level.DEGRADED}
    assert statuses[-1].level == Level.OK


@pytest.mark.parametrize("ground_flow", [(1, 0, 0), (0, 1, 0)])
def test_translation_over_near_ground_is_no_fault(ground_flow):
    threats, statuses = run_encounter(miss_distance=700, ground_flow=ground_flow)
    assert get_levels(statuses) == {Level.OK}
    assert set(threats[30:]) == {Threat.CLEAR}


@pytest.mark.parametrize("has_homography", [True, False])
def test_heading_reset_is_no_fault(has_homography):
    threats, statuses = run_encounter(
        lambda t: make_rotation("z", 8 * (t > 2)) * get_shaking_body(t),
        has_homography=has_homography,
    )
    assert get_levels(statuses) == {Level.OK}
    assert Threat.CLEAR not in threats


@pytest.mark.parametrize(("miss_distance", "speed"), [(100, 15), (150, 15), (150, 80)])
def test_near_mid_air_collision_is_never_clear(miss_distance, speed):
    threats, statuses = run_encounter(miss_distance=miss_distance, speed=speed, duration=10)
    assert Threat.CLEAR not in threats
    assert get_levels(statuses) == {Level.OK}


@pytest.mark.parametrize("attitude_rate", [2, 3, 4])
def test_low_attitude_rate_is_named(attitude_rate):
    threats, statuses = run_encounter(attitude_rate=attitude_rate, duration=3)
    assert Threat.CLEAR not in threats
    assert all(f"at {attitude_rate} Hz" in status.reason for status in statuses[15:])


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.eye(3), "in pixels"),
        (CAMERA.matrix.T, "transposed"),
        (CAMERA.matrix * [[0.004, 1, 1], [1, 0.004, 1], [1, 1, 1]], "in pixels"),
        (CAMERA.matrix * [[0.5], [0.5], [1]], "another resolution"),
        (CAMERA.matrix * [[1.5], [1.5], [1]], "another resolution"),
    ],
)
def test_implausible_calibration_degrades_the_status(matrix, cause):
    threats, statuses = run_encounter(camera=replace(CAMERA, matrix=matrix), duration=0.5)
    assert set(threats) == {Threat.UNKNOWN}
    assert (statuses[0].level, statuses[0].causes) == (Level.DEGRADED, Cause.NO_CALIBRATION)
    assert cause in statuses[0].reason


@pytest.mark.parametrize(
    ("stamps", "level"), [([0, 33.3, 66.7], Level.DEGRADED), ([0, 0.03, 5.03], Level.OK)]
)
def test_stamps_in_milliseconds_degrade_the_status_but_one_gap_does_not(stamps, level):
    tracker = Tracker()
    tracker.clock = lambda: 0.0
    for stamp in stamps:
        tracker.update(Detections(np.empty((0, 4)), np.empty(0), stamp))
    assert tracker.status().level == level
    assert (Cause.BAD_STAMPS in tracker.status().causes) == (level == Level.DEGRADED)
