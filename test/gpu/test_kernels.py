"""The CUDA kernels against the CPU pipeline's NumPy and OpenCV, around stages that do nothing."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from onnx import helper

from stdnet_ros.errors import GpuError
from stdnet_ros.inference.backends.base import PipelineState, Stage
from stdnet_ros.inference.frame_buffer import ImagePyramid
from stdnet_ros.inference.model_config import LATE, LITE_CONFIG, InputConfig
from stdnet_ros.inference.pipelines.lite import LitePipeline
from stdnet_ros.inference.pipelines.pyramid import compute_pyramid_levels

lite = pytest.importorskip("stdnet_ros.inference.cuda.lite", reason="no cuda-bindings")
executor = pytest.importorskip("stdnet_ros.inference.cuda.executor")
SEEDS, SIDES = st.integers(0, 2**31), st.integers(1, 260)


def read_buffer(device, buffer):
    array = np.empty(buffer.shape, buffer.dtype)
    device.copy_to_host(array, buffer)
    device.synchronize()
    return array


def create_config(**geometry):
    """The default configuration with 3 feature channels, and with the `geometry` fields given."""
    return replace(
        LITE_CONFIG,
        geometry=replace(LITE_CONFIG.geometry, channels=3, **geometry),
        layers=replace(LITE_CONFIG.layers, early=((1, 3, 1),)),
    )


def declare_graph(arrays):
    """An ONNX graph with no nodes, which only declares the shape and type of `arrays`."""
    tensors = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in arrays.items()
    ]
    return helper.make_model(helper.make_graph([], "stub", tensors, []))


class PipelinePair:
    """A CPU and a CUDA pipeline. `arrays` and `buffers` hold their tensors by graph and name."""

    def __init__(self, device, config, size, dtype=np.float32, class_count=0):
        geometry, self.device, self.arrays, self.buffers = config.geometry, device, {}, {}
        for level in compute_pyramid_levels(*size, geometry):
            _, height, width, _ = shape = level.get_input_shape(config.input.channel_count)
            self.arrays[level.graph_name] = {
                "frames": np.zeros(shape, np.uint8),
                "features": np.zeros((1, height // 4, width // 4, geometry.channels), dtype),
                "logits": np.zeros((1, height // 4, width // 4), np.float32),
            }
        self.early_names = list(self.arrays)
        self.arrays[LATE] = {
            "regions": np.zeros(geometry.get_late_input_shape(geometry.regions), dtype),
            "answers": np.zeros((geometry.regions, 5 + class_count), np.float32),
        }
        *early_stages, late_stage = (
            Stage([input_array], outputs, lambda: None)
            for input_array, *outputs in map(dict.values, self.arrays.values())
        )
        self.cpu = LitePipeline(config, size, lambda _: early_stages, late_stage, geometry.regions)
        graphs = {name: declare_graph(arrays) for name, arrays in self.arrays.items()}
        stages = executor.CudaStages(device, graphs, self.bind_stage)
        self.cuda = lite.CudaLitePipeline(stages, config, size)

    def bind_stage(self, name, buffers):
        self.buffers[name] = buffers
        return lambda: None

    def set_tensor(self, graph_name, tensor_name, values):
        array = self.arrays[graph_name][tensor_name]
        array[:] = values
        self.device.copy_to_device(self.buffers[graph_name][tensor_name], array)
        self.device.synchronize()


def create_frame(rng, width, height):
    frame = ImagePyramid(width, height)
    frame.levels[0][:] = cv2.blur(rng.integers(256, size=(height, width), dtype=np.uint8), (5, 5))
    frame.update_levels()
    return frame


@given(SEEDS, SIDES, SIDES, st.sampled_from([None, 0, 0.3, 5, 400]), st.integers(1, 4))
@example(0, 1283, 721, 5, 2)
def test_preprocessing_matches_the_cpu(device, seed, width, height, motion, frame_count):
    rng = np.random.default_rng(seed)
    frames = [create_frame(rng, width, height)] * frame_count
    if motion is not None:
        frames[1:] = (create_frame(rng, width, height) for _ in frames[1:])
        for reference in frames[1:]:
            reference.to_current[:2] += rng.normal(0, min(motion, 5), (2, 3)) * 0.004
            reference.to_current[:2, 2] += rng.normal(0, motion, 2)
            reference.to_current[2, :2] += rng.normal(0, 1e-5 * bool(motion), 2)
    offsets = tuple(0.1 * index for index in range(frame_count))
    config = replace(
        create_config(first_coarse=1 + seed % 2), input=InputConfig(frame_offsets_s=offsets)
    )
    pair = PipelinePair(device, config, (width, height))
    pair.cpu(frames, PipelineState())
    pair.cuda(frames, PipelineState())
    for name in pair.early_names:
        actual = read_buffer(device, pair.buffers[name]["frames"]).astype(int)
        errors = np.abs(actual - pair.arrays[name]["frames"]).max((0, 1, 2))
        assert errors[0] == 0
        assert errors.max() <= (2 if motion else 0)  # OpenCV 4 warps in 32nds of a pixel


def test_a_frame_is_uploaded_again_only_after_its_eviction(device):
    rng, buffer = np.random.default_rng(0), device.allocate_buffer((1, 64, 64, 3), np.uint8)
    level, *_ = compute_pyramid_levels(64, 64, LITE_CONFIG.geometry)
    preprocessor = lite.Preprocessor(device, {level: buffer})
    history = [create_frame(rng, 64, 64) for _ in range(40)]
    assert preprocessor.upload_frame(history[0]) == preprocessor.upload_frame(history[0])
    for indices in rng.integers(len(history), size=(200, 3)):
        frames = [history[index] for index in indices]
        preprocessor.set_frames(frames)
        preprocessor.enqueue_inputs()
        expected = np.dstack([frame.levels[0] for frame in frames])
        assert np.array_equal(read_buffer(device, buffer)[0], expected)


LOGIT_GENERATORS = {
    "normal": lambda rng, shape: rng.normal(-2, 5, shape),
    "tied": lambda rng, shape: rng.integers(-7, 2, shape),
    "sparse": lambda rng, shape: np.where(rng.random(shape) < 0.004, 20 * rng.random(shape), -9),
    "empty": lambda rng, shape: -9,
    "constant": lambda rng, shape: 1,
}


@given(
    SEEDS,
    SIDES,
    SIDES,
    st.sampled_from(list(LOGIT_GENERATORS)),
    st.integers(1, 70),
    st.integers(1, 17),
    st.sampled_from([np.float16, np.float32]),
)
@example(0, 3841, 2161, "normal", 1024, 3, np.float16)
def test_selection_gathering_and_decoding_match_the_cpu(
    device, seed, width, height, distribution, region_count, region_size, dtype
):
    rng, config = (
        np.random.default_rng(seed),
        create_config(region=region_size, regions=region_count),
    )
    if seed % 2:
        thresholds = replace(config.postprocessing, min_peak_logit=-1.0, overflow_logit=0.9)
        config = replace(config, postprocessing=thresholds)
    pair = PipelinePair(device, config, (width, height), dtype, rng.choice([0, 2, 7]))
    for name in pair.early_names:
        shape = pair.arrays[name]["features"].shape
        pair.set_tensor(name, "features", rng.random(shape))
        pair.set_tensor(name, "logits", LOGIT_GENERATORS[distribution](rng, shape[:-1]))
    pair.set_tensor(LATE, "answers", rng.normal(0, 2, pair.arrays[LATE]["answers"].shape))
    pair.set_tensor(LATE, "regions", 1)  # the kernel must zero the unused regions
    pair.arrays[LATE]["regions"][:] = 0
    frames = [ImagePyramid(width, height)] * 2
    expected = pair.cpu(frames, PipelineState())
    for _ in range(2):  # no state carries over between frames
        actual = pair.cuda(frames, PipelineState())
        regions = read_buffer(device, pair.buffers[LATE]["regions"])
        assert np.array_equal(regions, pair.arrays[LATE]["regions"])
        assert np.array_equal(actual.boxes, expected.boxes)
        assert np.array_equal(actual.scores, expected.scores)
        assert np.array_equal(actual.classes, expected.classes)
        assert actual.regions_left_out == expected.regions_left_out


def test_a_non_finite_output_is_an_error(device):
    pair = PipelinePair(device, create_config(), (64, 64))
    pair.set_tensor(LATE, "answers", np.inf)
    with pytest.raises(GpuError, match="not finite"):
        pair.cuda([ImagePyramid(64, 64)] * 2, PipelineState())


def test_a_failed_capture_leaves_the_stream_usable(device):
    buffer = device.create_buffer(np.ones(4, np.uint8))
    assert device.capture_graph(device.synchronize) is None
    launch_graph = device.capture_graph(lambda: device.clear_buffer(buffer))
    device.copy_to_device(buffer, ones := np.ones(4, np.uint8))
    assert np.array_equal(read_buffer(device, buffer), ones)
    launch_graph()
    assert not read_buffer(device, buffer).any()
