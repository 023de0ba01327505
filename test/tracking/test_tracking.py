"""Association, track management and ego-motion compensation, through the public API."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stdnet_ros import Camera, Detections, StdnetError, Tracker
from stdnet_ros.core.boxes import get_centres, make_boxes, make_scaling
from stdnet_ros.core.types import FrameInfo, ScoreThresholds
from stdnet_ros.tracking.track import State
from stdnet_ros.tracking.viterbi import compute_link_scores, find_best_path

SEEDS = st.integers(0, 2**31)
LINKS = ["distance", "overlap"]


def make_detections(stamp, points, scores=0.9, size=6.0, info=None):
    points = np.array(points, float).reshape(-1, 2)
    boxes = make_boxes(points, np.full_like(points, size))
    return Detections(boxes, np.ones(len(points)) * scores, stamp, info or FrameInfo())


def get_confirmed(tracks):
    return [track for track in tracks if track.confirmed]


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("rate", [5, 10, 30, 60])
def test_stationary_target_is_confirmed_within_half_a_second(link, rate):
    tracker = Tracker(link=link)
    for index in range(3 * rate):
        (track,) = tracker.update(make_detections(index / rate, [100, 100]))
        assert track.id == 1
        assert track.confirmed or (index + 1) / rate <= 0.5
        assert index or not track.confirmed


def measure_id_coverage(seed, rate):
    """Returns the fraction of a target's detections that have its most frequent confirmed id."""
    rng, tracker, ids = np.random.default_rng(seed), Tracker(), []
    velocity = rng.uniform(-120, 120, 2)
    for index in range(3 * rate):
        position = 500 + velocity * index / rate
        target = [position + rng.normal(0, 0.7, 2)] if index < 6 or rng.random() > 0.15 else []
        points = [*target, *rng.uniform(0, 1000, (4, 2))]
        scores = [0.9] * len(target) + [*rng.uniform(0.1, 0.6, 4)]
        tracks = get_confirmed(tracker.update(make_detections(index / rate, points, scores)))
        if target and index >= rate / 2:
            matches = [track.id for track in tracks if np.allclose(get_centres(track.box), target)]
            ids += matches or [None]
    return max(map(ids.count, set(ids) - {None})) / len(ids)


REGRESSION_SEEDS_BY_RATE = {
    10: """
        0 1 15 251 332 427 649 686 975 2508 16291 17629 65664 93873 145227 321523 421758 640111
        901897 4375122 4783120 5122823 11148950 52153318 75497244 75908288 93866235 95714712
        120933314 169168157 583661382 1367602045 2147483647
    """,
    30: """
        0 238 410 454 947 1171 1508 4272 7508 10771 22749 40812 44876 56190 59444 65664 414680
        436445 744513 2136001 2419385 5122823 10579383 70605967 75497244 157146368 188675831
    """,
}


@pytest.mark.parametrize(
    ("seed", "rate"),
    [
        (int(seed), rate)
        for rate, seeds in REGRESSION_SEEDS_BY_RATE.items()
        for seed in seeds.split()
    ],
)
def test_id_is_kept_for_every_regression_seed(seed, rate):
    assert measure_id_coverage(seed, rate) >= 0.9


@pytest.mark.parametrize(("rate", "seed_count", "max_failures"), [(10, 200, 4), (30, 60, 0)])
def test_id_is_kept_through_misses_and_clutter(rate, seed_count, max_failures):
    """At 10 Hz a run scores only about 20 frames, and 2% of random runs fall below the bound."""
    failed_seeds = [seed for seed in range(seed_count) if measure_id_coverage(seed, rate) < 0.9]
    assert len(failed_seeds) <= max_failures, failed_seeds


@pytest.mark.parametrize("link", LINKS)
@given(seed=SEEDS)
def test_ids_are_unique_and_never_reused_and_no_detection_is_shared(link, seed):
    rng, tracker = np.random.default_rng(seed), Tracker(link=link)
    previous_ids, deleted_ids = set(), set()
    for stamp in np.cumsum(rng.choice([0, 0.03, 0.1, 0.4, -2], 25, p=[0.05, 0.4, 0.4, 0.1, 0.05])):
        count = rng.integers(8)
        points = rng.uniform(0, 80, (count, 2))
        tracks = tracker.update(make_detections(stamp, points, rng.random(count)))
        ids = {track.id for track in tracks}
        detected_boxes = [tuple(track.box) for track in tracks if not track.time_since_seen]
        assert len(ids) == len(tracks)
        assert len(set(detected_boxes)) == len(detected_boxes)
        assert not ids & deleted_ids
        assert all(np.isfinite(track.box).all() for track in tracks)
        deleted_ids, previous_ids = deleted_ids | (previous_ids - ids), ids


