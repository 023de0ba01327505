"""Compares a pipeline's output on a test pattern with the reference that is stored on the card.

The stored reference has one frame size. It validates the portable backend in FP32 on this machine,
whose output at any other size then validates the pipeline.
"""

import numpy as np

from stdnet_ros.core.boxes import get_sizes, make_scaling
from stdnet_ros.errors import StdnetError
from stdnet_ros.inference.backends import load_portable_backend
from stdnet_ros.inference.backends.base import BackendOptions, Pipeline, PipelineState, Size
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.families import get_family
from stdnet_ros.inference.frame_buffer import ImagePyramid

REFERENCE_SIZE = 640, 360
_HIGH_SCORE, _MIN_MATCH_SCORE = 0.8, 0.4  # a box over the first needs a match over the second
_MIN_COMPARED_SCORE = 0.02  # weaker candidates vary with the precision
_MAX_RELATIVE_ERROR = 0.25  # of a stage's output, by its norm
_CAMERA_SHIFT = 3  # pixels per frame


def create_test_frames(width: int, height: int, frame_count: int = 2) -> list[ImagePyramid]:
    """Aligned frames of far and near aircraft on a sky, newest first, drawn in integers only."""
    frames = [ImagePyramid(width, height) for _ in range(frame_count)]
    aircraft = (1, 1, 6), (7, 1, 10), (1, 6, 20), (7, 7, 32), (4, 4, width // 5)
    for age, frame in enumerate(frames):
        luma = frame.levels[0]
        luma[:] = 150 + 40 * np.arange(height)[:, None] // height
        for column, row, span in aircraft:
            x = width * column // 8 - age * (_CAMERA_SHIFT + 2)
            y, thickness = height * row // 8, max(span // 8, 1)
            parts = (span // 2, 0, 1), (thickness, 1, 2), (thickness // 3 + 1, 3, 0)
            for half_width, above, below in parts:
                rows = slice(max(y - above * thickness, 0), y + below * thickness)
                luma[rows, max(x - half_width, 0) : max(x + half_width, 0)] = 60
        frame.update_levels()
        frame.to_current = make_scaling(1, age * _CAMERA_SHIFT)
    return frames


def compute_reference(bundle: Bundle) -> np.ndarray:
    """(N, 5): the boxes and scores of the portable backend on the test pattern, in FP32."""
    pipeline = _create_reference_pipeline(bundle, REFERENCE_SIZE, bundle.config.geometry.regions)
    return _detect_test_pattern(pipeline, bundle, REFERENCE_SIZE)


def run_self_test(pipeline: Pipeline, bundle: Bundle, options: BackendOptions, size: Size) -> None:
    """Raises StdnetError unless `pipeline` agrees with the reference on the test pattern."""
    if "reference" not in bundle.card:
        raise StdnetError(f"the self-test failed: the card of {bundle.name} has no reference")
    stored = np.array(bundle.card["reference"], float).reshape(-1, 5)
    _compare_detections(compute_reference(bundle), stored, "the FP32 reference backend")
    reference = _create_reference_pipeline(bundle, size, options.regions)
    actual, expected = (_detect_test_pattern(run, bundle, size) for run in (pipeline, reference))
    _compare_detections(actual, expected, "the network")
    (frame,) = create_test_frames(*size, frame_count=1)
    outputs = pipeline.probe_stages(frame)
    for stage, expected in reference.probe_stages(frame).items():
        error = np.linalg.norm(outputs[stage] - expected) / np.linalg.norm(expected)
        if not error <= _MAX_RELATIVE_ERROR:
            raise StdnetError(f"the self-test failed: {stage} is off by {error:.0%}")


def _create_reference_pipeline(bundle: Bundle, size: Size, region_count: int) -> Pipeline:
    options = BackendOptions(region_count, threads=1, precision="fp32")
    return load_portable_backend(bundle, options).create_pipeline(*size)


def _detect_test_pattern(pipeline: Pipeline, bundle: Bundle, size: Size) -> np.ndarray:
    frames = create_test_frames(*size, len(bundle.config.input.frame_offsets_s))
    candidates = get_family(bundle).select_reference(pipeline(frames, PipelineState()))
    min_score = min(candidates.scores.max(initial=0), _MIN_MATCH_SCORE)
    return np.column_stack([candidates.boxes, candidates.scores])[candidates.scores >= min_score]


def _compare_detections(actual: np.ndarray, expected: np.ndarray, subject: str) -> None:
    for first, second, fault in [(expected, actual, "missed"), (actual, expected, "invented")]:
        for box in first[first[:, 4] >= _HIGH_SCORE, :4]:
            if not (np.abs(second[:, :4] - box).max(1) <= 1 + 0.2 * get_sizes(box).max()).any():
                rounded = box.round().astype(int).tolist()
                raise StdnetError(f"the self-test failed: {subject} {fault} the box {rounded}")
    # A model of other objects may give no high score on the pattern, so compare the best scores.
    score, target = actual[:, 4].max(initial=0), expected[:, 4].max(initial=0)
    if _MIN_COMPARED_SCORE < target < _HIGH_SCORE and not target / 3 < score < 3 * target:
        raise StdnetError(f"the self-test failed: {subject} scored {score:.3f}, not {target:.3f}")
