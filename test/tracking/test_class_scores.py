"""The class posterior of a track, and its effect on confirmation."""

import numpy as np
import pytest

from stdnet_ros import Detections, StdnetError, Tracker
from stdnet_ros.io.ros_messages import read_detections
from stdnet_ros.io.rosbag.typestore import MESSAGES

BIRD, DRONE, GROUND = np.eye(5)[[3, 2, 4]]


def make_detections(index, class_scores):
    box = np.array([[100.0, 100, 110, 110]]) + np.array([2, 0, 2, 0]) * index
    rows = None if class_scores is None else np.array([class_scores])
    return Detections(box, np.array([0.9]), index / 10, class_ids=("flying",), class_scores=rows)


def run_tracker(rows, **settings):
    tracker = Tracker(**settings)
    return [tracker.update(make_detections(index, row))[0] for index, row in enumerate(rows)]


def get_confirmation_index(tracks):
    return [track.confirmed for track in tracks].index(True)


@pytest.mark.parametrize("link", ["distance", "overlap"])
def test_class_scores_accumulate_along_a_track(link):
    scores = run_tracker([DRONE] * 9 + [BIRD], link=link)[-1].class_scores
    assert list(scores) == ["airplane", "helicopter", "drone", "bird", "ground"]
    assert sum(scores.values()) == pytest.approx(1)
    assert scores["drone"] > 0.85 > 0.15 > scores["bird"] > 0.1


def test_class_scores_are_equal_without_a_classifier():
    for row in None, np.zeros(5), np.full(5, np.nan):
        track = run_tracker([row] * 6)[-1]
        assert track.confirmed
        assert set(track.class_scores.values()) == {0.2}


def test_uncertainty_between_bird_and_drone_does_not_delay_confirmation():
    expected = get_confirmation_index(run_tracker([None] * 8))
    for rows in [(BIRD + DRONE) / 2] * 8, [BIRD, DRONE] * 4:
        assert get_confirmation_index(run_tracker(rows)) == expected


def test_a_ground_object_stays_tentative_until_the_evidence_changes():
    tracks = run_tracker([GROUND] * 50 + [DRONE] * 20)
    assert {track.id for track in tracks} == {1}
    assert 50 < get_confirmation_index(tracks) < 66


def test_class_scores_of_another_shape_are_refused():
    with pytest.raises(StdnetError, match=r"class_scores must have shape \(1, 5\)"):
        run_tracker([[0.5, 0.5]])


def test_class_scores_survive_a_detection_message():
    detections = make_detections(0, [0.1, 0, 0.5, 0.15, 0.25])
    message = MESSAGES.create_detections(MESSAGES.create_header(0, ""), detections)
    received = read_detections(message)
    assert (received.class_ids, received.scores.tolist()) == (("flying",), [0.9])
    assert np.allclose(received.class_scores, detections.class_scores)


def test_the_track_classes_message_has_each_confirmed_track():
    tracks = run_tracker([(BIRD + DRONE) / 2] * 6)
    message = MESSAGES.create_track_classes(MESSAGES.create_header(0, ""), [tracks[0], tracks[-1]])
    (detection,) = message.detections
    scores = {result.hypothesis.class_id: result.hypothesis.score for result in detection.results}
    assert (detection.id, scores) == ("1", tracks[-1].class_scores)
