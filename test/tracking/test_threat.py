"""The threat rules, without any filter."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stdnet_ros import Threat, Track
from stdnet_ros.tracking.settings import TrackerSettings
from stdnet_ros.tracking.threat import classify_threat
from stdnet_ros.tracking.track import LineOfSightRate, Looming, State

UNKNOWN, CLEAR, POSSIBLE, COLLISION = Threat
# With the defaults of `get_threat`, a bearing is steady up to 0.01 + 4 * 0.01 * 0.25 = 0.02 rad/s.
SETTINGS = TrackerSettings(steady_rate=math.degrees(0.01), miss_spans=4)


def get_threat(
    speed=0.0,
    sigma=0.001,
    looming=None,
    previous=UNKNOWN,
    angular_size=0.01,
    max_looming=0.25,
    inside_image=True,
    time_since_seen=0.0,
    camera_fixed=None,
):
    track = Track(1, State.CONFIRMED, np.zeros(4), 0.9, 1.0, time_since_seen, ())
    track.camera_fixed, track.looming = camera_fixed, looming and Looming(*looming)
    rate = LineOfSightRate([0.6 * speed, -0.8 * speed, 0], sigma)
    return classify_threat(track, rate, angular_size, max_looming, inside_image, previous, SETTINGS)


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({"speed": 0.0231}, CLEAR),
        ({"speed": 0.0229}, UNKNOWN),
        ({"speed": 0.0201}, UNKNOWN),
        ({"speed": 0.0199}, POSSIBLE),
        ({"sigma": 0.0099}, POSSIBLE),
        ({"sigma": 0.0101}, UNKNOWN),
        ({"speed": 0.029, "angular_size": 0.02}, POSSIBLE),
        ({"speed": 0.029, "max_looming": 0.5}, POSSIBLE),
        ({"speed": 1, "time_since_seen": 0.34}, CLEAR),
        ({"speed": 1, "time_since_seen": 0.35}, UNKNOWN),
        ({"speed": 1, "inside_image": False}, UNKNOWN),
        ({"speed": 1, "camera_fixed": True}, UNKNOWN),
        ({"looming": (0.151, 0.05)}, COLLISION),
        ({"looming": (0.149, 0.05)}, POSSIBLE),
        ({"looming": (-0.2, 0.05)}, POSSIBLE),
        ({"looming": (0.2, 0.025), "speed": 0.0169}, COLLISION),
        ({"looming": (0.2, 0.025), "speed": 0.0171}, POSSIBLE),
        ({"looming": (0.2, 0.025), "camera_fixed": True, "inside_image": False}, COLLISION),
    ],
    ids=str,
)
def test_thresholds_for_reaching_a_level(evidence, expected):
    assert get_threat(**evidence) is expected


@pytest.mark.parametrize(
    ("previous", "evidence", "expected"),
    [
        (POSSIBLE, {"speed": 0.0229}, POSSIBLE),
        (POSSIBLE, {"speed": 0.0231}, CLEAR),
        (POSSIBLE, {"sigma": 0.0199}, POSSIBLE),
        (POSSIBLE, {"sigma": 0.0201}, UNKNOWN),
        (POSSIBLE, {"looming": (0.051, 0.05)}, POSSIBLE),
        (COLLISION, {"looming": (0.051, 0.05), "speed": 0.0229}, COLLISION),
        (COLLISION, {"looming": (0.049, 0.05)}, POSSIBLE),
        (COLLISION, {}, POSSIBLE),
        (CLEAR, {"speed": 0.0229}, UNKNOWN),
    ],
    ids=str,
)
def test_thresholds_for_keeping_a_level(previous, evidence, expected):
    assert get_threat(previous=previous, **evidence) is expected


@st.composite
def draw_evidence(draw):
    """Log-uniform values around the thresholds, so that every level is frequent."""
    rng = np.random.default_rng(draw(st.integers(0, 2**31)))
    speed, sigma, angular_size, max_looming, looming, looming_sigma = 10 ** rng.uniform(
        [-3, -3.5, -3, -1, -1.5, -1.6], [-0.5, -1.5, -1, 0, 0, -0.9]
    )
    return {
        "speed": speed,
        "sigma": sigma,
        "angular_size": angular_size,
        "max_looming": max_looming,
        "looming": (looming, looming_sigma) if rng.random() < 0.7 else None,
        "previous": Threat(rng.integers(4)),
        "inside_image": rng.random() < 0.8,
        "time_since_seen": rng.choice([0, 0, 0.2, 0.5]),
        "camera_fixed": [None, False, True][rng.integers(3)],
    }


@settings(max_examples=400)
@given(draw_evidence())
def test_clear_needs_complete_evidence_whatever_the_previous_level(evidence):
    levels = {get_threat(**evidence | {"previous": previous}) for previous in Threat}
    assert CLEAR not in levels or levels == {CLEAR}
    for change in [
        {"speed": 0},
        {"speed": math.nan},
        {"sigma": math.inf},
        {"max_looming": math.nan},
        {"inside_image": False},
        {"camera_fixed": True},
        {"time_since_seen": 1},
    ]:
        assert get_threat(**evidence | change) is not CLEAR


@settings(max_examples=400)
@given(draw_evidence(), st.floats(1, 10))
def test_more_dangerous_evidence_never_lowers_a_warning_or_gives_clear(evidence, factor):
    level = get_threat(**evidence)
    changes = [
        {"speed": evidence["speed"] / factor},
        {"max_looming": evidence["max_looming"] * factor},
    ]
    if looming := evidence["looming"]:
        changes.append({"looming": (looming[0] * factor, looming[1])})
    for change in changes:
        changed_level = get_threat(**evidence | change)
        assert level is CLEAR or changed_level is not CLEAR
        assert level < POSSIBLE or changed_level >= level


@settings(max_examples=400)
@given(draw_evidence())
def test_constant_evidence_never_lowers_the_level_it_gave(evidence):
    level = get_threat(**evidence)
    assert get_threat(**evidence | {"previous": level}) is level
    assert level is not COLLISION or evidence["looming"] is not None
