"""Measures the activation ranges that INT8 quantisation must cover."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx

from stdnet_ros.errors import StdnetError
from stdnet_ros.inference.backends.base import BackendOptions, PipelineState, Shape, Stage
from stdnet_ros.inference.backends.onnxruntime import OnnxRuntimeBackend
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.frame_buffer import FrameBuffer, ImagePyramid
from stdnet_ros.inference.precision import find_quantizable_nodes
from stdnet_ros.inference.self_test import create_test_frames

Sample = Sequence[ImagePyramid]
"""The input frames of one pipeline call, the current frame first."""
Ranges = dict[str, np.ndarray]
"""By tensor name, the maximum absolute value of each channel."""


class _RangeRecorder(OnnxRuntimeBackend):
    """Runs the model in FP32, and records the ranges of its activations by stage file."""

    def __init__(self, bundle: Bundle) -> None:
        self.ranges = {file: Ranges() for file in bundle.stages}
        super().__init__(bundle, BackendOptions(bundle.config.geometry.regions, 0, "fp32"))

    def compile_stages(self, file: str, graph: bytes, shapes: Sequence[Shape]) -> list[Stage]:
        model, ranges = onnx.load_from_string(graph), self.ranges[file]
        names = {node.input[0] for node in find_quantizable_nodes(model)}
        names |= {node.output[0] for node in model.graph.node if node.op_type == "Relu"}
        output_count = len(model.graph.output)
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, sorted(names)))

        def wrap_stage(stage: Stage) -> Stage:
            def run_and_record() -> None:
                stage.run()
                for name, values in zip(sorted(names), stage.outputs[output_count:], strict=True):
                    # The maximum, not a percentile: the rare large activations are the objects.
                    maxima = np.abs(values).max((0, *range(2, values.ndim)))
                    ranges[name] = np.maximum(ranges.get(name, 0), maxima)

            return Stage(stage.inputs, stage.outputs[:output_count], run_and_record)

        stages = super().compile_stages(file, model.SerializeToString(), shapes)
        return [wrap_stage(stage) for stage in stages]


def measure_ranges(bundle: Bundle, samples: Iterable[Sample]) -> dict[str, Ranges]:
    """Runs the whole pipeline on `samples`. Returns the ranges by stage file."""
    recorder, size = _RangeRecorder(bundle), None
    for frames in samples:
        if size != frames[0].levels[0].shape[::-1]:
            size = frames[0].levels[0].shape[::-1]
            pipeline = recorder.create_pipeline(*size)
            # The test pattern has objects, which samples of an empty sky would leave uncovered.
            pipeline(create_test_frames(*size, len(frames)), PipelineState())
        pipeline(frames, PipelineState())
    if size is None:
        raise StdnetError("calibration needs at least one frame")
    return recorder.ranges


def align_frames(bundle: Bundle, images: Iterable[tuple[np.ndarray, float]]) -> Iterator[Sample]:
    """Yields a sample for each (image, stamp) of a video, aligned as the detector aligns them."""
    buffer = None
    for image, stamp in images:
        size = image.shape[1], image.shape[0]
        if buffer is None or buffer.size != size:
            buffer = FrameBuffer(*size, bundle.config.input.frame_offsets_s)
        yield buffer.add_frame(image, stamp, np.empty((0, 4))).frames


def split_crops(bundle: Bundle, crops: Iterable[np.ndarray]) -> Iterator[Sample]:
    """Yields a sample for each (H, W, C) uint8 network input, whose frames are already aligned."""
    for crop in crops:
        images = np.dsplit(crop, len(bundle.config.input.frame_offsets_s))
        yield [next(align_frames(bundle, [(image.copy(), 0.0)]))[0] for image in images]
