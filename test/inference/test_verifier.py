"""The verifier's crops, its schedule, and its use in the detector."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stdnet_ros import Detector, StdnetError
from stdnet_ros.core.boxes import make_boxes, make_scaling
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.frame_buffer import FrameBuffer, ImagePyramid
from stdnet_ros.inference.model_config import VERIFIER, VerifierConfig
from stdnet_ros.inference.tubelets import VIEW_SIZE, make_views, sample_patches
from stdnet_ros.inference.verifier import VerdictCache

TEXTURE = cv2.GaussianBlur(
    np.random.default_rng(0).integers(256, size=(96, 96), dtype=np.uint8), (0, 0), 2
)
CONFIG = VerifierConfig(budget=2, interval_s=0.15, smoothing=0.0)
FLYING, GROUND = np.array([3.0, 0, 0, 0, 0]), np.array([-3.0, 0, 0, 0, 0])


def make_row_of_boxes(count, shift=0):
    return make_boxes(
        np.array([[50.0 * index + shift, 20] for index in range(count)]), np.full(2, 8)
    )


@pytest.mark.parametrize("rate", [5, 10, 30, 60])
def test_the_keyframe_has_the_same_age_at_any_frame_rate(rate):
    buffer, image = FrameBuffer(64, 48, keeps_keyframes=True), np.zeros((48, 64), np.uint8)
    for stamp in np.arange(3 * rate) / rate:
        aligned = buffer.add_frame(image, stamp, np.empty((0, 4)))
        age = stamp - aligned.keyframe.stamp
        assert age == stamp if stamp < 0.58 else 0.58 <= age <= 0.87 + 1 / rate
    aligned = buffer.add_frame(image, 0.0, np.empty((0, 4)))  # a new sequence
    assert aligned.keyframe is aligned.frames[0]


@given(st.integers(150, 490), st.integers(150, 330), st.integers(3, 100), st.integers(-40, 40))
def test_every_view_is_centred_on_the_candidate(x, y, half_side, camera_shift):
    frames = [ImagePyramid(640, 480) for _ in range(3)]
    for frame, shift in zip(frames, (0, camera_shift // 4, camera_shift), strict=True):
        frame.levels[0][:] = 0
        left = x - shift - half_side
        frame.levels[0][y - half_side : y + half_side, left : left + 2 * half_side] = 255
        frame.update_levels()
        frame.to_current = make_scaling(1, shift)
    box = make_boxes(np.array([x, y]), np.full(2, 2 * half_side))
    for view in make_views(*sample_patches(frames, box)):
        moments = cv2.moments(view)
        centre = moments["m10"] / moments["m00"] + 0.5, moments["m01"] / moments["m00"] + 0.5
        assert centre == pytest.approx((VIEW_SIZE / 2,) * 2, abs=0.5)


@given(st.integers(-4, 4), st.integers(-4, 4))
def test_local_parallax_is_removed_from_the_references(dx, dy):
    shifted = np.roll(TEXTURE, (dy, dx), (0, 1))
    views = make_views([TEXTURE, shifted, shifted], TEXTURE[:32, :32])
    assert cv2.absdiff(views[0], views[2]).mean() < 1


def test_a_missing_reference_differs_from_a_static_one():
    views = make_views([TEXTURE], TEXTURE[:32, :32])
    assert views.any((1, 2)).tolist() == [True, False, False, True, False, False, True]


def test_the_budget_serves_new_candidates_first_and_then_the_oldest_verdicts():
    cache, scores, runs = VerdictCache(CONFIG), np.array([0.9, 0.8, 0.7, 0.01]), []
    for stamp in 0.0, 0.1, 0.2, 0.3:
        runs.append(indices := [])
        cache.verify_candidates(
            make_row_of_boxes(4),
            scores,
            stamp,
            np.eye(3),
            lambda i, seen=indices: seen.append(i) or FLYING,
        )
    assert runs == [[0, 1], [2], [0, 1], [2]]


def test_a_verdict_follows_its_candidate_and_no_other():
    cache, scores = VerdictCache(CONFIG), np.array([0.8])
    cache.verify_candidates(make_row_of_boxes(1), scores, 0.0, None, lambda _: GROUND)
    arguments = make_row_of_boxes(1, shift=30), scores, 0.03, make_scaling(1, 30)
    assert cache.verify_candidates(*arguments, lambda _: FLYING)[0] < 0.2
    arguments = make_row_of_boxes(1, shift=60), scores, 0.06, np.eye(3)
    assert cache.verify_candidates(*arguments, lambda _: FLYING)[0] > 0.98


def test_candidates_beyond_the_budget_keep_their_scores():
    scores, class_scores = VerdictCache(CONFIG).verify_candidates(
        make_row_of_boxes(5), np.full(5, 0.9), 0.0, None, lambda _: GROUND
    )
    assert scores[2:] == pytest.approx([0.9] * 3)
    assert class_scores.sum(1) == pytest.approx([1, 1, 0, 0, 0])
    assert (class_scores[:2, -1] > 0.9).all()


def test_the_score_does_not_depend_on_the_flying_class():
    first, second = (
        VerdictCache(CONFIG).verify_candidates(
            make_row_of_boxes(1), np.array([0.7]), 0.0, None, lambda _, row=row: row
        )[0]
        for row in np.array([[2.0, 0, 0, 9, 0], [2.0, 0, 0, 9, 9]])
    )
    assert first == second


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_the_cpu_backends_agree_with_a_verifier(
    backend, verifier_bundle, simulated_frames, detector
):
    pytest.importorskip(backend)
    runs = [
        Detector(verifier_bundle, backend=name, precision="fp32")
        for name in (backend, "onnxruntime")
    ]
    for frame in simulated_frames[:12]:
        actual, expected = (run.detect(frame.image, frame.stamp) for run in runs)
        assert actual.scores[:2] == pytest.approx(expected.scores[:2], abs=0.001)
        assert actual.class_scores[:2] == pytest.approx(expected.class_scores[:2], abs=0.002)
        assert actual.class_scores[:2].sum(1) == pytest.approx([1, 1])
        assert (np.diff(actual.scores) <= 0).all()
    assert detector.detect(frame.image, 0).class_scores is None


def test_cameras_do_not_share_verdicts(verifier_bundle, simulated_frames):
    first, alone = Detector(verifier_bundle), Detector(verifier_bundle)
    second = first.for_another_camera()
    for frame in simulated_frames[:6]:
        second.detect(255 - frame.image, frame.stamp)
        actual, expected = (run.detect(frame.image, frame.stamp) for run in (first, alone))
        assert np.array_equal(actual.class_scores, expected.class_scores)


def test_a_copied_bundle_keeps_its_verifier_and_detects_damage_to_it(verifier_bundle, tmp_path):
    Bundle.open(verifier_bundle).save(tmp_path)
    assert Detector(tmp_path).detect(TEXTURE, 0).class_scores is not None
    (tmp_path / VERIFIER).write_bytes(b"")
    with pytest.raises(StdnetError, match=r"verifier\.onnx is damaged"):
        Detector(tmp_path)
