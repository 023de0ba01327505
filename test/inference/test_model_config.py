"""The card describes the model: a variant needs configuration, and no change to the code."""

import json
from dataclasses import replace

import numpy as np
import pytest

from stdnet_ros import Detector, StdnetError
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.model_config import (
    ARCHITECTURES,
    LITE_CONFIG,
    InputConfig,
    LiteLayers,
    ModelConfig,
)


def write_modified_bundle(source, directory, section, **values):
    bundle = Bundle.open(source)
    bundle.save(directory, **{section: bundle.card[section] | values})
    return directory


def detect_sequence(detector, frames):
    return [detector.detect(frame.image, frame.stamp) for frame in frames]


@pytest.mark.parametrize("config", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_config_round_trips_through_json(config):
    assert ModelConfig.from_card(json.loads(json.dumps(config.to_card()))) == config


def test_format_2_keeps_the_values_that_it_implied(fixed_bundle):
    assert json.loads((fixed_bundle / "card.json").read_text())["format_version"] == 2
    card = Bundle.open(fixed_bundle).card
    assert card["input"] == {"channels": ["luma"], "frame_offsets_s": [0, 0.1]}
    assert card["thresholds"] == {"start_score": 0.5, "confirm_score": 0.67, "still_odds": 5}
    assert list(card["postprocessing"].values()) == [-3, 0.25, 0.5, 0.25, 3, 2, 0.6, 0.5, 16]


def test_a_format_2_model_without_motion_gets_the_current_frame_twice(fixed_bundle, tmp_path):
    card = json.loads((fixed_bundle / "card.json").read_text())
    (tmp_path / "card.json").write_text(json.dumps(card | {"input": {"channels": ["luma"] * 2}}))
    assert Bundle.open(tmp_path).config.input.frame_offsets_s == (0, 0)


@pytest.mark.parametrize(
    ("section", "values", "message"),
    [
        ("input", {"frame_offsets_s": [0.1, 0]}, "frame_offsets_s"),
        ("input", {"frame_offsets_s": [0, 5]}, "frame_offsets_s"),
        ("input", {"channels": ["depth"]}, "channels must be luma"),
        ("layers", {"late": [[3, 0, 1]]}, "layers must be"),
        ("layers", {"early": []}, "layers must be"),
        ("geometry", {"channels": 8}, "geometry must"),
        ("outputs", {"../other.onnx": ["scores"]}, "outputs must"),
        ("outputs", {"late.onnx": ["scores"]}, "outputs must"),
        ("postprocessing", {"parent_score": 2}, "parent_score"),
        ("thresholds", {"confirm_score": "high"}, "confirm_score"),
    ],
)
def test_an_invalid_card_entry_is_named(section, values, message, fixed_bundle, tmp_path):
    with pytest.raises(StdnetError, match=f"card.json: .*{message}"):
        Bundle.open(write_modified_bundle(fixed_bundle, tmp_path, section, **values))


def test_weights_that_do_not_match_the_layers_are_refused(fixed_bundle, tmp_path):
    pytest.importorskip("torch")
    write_modified_bundle(fixed_bundle, tmp_path, "layers", head_channels=64)
    with pytest.raises(StdnetError, match=r"weights\.safetensors: .*size mismatch"):
        Detector(tmp_path, backend="torch")


def test_tracker_thresholds_travel_with_the_detections(fixed_bundle, simulated_frames, tmp_path):
    write_modified_bundle(fixed_bundle, tmp_path, "thresholds", confirm_score=0.9)
    (detections,) = detect_sequence(Detector(tmp_path), simulated_frames[:1])
    assert detections.info.thresholds.confirm_score == 0.9


def test_the_cards_postprocessing_is_applied(fixed_bundle, simulated_frames, tmp_path):
    write_modified_bundle(fixed_bundle, tmp_path, "postprocessing", min_peak_logit=30)
    (detections,) = detect_sequence(Detector(tmp_path), simulated_frames[:1])
    assert len(detections) == 0


def test_the_cards_reference_offset_is_applied(detector, fixed_bundle, simulated_frames, tmp_path):
    write_modified_bundle(fixed_bundle, tmp_path, "input", frame_offsets_s=[0, 0.3])
    default, modified = (
        [result.scores.tolist() for result in detect_sequence(model, simulated_frames[:6])]
        for model in (detector, Detector(tmp_path))
    )
    assert modified[:3] == default[:3]  # at 15 Hz, both use frame 0 as the reference until then
    assert modified[5] != default[5]


def test_a_wider_model_with_three_frames_runs_on_every_cpu_backend(simulated_frames, tmp_path):
    torch = pytest.importorskip("torch")
    from stdnet_ros.models import build_model
    from stdnet_ros.training.export import save_bundle

    config = replace(
        LITE_CONFIG,
        input=InputConfig(frame_offsets_s=(0.0, 0.1, 0.2)),
        layers=LiteLayers(early=((1, 24, 1), (3, 24, 1)), late=((3, 40, 2), (3, 56, 2))),
        geometry=replace(LITE_CONFIG.geometry, channels=24, region=13),
        postprocessing=replace(LITE_CONFIG.postprocessing, min_peak_logit=-30),
    )
    torch.manual_seed(0)
    card = {"name": "wide", "classes": ["flying"], "min_score": 0}
    save_bundle(config, build_model(config, 1).state_dict(), card, tmp_path)
    assert Bundle.open(tmp_path).config == config
    expected, *others = (
        detect_sequence(Detector(tmp_path, backend=name, precision="fp32"), simulated_frames[:5])[
            -1
        ]
        for name in ("torch", "onnxruntime", "auto")
    )
    assert len(expected) > 0
    for actual in others:
        np.testing.assert_allclose(actual.boxes[0], expected.boxes[0], atol=0.01)
        np.testing.assert_allclose(actual.scores[0], expected.scores[0], atol=0.001)


def test_cameras_that_share_a_model_do_not_affect_each_other(detector, simulated_frames):
    frames = simulated_frames[:5]
    expected = detect_sequence(detector, frames)
    front, rear = detector.for_another_camera(), detector.for_another_camera()
    assert front.loaded_model is rear.loaded_model
    for frame, reference in zip(frames, expected, strict=True):
        rear.detect(frame.image[::-1], frame.stamp)
        actual = front.detect(frame.image, frame.stamp)
        assert np.array_equal(actual.boxes, reference.boxes)
        assert np.array_equal(actual.scores, reference.scores)
