"""Calibration, and stdnet-lite's INT8 stages for the CPU."""

import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stdnet_ros import Detector, StdnetError
from stdnet_ros.inference.backends import load_backend
from stdnet_ros.inference.backends.base import BackendOptions, Stage
from stdnet_ros.inference.bundle import WEIGHTS, Bundle, write_bundle
from stdnet_ros.inference.calibration import align_frames, split_crops
from stdnet_ros.inference.model_config import (
    EARLY,
    INT8_STAGES,
    LATE,
    LITE_CONFIG,
    InputConfig,
    LiteLayers,
    RegionConfig,
)
from stdnet_ros.inference.pipelines.packing import INPUT_ZERO_POINT, compile_packed_stages
from stdnet_ros.inference.pipelines.pyramid import compute_pyramid_levels
from stdnet_ros.inference.precision import build_gpu_graphs
from stdnet_ros.inference.quantization import quantize_bundle, round_kernel

GRAY_CROP = np.full((64, 64, 2), 150, np.uint8)


def quantize_on_crops(bundle, directory, crops=(GRAY_CROP,)):
    return quantize_bundle(bundle, split_crops(bundle, crops), directory)


def run_without_module(module_name, code, *arguments):
    """Runs Python `code` in a process in which importing `module_name` fails."""
    code = f"import sys; sys.modules[{module_name!r}] = None\n{code}"
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True)