@pytest.mark.parametrize(("final_offset", "same_id"), [(0, True), (300, False)])
def test_track_diverted_by_clutter_is_reidentified_only_on_its_own_path(final_offset, same_id):
    tracker, offsets = Tracker(), [0] * 10 + [None, 45] + [final_offset] * 18
    for index, offset in enumerate(offsets):
        points = [] if offset is None else [10 * index, 100 + offset]
        tracks = tracker.update(make_detections(index / 10, points))
        if index == 11:
            assert [(track.id, track.time_since_seen) for track in tracks] == [(1, 0)]
    (track,) = tracks
    assert (track.confirmed, track.id == 1) == (True, same_id)


def test_crossing_targets_keep_their_ids():
    tracker = Tracker()
    for index in range(40):
        points = [[8 * index, 100], [320 - 8 * index, 103]]
        tracks = tracker.update(make_detections(index / 10, points))
    assert {track.id: get_centres(track.box)[0] for track in tracks} == {1: 312, 2: 8}


def test_low_score_detections_extend_a_track_but_start_none():
    tracker = Tracker()
    for index in range(40):
        points, scores = [[3 * index, 50], [400, 400]], [0.9 if index < 5 else 0.15, 0.3]
        tracks = tracker.update(make_detections(index / 10, points, scores))
    assert [(track.id, track.state) for track in tracks] == [(1, State.CONFIRMED)]


def test_lost_track_coasts_along_its_path_and_is_then_deleted():
    tracker = Tracker()
    history = [
        tracker.update(make_detections(index / 10, [[10 * index, 50]] if index < 10 else []))
        for index in range(22)
    ]
    (track,) = history[14]
    assert (track.state, track.confirmed) == (State.COASTING, True)
    assert get_centres(track.box) == pytest.approx([140, 50], abs=2)
    assert (track.time_since_seen, track.age) == pytest.approx((0.5, 1.4))
    assert history[-1] == []


@pytest.mark.parametrize(("frame_lag", "compensated"), [(1, True), (2, False)])
def test_homography_is_used_only_if_it_starts_from_the_previous_frame(frame_lag, compensated):
    rng, tracker, offset, history = np.random.default_rng(0), Tracker(), np.zeros(2), []
    for index in range(30):
        offset += (shift := rng.uniform(-25, 25, 2))
        info = FrameInfo(640, 480, make_scaling(1, *shift), (index - frame_lag) / 10)
        points = offset + np.array([[300, 200], [330, 200], [300, 230]])
        tracks = tracker.update(make_detections(index / 10, points, info=info))
        history.append(
            {track.id: np.round(get_centres(track.box) - offset).tolist() for track in tracks}
        )
    assert all(positions == history[0] for positions in history) == compensated


def test_late_frame_is_ignored_and_time_jump_resets():
    tracker = Tracker()
    for index in range(20):
        tracks = tracker.update(make_detections(index / 10, [100, 100]))
    assert tracker.update(make_detections(1.7, [300, 300])) == tracks
    assert [track.id for track in tracker.update(make_detections(0.0, [100, 100]))] == [2]


def test_invalid_boxes_are_dropped_and_too_many_are_rejected():
    boxes = np.array([[np.nan, 0, 5, 5], [0, 0, np.inf, 5], [9, 9, 5, 5], [20, 20, 26, 26]])
    tracker = Tracker()
    for index in range(5):
        tracks = tracker.update(Detections(boxes, np.full(4, 0.9), index / 10))
    assert [track.box.tolist() for track in get_confirmed(tracks)] == [[20, 20, 26, 26]]
    with pytest.raises(StdnetError, match="1024"):
        tracker.update(make_detections(1, np.zeros((1025, 2))))


@given(SEEDS)
def test_viterbi_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    frames = [
        make_detections(0, rng.uniform(0, 12, (count, 2)), rng.random(count))
        for count in rng.integers(1, 5, 4)
    ]
    links = [compute_link_scores(*pair) for pair in itertools.pairwise(frames)]
    expected = max(
        itertools.product(*(range(len(frame)) for frame in frames)),
        key=lambda path: sum(link[path[i], path[i + 1]] for i, link in enumerate(links)),
    )
    assert find_best_path(links) == list(expected)


