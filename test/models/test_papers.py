"""STDnet and TinyDet against their papers' figures, and their exported graphs against torch."""

import json
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_models import BOXES, CLASSES, TRAINING_IMAGE
from torch import nn

from stdnet_ros import Detector, StdnetError
from stdnet_ros.core.boxes import compute_iou
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.families import get_family
from stdnet_ros.inference.model_config import ARCHITECTURES, HEAD
from stdnet_ros.inference.onnx_utils import compute_frame_cost
from stdnet_ros.models import build_model, load_model
from stdnet_ros.models.cost import compute_paper_cost
from stdnet_ros.models.layers import AlignedConv2d, fold_batch_norm
from stdnet_ros.models.tinydet import BC, Backbone

PAPER_ARCHITECTURES = list(ARCHITECTURES)[1:]


def randomize_batch_norms(model):
    """New batch norms have no bias, and some have zero weight, which would hide errors."""
    torch.manual_seed(0)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in (norm.weight, norm.running_var):
                tensor.data.uniform_(0.4, 0.9)
            for tensor in (norm.bias, norm.running_mean):
                tensor.data.normal_(0, 0.3)
    return model.eval().requires_grad_(False)


def concatenate_regions(regions):
    """The paper's layout: one strip of regions, separated by a column of zeros (equation 2)."""
    return nn.functional.pad(regions, (0, 1)).permute(1, 2, 0, 3).flatten(2)[None, ..., :-1]


@contextmanager
def zero_strip_gaps(stage, region_size):
    """Zeroes the gaps before each 3x3. After it, as in the paper, the 1x1s' biases refill them."""

    def mask_gaps(_, inputs):
        return inputs[0] * (torch.arange(inputs[0].shape[3]) % (region_size + 1) < region_size)

    with ExitStack() as hooks:
        for layer in stage.modules():
            if isinstance(layer, nn.Conv2d) and layer.kernel_size != (1, 1):
                hooks.enter_context(layer.register_forward_pre_hook(mask_gaps))
        yield


@pytest.fixture(scope="module")
def stdnet_c2():
    return randomize_batch_norms(build_model(ARCHITECTURES["stdnet-c2"], 1))


@pytest.mark.parametrize(
    ("name", "strip_shape"), [("stdnet-c2", (1, 256, 12, 649)), ("stdnet-c3", (1, 512, 8, 449))]
)
def test_fifty_regions_make_the_papers_strip_at_stride_4(name, strip_shape):
    with torch.device("meta"):
        model = build_model(ARCHITECTURES[name], 1).eval()
        features, logits = model.early(torch.zeros(1, 720, 1280, 3))
        cells = torch.zeros(model.config.geometry.regions, 3, dtype=torch.long)
        strip = concatenate_regions(model.rcl(features, cells))
        assert features.shape[2:] == logits.shape[1:] == (180, 320)
        assert strip.shape == strip_shape
        assert model.late(strip)[0].shape == (1, 1024, *strip_shape[2:])


def test_the_strip_equals_the_batch_and_regions_are_independent(stdnet_c2):
    regions = torch.rand(3, 256, 12, 12)
    batch, rpn_outputs = stdnet_c2.late(regions)
    with zero_strip_gaps(stdnet_c2.late, 12):
        strip, _ = stdnet_c2.late(concatenate_regions(regions))
    unmasked_strip, _ = stdnet_c2.late(concatenate_regions(regions))
    for index, expected in enumerate(batch):
        columns = np.s_[0, ..., 13 * index : 13 * index + 12]
        torch.testing.assert_close(strip[columns], expected, atol=1e-3, rtol=1e-4)
        assert not torch.allclose(unmasked_strip[columns], expected, atol=1e-3, rtol=1e-4)
    regions[1] += 1
    changed = stdnet_c2.late(regions)[1] != rpn_outputs
    assert changed.flatten(1).any(1).tolist() == [False, True, False]


def test_folding_preserves_stdnet(stdnet_c2):
    folded = fold_batch_norm(stdnet_c2)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())
    inputs = {
        "early": torch.tensor(TRAINING_IMAGE[None]),
        "late": torch.rand(1, 256, 12, 12),
        "head": torch.rand(2, 16, 1024),
    }
    for stage, tensor in inputs.items():
        actual, expected = (model.get_submodule(stage)(tensor) for model in (folded, stdnet_c2))
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


def test_fusing_the_alignment_preserves_tinydet_at_the_borders():
    backbone, pixels = randomize_batch_norms(Backbone(BC)), torch.randn(1, 3, 128, 64)
    folded = fold_batch_norm(backbone)
    assert sum(isinstance(layer, AlignedConv2d) for layer in backbone.modules()) == 6
    assert not any(isinstance(layer, AlignedConv2d | nn.BatchNorm2d) for layer in folded.modules())
    torch.testing.assert_close(folded(pixels), backbone(pixels), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "side", "macs", "parameter_count"),
    [
        ("tinydet-s", 320, 492e6, 2.57e6),
        ("tinydet-m", 320, 991e6, 5.12e6),
        ("tinydet-l", 512, 2400e6, 5.12e6),
    ],
)
def test_tinydet_cost_matches_the_paper(name, side, macs, parameter_count):
    cost = compute_paper_cost(ARCHITECTURES[name], side, side)
    assert cost == pytest.approx((macs, parameter_count), rel=0.03)