@given(st.integers(0, 2**31), st.sampled_from([1, 3, 6]))
def test_rounding_preserves_window_sums_within_seven_bits(seed, side):
    kernel = np.random.default_rng(seed).normal(0, 40, (3, 2, side, side)).clip(-63, 63)
    rounded = round_kernel(kernel).astype(int)
    assert np.abs(rounded).max() <= 63
    assert np.abs(rounded - kernel).max() < 1
    assert np.abs((rounded - kernel).sum((2, 3))).max() <= 0.5


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from([1, 2]))
def test_each_packed_level_has_its_own_pixels_and_cells(width, height, first_coarse):
    canvases = []

    def compile_sampling_stages(canvas_shapes):
        """Each stage outputs the top-left pixel of every cell."""
        for shape in canvas_shapes:
            canvas = np.zeros(shape, np.uint8)
            corners = canvas.reshape(1, shape[1], -1, 2)[:, 1:-1:4, 1:-1:4]
            canvases.append(Stage([canvas], [corners], list))
        return canvases

    levels = compute_pyramid_levels(width, height, RegionConfig(first_coarse=first_coarse))
    shapes = [level.get_input_shape(2) for level in levels]
    stages = compile_packed_stages(compile_sampling_stages, shapes, 4)
    for index, stage in enumerate(stages):
        stage.input[:] = index
    assert [stage.input.shape for stage in stages] == shapes
    written_count = sum((canvas.input != INPUT_ZERO_POINT).sum() for canvas in canvases)
    assert written_count == sum(map(np.prod, shapes))
    for index, (stage, shape) in enumerate(zip(stages, shapes, strict=True)):
        expected = np.full((1, shape[1] // 4, shape[2] // 4, 2), index)
        assert np.array_equal(stage.outputs[0], expected)


def test_a_bundle_without_int8_stages_runs_in_floats(detector, simulated_frames, float_bundle):
    unquantized = Detector(float_bundle, backend="onnxruntime")
    reference = Detector(backend="onnxruntime", precision="fp32")
    assert "int8" in str(detector)
    assert "fp32" in str(unquantized)
    image = simulated_frames[0].image
    actual, expected = unquantized.detect(image, 0.0), reference.detect(image, 0.0)
    assert actual.boxes.tolist() == expected.boxes.tolist() != []
    with pytest.raises(StdnetError, match="stdnet calibrate"):
        Detector(float_bundle, precision="int8")


def test_a_damaged_int8_stage_is_refused(detector, tmp_path):
    path = shutil.copytree(detector.bundle.directory, tmp_path / "model") / INT8_STAGES[0]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(StdnetError, match=r"early\.int8\.onnx is damaged"):
        Detector(path.parent)


def test_calibrate_adds_int8_for_cpus_and_gpus_without_torch(
    float_bundle, video, simulated_frames, tmp_path
):
    code = "from stdnet_ros.cli import main; sys.exit(main(sys.argv[1:]))"
    run_without_module(
        "torch", code, "calibrate", video, "--model", float_bundle, "--out", tmp_path
    )
    for graph in build_gpu_graphs(Bundle.open(tmp_path), 64, 64, 4, "int8").values():
        assert "QuantizeLinear" in {node.op_type for node in graph.graph.node}
    for settings in {}, {"precision": "int8"}, {"precision": "int8", "backend": "onnxruntime"}:
        quantized, reference = Detector(tmp_path, **settings), Detector(precision="fp32")
        assert "(int8" in str(quantized)
        compared_count = 0
        for frame in simulated_frames[:8]:
            results = [model.detect(frame.image, frame.stamp) for model in (quantized, reference)]
            for source, target in results, results[::-1]:
                for index in np.flatnonzero(source.scores > 0.5):
                    errors = np.abs(target.boxes - source.boxes[index]).max(1)
                    assert errors.min() <= 1
                    assert abs(target.scores[errors.argmin()] - source.scores[index]) <= 0.1
                    compared_count += 1
        assert compared_count >= 16


def test_calibration_keeps_existing_int8_stages(detector, tmp_path):
    quantized = quantize_on_crops(detector.bundle, tmp_path)
    for name in INT8_STAGES:
        assert quantized.read_file(name) == detector.bundle.read_file(name)


def test_calibration_needs_a_frame(detector, tmp_path):
    with pytest.raises(StdnetError, match="at least one frame"):
        quantize_bundle(detector.bundle, align_frames(detector.bundle, []), tmp_path)


def test_gpu_graphs_are_built_without_onnxruntime(detector, tmp_path):
    """ONNX Runtime cannot be imported on a JetPack 6 Orin with cores offline."""
    quantize_on_crops(detector.bundle, tmp_path)
    code = (
        "from stdnet_ros.inference.precision import Bundle, build_gpu_graphs\n"
        "build_gpu_graphs(Bundle.open(sys.argv[1]), 64, 64, 4, 'int8')"
    )
    run_without_module("onnxruntime", code, tmp_path)


def find_nodes(graph, operator):
    return [node for node in graph.node if node.op_type == operator]


def add_residual_connection(graph):
    _, skipped, last, *_ = find_nodes(graph, "Relu")
    output, last.output[0] = last.output[0], "branch"
    addition = onnx.helper.make_node("Add", ["branch", skipped.output[0]], [output])
    graph.node.insert(list(graph.node).index(last) + 1, addition)


def bypass_layer(graph):
    find_nodes(graph, "Conv")[3].input[0] = find_nodes(graph, "Relu")[1].output[0]


def replace_activation(graph):
    find_nodes(graph, "Relu")[1].op_type = "Sigmoid"


def set_attribute(operator, name, value, graph):
    attributes = find_nodes(graph, operator)[0].attribute
    attribute = next(attribute for attribute in attributes if attribute.name == name)
    attribute.CopyFrom(onnx.helper.make_attribute(name, value))


@pytest.mark.parametrize(
    ("file", "edit_graph", "message"),
    [
        (EARLY, add_residual_connection, "found .* Add"),
        (EARLY, bypass_layer, "has an input other than"),
        (LATE, replace_activation, "found .* Sigmoid"),
        (LATE, partial(set_attribute, "Gemm", "alpha", 2.0), "alpha of .* must be 1"),
        (EARLY, partial(set_attribute, "Conv", "pads", [0, 0, 2, 2]), "needs a stem"),
    ],
)
def test_an_unsupported_topology_is_refused(float_bundle, file, edit_graph, message, tmp_path):
    bundle = Bundle.open(float_bundle)
    files = {name: bundle.read_file(name) for name in (*bundle.stages, WEIGHTS)}
    model = onnx.load_from_string(files[file])
    edit_graph(model.graph)
    write_bundle(tmp_path / "edited", files | {file: model.SerializeToString()}, bundle.card)
    with pytest.raises(StdnetError, match=message):
        quantize_on_crops(Bundle.open(tmp_path / "edited"), tmp_path / "output")
    assert not (tmp_path / "output").exists()


def test_int8_stages_follow_the_model_configuration(tmp_path):
    """A variant with three frames, three classes and other layers matches its float stages."""
    torch = pytest.importorskip("torch")
    from stdnet_ros.models import build_model
    from stdnet_ros.training.export import save_bundle

    config = replace(
        LITE_CONFIG,
        input=InputConfig(frame_offsets_s=(0.0, 0.1, 0.2)),
        geometry=RegionConfig(channels=24),
        layers=LiteLayers(stem=(6, 32, 4), early=((3, 24, 1),), late=((3, 16, 2), (3, 24, 2))),
    )
    torch.manual_seed(0)
    card = {"name": "variant", "classes": ["a", "b", "c"], "min_score": 0.1}
    bundle = save_bundle(config, build_model(config, 3).state_dict(), card, tmp_path)
    crop = np.random.default_rng(0).integers(256, size=(68, 68, 3), dtype=np.uint8)
    bundle = quantize_on_crops(bundle, tmp_path, [crop])
    backend = load_backend("onnxruntime", bundle, BackendOptions(1, 1, "auto"))
    compile_early, compile_late, compile_int8_early, compile_int8_late = (
        partial(backend.compile_stages, name, bundle.read_file(name))
        for name in (EARLY, LATE, *INT8_STAGES)
    )

    def run_stages(compile_early, compile_late):
        (early,), (late,) = compile_early([(1, *crop.shape)]), compile_late([(1, 17, 17, 24)])
        early.input[:] = crop
        early.run()
        late.input[:] = early.outputs[0]
        late.run()
        return early.outputs[1], late.outputs[0]

    compile_packed = partial(compile_packed_stages, compile_int8_early, stride=4)
    actual = run_stages(compile_packed, compile_int8_late)
    for int8_output, output in zip(actual, run_stages(compile_early, compile_late), strict=True):
        assert int8_output.shape == output.shape
        assert np.abs(int8_output - output).max() < 0.05 * np.ptp(output)