def test_overlap_link_rescores_by_the_mean_of_four_frames():
    previous, current = make_detections(0, [10, 10], 0.5), make_detections(1, [12, 10], 0.25)
    assert compute_link_scores(previous, current) == pytest.approx(1.25)
    tracker = Tracker(link="overlap")
    for index, score in enumerate([0.2, 0.4, 0.6]):
        assert tracker.update(make_detections(index / 10, [50, 50], score))[0].score == score
    tracks = tracker.update(make_detections(0.3, [[50, 50], [200, 200]], [1.0, 0.3]))
    assert [track.score for track in tracks] == pytest.approx([0.55, 0.3])


def is_confirmed(tracker, score, speed, scene_speed, thresholds=None):
    """Tracks one object for 30 frames. Speeds are in px per frame; no `scene_speed` is no fit."""
    homography = None if scene_speed is None else make_scaling(1, scene_speed)
    for index in range(30):
        tracker.attitude.add(index / 10, (0, 0, 0, 1))
        info = FrameInfo(640, 480, homography, (index - 1) / 10, thresholds=thresholds)
        box = np.array([[100, 50, 110, 56.0]]) + speed * index * np.array([1, 0, 1, 0])
        (track,) = tracker.update(Detections(box, np.array([score]), index / 10, info))
    return track.confirmed


# The scores below bracket the thresholds that follow from these fixed settings, so a new model
# changes none of them. Odds of 0.67 / 0.33 = 2.03 times 5 are a score of 0.910, and times the
# fourth root of 5 they are a score of 0.752.
STATIC_TEST_SETTINGS = {"confirm_score": 0.67, "still_odds": 5}


@pytest.mark.parametrize(
    ("score", "speed", "scene_speed", "expected"),
    [
        pytest.param(0.75, 6, 6, False, id="static"),
        pytest.param(0.905, 6, 6, False, id="static, just below the threshold"),
        pytest.param(0.915, 6, 6, True, id="static, just above the threshold"),
        pytest.param(0.675, 0, 6, True, id="steady bearing over moving ground"),
        pytest.param(0.675, 6, None, True, id="no homography"),
        pytest.param(0.665, 6, None, False, id="below confirm_score"),
    ],
)
def test_static_object_needs_a_higher_score(score, speed, scene_speed, expected):
    assert is_confirmed(Tracker(**STATIC_TEST_SETTINGS), score, speed, scene_speed) == expected


@pytest.mark.parametrize(
    ("score", "speed", "expected"),
    [
        pytest.param(0.755, 0, True, id="steady bearing, just above the threshold"),
        pytest.param(0.75, 0, False, id="steady bearing, just below the threshold"),
        pytest.param(0.905, 6, False, id="moving with the ground"),
    ],
)
def test_steady_bearing_reduces_the_static_object_threshold(score, speed, expected):
    tracker = Tracker(Camera.pinhole(640, 480, 60), **STATIC_TEST_SETTINGS)
    assert is_confirmed(tracker, score, speed, scene_speed=speed) == expected


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    ("model_score", "user_score", "expected"),
    [(None, None, True), (0.9, None, False), (0.9, 0.67, True), (0.6, 0.9, False)],
)
def test_confirm_score_is_the_users_or_else_the_models(link, model_score, user_score, expected):
    thresholds = model_score and ScoreThresholds(confirm_score=model_score)
    tracker = Tracker(link=link, confirm_score=user_score)
    assert is_confirmed(tracker, 0.8, 1, None, thresholds) == expected


def test_each_threshold_is_overridden_separately_and_while_running():
    thresholds = ScoreThresholds(start_score=0.2, confirm_score=0.3, still_odds=1)
    assert is_confirmed(Tracker(), 0.35, 6, 6, thresholds)
    assert not is_confirmed(Tracker(still_odds=5), 0.35, 6, 6, thresholds)
    tracker = Tracker()
    detections = make_detections(0, [50, 50], 0.35, info=FrameInfo(thresholds=thresholds))
    tracker.adjust(start_score=0.5)
    assert not tracker.update(detections)
    tracker.adjust(start_score=None)
    assert tracker.update(replace(detections, stamp=0.1))
