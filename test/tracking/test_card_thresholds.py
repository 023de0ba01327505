"""The model card's thresholds reach the tracker through the Python API and replay."""

import pytest

from stdnet_ros import Detector, Tracker
from stdnet_ros.inference.bundle import Bundle


@pytest.fixture(scope="module")
def strict_bundle(fixed_bundle, tmp_path_factory):
    """A bundle with a `confirm_score` that no track reaches."""
    directory = tmp_path_factory.mktemp("strict") / "bundle"
    Bundle.open(fixed_bundle).save(directory, thresholds={"confirm_score": 1.0})
    return directory


def test_api_uses_the_cards_threshold_unless_the_user_sets_one(strict_bundle, simulated_frames):
    detector, trackers = Detector(model=str(strict_bundle)), [Tracker(), Tracker(confirm_score=0.5)]
    for frame in simulated_frames:
        detections = detector.detect(frame.image, frame.stamp)
        default_tracks, overridden_tracks = (tracker.update(detections) for tracker in trackers)
    assert default_tracks
    assert not any(track.confirmed for track in default_tracks)
    assert any(track.confirmed for track in overridden_tracks)


@pytest.mark.parametrize(("flags", "has_tracks"), [((), False), (("--confirm-score", "0.5"), True)])
def test_replay_uses_the_cards_threshold_unless_the_user_sets_one(
    strict_bundle, video, run_cli, tmp_path, flags, has_tracks
):
    run_cli("track", video, "--model", strict_bundle, "--out", tmp_path / "out", *flags)
    (result_path,) = (tmp_path / "out").glob("*.txt")
    assert bool(result_path.read_text()) == has_tracks
