"""The outputs for a planner: bearings, rates, looming, threat levels and the status."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation, Slerp

from stdnet_ros import Camera, Detections, StdnetError, Threat, Tracker
from stdnet_ros.core.boxes import get_centres, get_sizes, make_boxes, make_scaling
from stdnet_ros.core.health import Health
from stdnet_ros.core.types import FrameInfo
from stdnet_ros.sim.encounter import Encounter
from stdnet_ros.tracking.attitude import OPTICAL_TO_BODY
from stdnet_ros.tracking.bearing import get_centre_sigma, get_size_sigma
from stdnet_ros.tracking.status import Cause, Level

CAMERA = Camera.pinhole(1280, 720, 60)
LEVEL_ATTITUDE = Rotation.identity()
SEEDS = st.integers(0, 2**31)


def track_frame(tracker, stamp, point, size=8.0, body=LEVEL_ATTITUDE, info=None):
    """Processes a frame with one detection or none, and returns the first track."""
    if body is not None:
        tracker.attitude.add(stamp, body.as_quat())
    boxes = make_boxes(np.reshape(point, (-1, 2)), np.array([size, size / 2]))
    detections = Detections(boxes, np.full(len(boxes), 0.95), stamp, info or FrameInfo(1280, 720))
    return tracker.update(detections)[0]


def project_direction(direction, body):
    return CAMERA.project_rays((body.inv().apply(direction) @ OPTICAL_TO_BODY)[None])[0]


def make_yaw(degrees):
    return Rotation.from_euler("z", degrees, degrees=True)


def test_azimuth_is_positive_left_and_elevation_is_positive_up():
    bearing = track_frame(Tracker(CAMERA), 0, [0, 360]).bearing
    assert np.degrees([bearing.azimuth, bearing.elevation]) == pytest.approx([30, 0])
    bearing = track_frame(Tracker(CAMERA), 0, [640, 160], size=20).bearing
    assert bearing.elevation == pytest.approx(np.arctan(200 / CAMERA.matrix[0, 0]))
    assert bearing.width == pytest.approx(20 / np.hypot(200, CAMERA.matrix[0, 0]), rel=1e-3)


@pytest.mark.parametrize(
    ("camera", "body"),
    [(None, LEVEL_ATTITUDE), (CAMERA, None), (Camera.pinhole(640, 360, 60), LEVEL_ATTITUDE)],
)
def test_missing_input_gives_unknown_threat_but_still_tracks(camera, body):
    tracker = Tracker(camera)
    for index in range(30):
        track = track_frame(tracker, index / 10, [100 + 12 * index, 300], body=body)
        assert (track.id, track.threat, track.line_of_sight_rate) == (1, Threat.UNKNOWN, None)
    assert track.confirmed
    assert (track.bearing is not None) == (camera is CAMERA)
    assert tracker.status().level == (Level.OK if camera in (None, CAMERA) else Level.DEGRADED)


@given(SEEDS, st.sampled_from([10, 30]))
def test_yawing_past_a_fixed_target_gives_one_id_and_no_rate(seed, rate):
    rng, tracker = np.random.default_rng(seed), Tracker(CAMERA)
    for index in range(round(1.8 * rate)):
        body = make_yaw(30 * index / rate - 27)
        point = project_direction([1, 0, 0.1], body) + rng.normal(0, 0.5, 2)
        track = track_frame(tracker, index / rate, point, body=body)
        assert track.id == 1
    assert np.degrees(np.linalg.norm(track.line_of_sight_rate.vector)) < 0.2
    assert (track.threat, track.camera_fixed) == (Threat.POSSIBLE, False)


def test_rate_accounts_for_mount_and_attitude_offset():
    mount = Rotation.from_euler("xyz", [10, 20, 90], degrees=True)
    tracker = Tracker(CAMERA, mount_roll=10, mount_pitch=20, mount_yaw=90, attitude_offset=-7)

    def get_body_rotation(time):
        return Rotation.from_euler("xz", [0.2 * np.sin(3 * time), 0.1 * time])

    for time in np.arange(0, 3, 0.01):
        tracker.attitude.add(time + 7, get_body_rotation(time).as_quat())
    for time in np.arange(0.005, 2.9, 0.1):
        target = make_yaw(2 * time).apply([0, 1, -0.3])
        track = track_frame(
            tracker, time, project_direction(target, get_body_rotation(time) * mount), body=None
        )
    vector = (get_body_rotation(time) * mount).apply(
        OPTICAL_TO_BODY @ track.line_of_sight_rate.vector
    )
    expected = np.cross(target, np.cross([0, 0, 2], target)) / (target @ target)
    assert np.degrees(vector) == pytest.approx(expected, abs=0.05)


@given(SEEDS)
def test_attitude_is_interpolated_except_across_a_gap(seed):
    rng, attitude = np.random.default_rng(seed), Tracker().attitude
    first = Rotation.from_quat(rng.normal(size=4))
    second = first * Rotation.from_rotvec(rng.normal(0, 0.03, 3))
    attitude.add(1.0, first.as_quat())
    attitude.add(1.1, -second.as_quat())
    attitude.add(2.0, second.as_quat())
    expected = Slerp([1.0, 1.1], Rotation.concatenate([first, second]))(1.03)
    assert attitude.get_rotation(1.03) == pytest.approx(
        expected.as_matrix() @ OPTICAL_TO_BODY, abs=1e-4
    )
    assert [attitude.get_rotation(time) is None for time in (0.9, 1.5, 2.0, 2.1)] == [
        True,
        True,
        False,
        True,
    ]
    with pytest.raises(StdnetError, match="unit quaternion"):
        attitude.add(3, [0, 0, 0, 0])


@pytest.mark.parametrize("convert", [tuple, list, np.array])
def test_integer_quaternions_are_accepted(convert):
    attitude = Tracker().attitude
    attitude.add(0, convert((0, 0, 0, 1)))
    attitude.add(0.2, convert((0, 0, 1, 0)))
    for stamp, degrees in [(0, 0), (0.1, 90), (0.2, 180)]:
        expected = make_yaw(degrees).as_matrix() @ OPTICAL_TO_BODY
        assert attitude.get_rotation(stamp) == pytest.approx(expected)


def test_head_on_aircraft_keeps_its_id_and_reaches_collision():
    tracker, threats = Tracker(CAMERA), []
    for time in np.arange(0, 14.75, 0.1):
        track = track_frame(tracker, time, [700, 300], size=75 / (15 - time))  # 5 to 250 px
        threats.append(track.threat)
        assert track.id == 1
        if time < 0.5:
            assert track.looming is None
        elif 10 < time < 13:
            assert track.looming.inverse_time_to_contact == pytest.approx(1 / (15 - time), rel=0.2)
    assert threats == sorted(threats)
    assert Threat.CLEAR not in threats
    assert (threats[10], threats[110]) == (Threat.POSSIBLE, Threat.COLLISION)


@given(SEEDS, st.floats(4, 60), st.floats(2, 6))
def test_aircraft_crossing_a_clear_sky_is_never_a_threat(seed, size, lengths_per_second):
    rng, tracker, speed = (
        np.random.default_rng(seed),
        Tracker(CAMERA),
        10 + size * lengths_per_second,
    )
    for time in np.arange(0, 3, 0.1):
        point = np.array([80 + speed * time, 300]) + rng.normal(0, 0.4, 2)
        # The homography is fitted to the aircraft's own corners, so it follows the aircraft.
        info = FrameInfo(1280, 720, make_scaling(1, speed / 10), time - 0.1)
        track = track_frame(tracker, time, point, size, info=info)
        assert track.threat <= Threat.CLEAR
    assert track.threat == Threat.CLEAR


@pytest.mark.parametrize("outlier_index", [10, 15, 20, 30])
def test_size_outlier_does_not_give_collision(outlier_index):
    tracker = Tracker(CAMERA)
    for index in range(40):
        track = track_frame(
            tracker, index / 10, [300 + 3 * index, 300], 41 if index == outlier_index else 12
        )
        assert (track.id, track.threat != Threat.COLLISION) == (1, True)


def test_clear_is_withdrawn_without_detections_or_attitude():
    def create_cleared_tracker():
        tracker = Tracker(CAMERA)
        for index in range(20):
            track = track_frame(tracker, index / 10, [100 + 5 * index, 300])
        assert track.threat == Threat.CLEAR
        return tracker

    coasting_tracker = create_cleared_tracker()
    assert [track_frame(coasting_tracker, 2 + index / 10, []) for index in range(6)][
        -1
    ].threat != Threat.CLEAR
    tracker = create_cleared_tracker()
    assert track_frame(tracker, 2.0, [200, 300], body=None).threat == Threat.UNKNOWN
    assert (tracker.status().level, tracker.status().causes) == (Level.DEGRADED, Cause.NO_ATTITUDE)


def test_autopilot_heading_reset_does_not_give_clear():
    tracker = Tracker(CAMERA)
    for index in range(60):
        track = track_frame(tracker, index / 10, [500, 300], body=make_yaw(90 * (index >= 30)))
        assert (track.id, track.threat != Threat.CLEAR) == (1, True)
    assert track.threat == Threat.POSSIBLE


@pytest.mark.parametrize("by_attitude", [True, False])
def test_camera_fixed_track_is_flagged_and_kept(by_attitude):
    tracker, flags = Tracker(CAMERA), []
    for index in range(50):
        turn = max(index - 10, 0) ** 1.5 / 10
        info = FrameInfo(
            1280, 720, make_scaling(1, 3 * max(index - 10, 0) ** 0.5), (index - 1) / 10
        )
        track = track_frame(
            tracker, index / 10, [500, 300], body=make_yaw(turn) if by_attitude else None, info=info
        )
        flags.append(track.camera_fixed)
        assert track.id == 1
    assert (flags[9], flags[20:]) == (None, [True] * 30)
    assert track.threat != Threat.CLEAR


def test_two_sigmas_cover_about_95_percent_of_errors():
    rng, ratios = np.random.default_rng(0), {"azimuth": [], "rate": [], "looming": []}
    for seed in range(16):
        encounter = Encounter(seed, collides=seed % 2)
        tracker, size_error = Tracker(encounter.camera), 0
        for sample in encounter:
            if (extent := get_sizes(sample.box).max()) < 4 or extent > 200:
                continue
            point = get_centres(sample.box) + rng.normal(0, get_centre_sigma(extent), 2)
            size_error = 0.7 * size_error + rng.normal(
                0, 0.5
            )  # a detector's size errors are correlated
            size = max(extent + size_error * get_size_sigma(extent), 1)
            track = track_frame(
                tracker, sample.stamp, point, size, Rotation.from_quat(sample.attitude)
            )
            true_azimuth = np.arctan2(-sample.ray[0], sample.ray[2])
            ratios["azimuth"].append(
                (track.bearing.azimuth - true_azimuth) / track.bearing.azimuth_sigma
            )
            if rate := track.line_of_sight_rate:
                ratios["rate"] += list((rate.vector - sample.line_of_sight_rate)[:2] / rate.sigma)
            if track.looming:
                error = track.looming[0] - sample.inverse_time_to_contact
                ratios["looming"].append(error / track.looming.sigma)
    fractions = {name: np.mean(np.abs(values) <= 2) for name, values in ratios.items()}
    assert all(0.9 <= fraction <= 0.99 for fraction in fractions.values()), fractions


def test_repeated_stamps_are_flagged_and_give_no_rates():
    tracker = Tracker(CAMERA)
    for index in range(20):
        track = track_frame(tracker, 0.0, [100 + 3 * index, 300])
    assert (track.confirmed, track.line_of_sight_rate, track.looming) == (True, None, None)
    assert Cause.BAD_STAMPS in tracker.status().causes


def test_status_reports_each_fault_and_recovers():
    tracker, now = Tracker(CAMERA), 0.0
    tracker.clock = lambda: now
    assert (tracker.status().level, tracker.status().frame_age) == (Level.BLIND, None)
    for start, fault, level, cause in [
        (0, None, Level.BLIND, Cause.NO_FRAMES),
        (10, FrameInfo(health=Health.FROZEN), Level.BLIND, Cause.FROZEN),
        (20, FrameInfo(health=Health.DARK), Level.BLIND, Cause.DARK),
        (30, FrameInfo(health=Health.SATURATED), Level.BLIND, Cause.SATURATED),
        (40, FrameInfo(regions_left_out=3), Level.DEGRADED, Cause.REGIONS_LEFT_OUT),
        (50, FrameInfo(degraded="on the CPU"), Level.DEGRADED, Cause.DETECTOR_DEGRADED),
    ]:
        now = start
        track_frame(tracker, now, [500, 300])
        assert (tracker.status().level, tracker.status().reason) == (Level.OK, "")
        for delay in (0.1, 0.2, 0.3) if fault else ():
            now = start + delay
            track_frame(tracker, now, [500, 300], info=fault)
        now = start + 0.39
        status = tracker.status()
        assert (status.level, status.causes, bool(status.reason)) == (level, cause, True)


@pytest.mark.parametrize(
    ("level", "dtype", "health"),
    [
        (16, np.uint8, Health.DARK),
        (3, np.uint16, Health.DARK),
        (254, np.uint8, Health.SATURATED),
        (65534, np.uint16, Health.SATURATED),
        (235, np.uint8, Health.OK),
        (7800, np.uint16, Health.OK),
    ],
)
def test_detector_reports_the_health_of_each_frame(detector, level, dtype, health):
    first, second = (level + np.random.default_rng(0).integers(-2, 2, (2, 120, 160))).astype(dtype)
    healths = [
        detector.detect(image, index / 10).info.health
        for index, image in enumerate([first, second, second])
    ]
    assert healths == [health, health, Health.FROZEN if health == Health.OK else health]