def test_detect_needs_weights_and_info_does_not(run_cli_subprocess, video):
    result = run_cli_subprocess("info", "tinydet-m", "--size", "320x320", "--json")
    assert json.loads(result.stdout)["gmacs"] == pytest.approx(0.991, rel=0.03)
    result = run_cli_subprocess("detect", video, "--model", "stdnet-c3", "--out", "out")
    assert result.returncode == 1
    assert "stdnet train --model stdnet-c3" in result.stderr
    for name in PAPER_ARCHITECTURES:
        with pytest.raises(StdnetError, match="without weights"):
            Detector(name)


@pytest.mark.parametrize("is_aligned", [False, True])
def test_receptive_field_centre(is_aligned):
    """Without alignment, each strided layer adds half its input stride: 31.5 px at stride 64."""
    backbone = Backbone(BC)
    for name, layer in list(backbone.named_modules()):
        if hasattr(layer, "fc1"):  # squeeze-and-excitation reads the whole image uniformly
            backbone.set_submodule(name, nn.Identity())
        if isinstance(layer, AlignedConv2d) and not is_aligned:
            shape = layer.in_channels, layer.out_channels, layer.kernel_size, 2, layer.padding
            backbone.set_submodule(name, nn.Conv2d(*shape, groups=layer.groups, bias=False))
    for layer in backbone.double().eval().requires_grad_(False).modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.fill_(1 / layer.weight[0].numel())
    pixels = torch.full((1, 3, 64, 1344), 10.0, dtype=torch.double, requires_grad=True)
    for level, features in enumerate(backbone(pixels), 1):
        stride, cell = 2**level, features.shape[3] // 2
        (field,) = torch.autograd.grad(features[0, :, 0, cell].sum(), pixels, retain_graph=True)
        field = field.sum((0, 1, 2))
        centre = field @ (torch.arange(len(field)) + 0.5).double() / field.sum()
        offset = (cell + 0.5) * stride - centre.item()
        assert offset == pytest.approx(0 if is_aligned else (stride - 1) / 2, abs=0.01)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture_overfits_one_image(name, overfitted_bundle):
    detections = Detector(overfitted_bundle(name)).detect(TRAINING_IMAGE, 0.0)
    best = [detections.class_ids.index(class_id) for class_id in CLASSES]
    assert compute_iou(BOXES, detections.boxes[best]).diagonal().min() > 0.5
    assert detections.scores[best].min() > 0.5


@pytest.mark.parametrize("name", PAPER_ARCHITECTURES)
def test_cpu_backends_agree_with_forward(name, overfitted_bundle):
    """`forward` is the model as it was trained: not folded, and with torchvision's RoIAlign."""
    bundle, size = Bundle.open(overfitted_bundle(name)), (150, 91)
    image = np.tile(TRAINING_IMAGE, (2, 2, 1))[:91, :150]
    _, height, width, _ = bundle.config.get_input_shape(*size)
    padded = np.pad(image, [(0, height - 91), (0, width - 150), (0, 0)], "edge")
    with torch.no_grad():
        candidates = load_model(bundle)(torch.tensor(padded), size)
    expected = get_family(bundle).suppress_duplicates(candidates, size, 0)
    assert expected.scores[0] > 0.1
    for backend in ("torch", "onnxruntime", "openvino"):
        if backend == "openvino":
            pytest.importorskip("stdnet_ros.inference.backends.openvino")
        detector = Detector(bundle.directory, backend=backend, precision="fp32", min_score=0)
        actual = detector.detect(image, 0)
        assert actual.scores[:3] == pytest.approx(expected.scores[:3], abs=1e-3)
        assert actual.boxes[:3] == pytest.approx(expected.boxes[:3], abs=0.02)


def test_frames_of_any_type_and_size(overfitted_bundle):
    detector = Detector(overfitted_bundle("tinydet-s"))
    for image in [
        np.zeros((1, 1), np.uint8),
        np.ones((3, 200, 4), np.uint8),
        TRAINING_IMAGE.astype(np.uint16),
    ]:
        detections = detector.detect(image, 0.0)
        assert (detections.boxes >= 0).all()
        assert (detections.boxes[:, 2:] <= image.shape[1::-1]).all()
        assert len(detections.class_ids) == len(detections)


def test_resized_frames_give_boxes_in_source_pixels(overfitted_bundle, tmp_path):
    bundle = Bundle.open(overfitted_bundle("tinydet-s"))
    bundle.save(tmp_path, layout=bundle.card["layout"] | {"shorter_side": 64})
    actual = Detector(tmp_path).detect(TRAINING_IMAGE.repeat(3, 0).repeat(3, 1), 0.0)
    expected = Detector(bundle.directory).detect(TRAINING_IMAGE, 0.0)
    assert actual.boxes == pytest.approx(3 * expected.boxes)
    resized_cost = compute_frame_cost(Bundle.open(tmp_path), 1280, 640)
    assert resized_cost == compute_frame_cost(bundle, 128, 64)


@pytest.mark.parametrize("name", ["stdnet-c2", "tinydet-s"])
def test_self_test_detects_a_zeroed_head_in_a_model_of_other_objects(name, overfitted_bundle):
    detector = Detector(overfitted_bundle(name))
    detector.self_test(128, 64)
    stages = detector.loaded_model.get_pipeline(128, 64).executor.stages
    head = stages[HEAD]
    stages[HEAD] = replace(head, run=lambda: head.outputs[0].fill(0))
    with pytest.raises(StdnetError, match="self-test failed"):
        detector.self_test(128, 64)
