"""stdnet-lite's torch modules, and their agreement with the exported graphs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from stdnet_ros import Detector
from stdnet_ros.core.image import LumaConverter
from stdnet_ros.inference.backends import load_backend
from stdnet_ros.inference.backends.base import BackendOptions, PipelineState
from stdnet_ros.inference.model_config import EARLY, LATE, LITE_CONFIG
from stdnet_ros.inference.onnx_utils import compute_frame_cost
from stdnet_ros.inference.pipelines.regions import gather_regions
from stdnet_ros.inference.self_test import create_test_frames
from stdnet_ros.models import load_model
from stdnet_ros.models.layers import fold_batch_norm
from stdnet_ros.models.lite import StdnetLite
from stdnet_ros.models.regions import RoICollectionLayer


@pytest.fixture(scope="module")
def model(loaded_detector):
    return load_model(loaded_detector.bundle).requires_grad_(False)


@pytest.fixture(scope="module")
def frame_pair(simulated_frames):
    return np.dstack([LumaConverter()(simulated_frames[4].image)] * 2)[None]


@given(st.integers(0, 2**31), st.integers(1, 17))
def test_numpy_rcl_equals_torch_rcl(seed, size):
    rng = np.random.default_rng(seed)
    features = rng.random((2, *rng.integers(1, 25, 2), 3), np.float32)
    cells = rng.integers(features.shape[:3], size=(6, 3))
    regions = np.ones((6, size, size, 3), np.float32)
    gather_regions(list(features), cells, regions)
    expected = RoICollectionLayer(size)(
        torch.tensor(features).permute(0, 3, 1, 2), torch.tensor(cells)
    )
    assert np.array_equal(regions, expected.permute(0, 2, 3, 1))
    assert np.array_equal(regions[:, size // 2, size // 2], features[tuple(cells.T)])


def test_regions_are_independent(model):
    regions = torch.rand(3, 16, 17, 17)
    before = model.late(regions)
    regions[1] += 1
    assert (model.late(regions) != before).any(1).tolist() == [False, True, False]


def test_a_cells_receptive_field_is_centred_on_its_pixels():
    early = StdnetLite(LITE_CONFIG).early.eval()
    for parameter in early.parameters():
        torch.nn.init.constant_(parameter, 0.1)
    frames = torch.full((1, 96, 96, 2), 200.0, requires_grad=True)
    early(frames.clone())[1][0, 12, 9].backward()
    field = frames.grad[0, ..., 0] / frames.grad[0, ..., 0].sum()
    pixels = torch.arange(96) + 0.5
    assert [field.sum(1) @ pixels, field.sum(0) @ pixels] == pytest.approx([50, 38], abs=0.01)


def test_folding_preserves_the_output(model, frame_pair):
    folded, frames = fold_batch_norm(model), torch.tensor(frame_pair)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in folded.modules())
    torch.testing.assert_close(folded.early(frames), model.early(frames), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["openvino", "onnxruntime", "onnx_reference", "torch"])
def test_compiled_stages_agree_with_the_modules(name, model, frame_pair, detector):
    if name == "openvino":
        pytest.importorskip("stdnet_ros.inference.backends.openvino")
    bundle = detector.bundle
    backend = load_backend(name, bundle, BackendOptions(regions=5, threads=1, precision="fp32"))
    (early,) = backend.compile_stages(EARLY, bundle.read_file(EARLY), [frame_pair.shape])
    (late,) = backend.compile_stages(LATE, bundle.read_file(LATE), [(5, 17, 17, 16)])
    early.input[:] = frame_pair
    early.run()
    features, logits = model.early(torch.tensor(frame_pair))
    np.testing.assert_allclose(early.outputs[0], features.permute(0, 2, 3, 1), atol=1e-3, rtol=0)
    np.testing.assert_allclose(early.outputs[1], logits, atol=1e-3, rtol=0)
    cells = np.array([[0, 0, 0], [0, 40, 80], [0, 89, 159], [0, 70, 3], [0, 80, 100]])
    gather_regions([early.outputs[0][0]], cells, late.input)
    late.run()
    expected = model.late(model.rcl(features, torch.tensor(cells)))
    np.testing.assert_allclose(late.outputs[0], expected, atol=1e-3, rtol=0)


def test_forward_equals_the_pipeline_on_the_full_resolution_level(model):
    (frame,) = create_test_frames(640, 360, frame_count=1)
    expected = model(torch.tensor(np.dstack([frame.levels[0]] * 2)))
    detector = Detector(backend="onnxruntime", precision="fp32", regions=256)
    actual = detector.loaded_model.get_pipeline(640, 360)([frame, frame], PipelineState())
    assert expected.scores.max() > 0.9
    for box, score in zip(expected.boxes, expected.scores, strict=True):
        errors = np.abs(actual.boxes - box).max(1)
        assert errors.min() <= 0.01
        assert actual.scores[errors.argmin()] == pytest.approx(score, abs=1e-3)


def test_frame_cost_equals_torchs_count_and_is_within_budget(model, detector):
    with FlopCounterMode(display=False) as counter:
        for shape in [(720, 1280), (180, 320), (92, 160), (64, 80), (64, 64)]:
            model.early(torch.zeros(1, *shape, 2, dtype=torch.uint8))
        model.late(torch.zeros(detector.regions, 16, 17, 17))
    macs, parameter_count = compute_frame_cost(detector.bundle, 1280, 720)
    assert macs == counter.get_total_flops() // 2 <= 1e9
    assert parameter_count == sum(weight.numel() for weight in fold_batch_norm(model).parameters())
