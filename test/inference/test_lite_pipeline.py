"""stdnet-lite's pyramid, peak selection, decoding and box merging."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stdnet_ros.core.boxes import get_centres, get_sizes, make_boxes
from stdnet_ros.inference.backends.base import Candidates, PipelineState, Stage
from stdnet_ros.inference.model_config import LITE_CONFIG
from stdnet_ros.inference.pipelines.lite import LitePipeline, decode_candidates
from stdnet_ros.inference.pipelines.nms import merge_boxes
from stdnet_ros.inference.pipelines.pyramid import compute_pyramid_levels
from stdnet_ros.inference.pipelines.regions import PeakSelector
from stdnet_ros.inference.self_test import create_test_frames

SEEDS = st.integers(0, 2**31)
THRESHOLDS = LITE_CONFIG.postprocessing


def decode_one_region(head_output, logit):
    cells = np.array([[0, 3, 10]])
    return decode_candidates(
        LITE_CONFIG, np.array([head_output]), np.array([logit]), cells, np.ones(1), 0
    )


def merge_rows(boxes, scores, classes=None):
    classes = np.zeros(len(boxes), int) if classes is None else classes
    return merge_boxes(Candidates(np.array(boxes, float), np.array(scores), classes), THRESHOLDS)


@given(SEEDS, st.integers(1, 40))
def test_peak_selection_equals_an_exhaustive_search(seed, count):
    rng = np.random.default_rng(seed)
    maps = [rng.integers(-4, 4, rng.integers(1, 12, 2)).astype(np.float32) for _ in range(2)]
    select_peaks = PeakSelector([logits.shape for logits in maps], THRESHOLDS)
    state, previous_bias = PipelineState(), rng.integers(-4, 5)
    select_peaks([logits + previous_bias for logits in maps], count, state)
    peaks = sorted(
        (-logits[y, x], level, y, x)
        for level, logits in enumerate(maps)
        for y, x in np.ndindex(logits.shape)
        if logits[y, x] == logits[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].max()
        and logits[y, x] >= THRESHOLDS.min_peak_logit
    )
    cells, peak_logits, left_out_count = select_peaks(maps, count, state)
    assert cells.tolist() == [list(peak[1:]) for peak in peaks[:count]]
    assert peak_logits.tolist() == [-peak[0] for peak in peaks[:count]]
    assert left_out_count == sum(-peak[0] > THRESHOLDS.overflow_logit for peak in peaks[count:])


@pytest.mark.parametrize(
    ("peak_logits", "score_correction", "examined_count", "left_out_count"),
    [
        pytest.param([0.4] * 30 + [0.0] * 18, -5, 24, 6, id="second batch skipped"),
        pytest.param([0.4] * 60, -5, 24, 36, id="second batch skipped, and budget exceeded"),
        pytest.param([0.4] * 24 + [0.2] * 24, -5, 24, 0, id="only weak peaks skipped"),
        pytest.param([0.6] * 25 + [0.4] * 35, -5, 48, 12, id="second batch has a strong peak"),
        pytest.param([0.4] * 48, 5, 48, 0, id="first batch is a flock"),
    ],
)
def test_regions_that_the_late_stage_skips_are_counted(
    peak_logits, score_correction, examined_count, left_out_count
):
    def compile_early(shapes):
        stages = []
        for shape in shapes:
            cells = 1, shape[1] // 4, shape[2] // 4
            outputs = [np.zeros((*cells, 16), np.float32), np.full(cells, -9, np.float32)]
            stages.append(Stage([np.zeros(shape, np.uint8)], outputs, lambda: None))
        stages[0].outputs[1][0, 5, : 2 * len(peak_logits) : 2] = peak_logits
        return stages

    head_outputs = np.tile(np.float32([score_correction, 0, 0, 0, 0]), (24, 1))
    late_stage = Stage([np.zeros((24, 17, 17, 16), np.float32)], [head_outputs], lambda: None)
    pipeline = LitePipeline(LITE_CONFIG, (640, 360), compile_early, late_stage, 48)
    candidates = pipeline(create_test_frames(640, 360), PipelineState())
    assert (len(candidates.scores), candidates.regions_left_out) == (examined_count, left_out_count)


def test_boxes_are_decoded_relative_to_the_cell_centre():
    candidates = decode_one_region([1.0, 0.25, -0.5, np.log(2), 0], logit=-1.0)
    assert candidates.boxes[0] == pytest.approx([39, 10, 47, 14])
    assert candidates.scores[0] == pytest.approx(0.5)


@given(SEEDS)
def test_merging_gives_one_box_per_object_best_first(seed):
    rng = np.random.default_rng(seed)
    boxes = make_boxes(np.arange(6)[:, None] * [200.0, 90.0], rng.uniform(4, 60, (6, 2)))
    duplicates = make_boxes(get_centres(boxes) + rng.uniform(-1, 1, (6, 2)), get_sizes(boxes) * 1.2)
    scores = rng.random(12)
    merged = merge_rows(np.vstack([boxes, duplicates]), scores)
    assert merged.scores.tolist() == sorted(scores.reshape(2, 6).max(0), reverse=True)


@pytest.mark.parametrize(("scores", "count"), [((0.9, 0.6), 1), ((0.9, 0.95), 2), ((0.4, 0.2), 2)])
def test_a_large_box_absorbs_a_tiny_one_only_with_a_high_and_higher_score(scores, count):
    boxes = merge_rows([[0, 0, 200, 80], [20, 30, 28, 36]], scores).boxes
    assert len(boxes) == count
    assert [0, 0, 200, 80] in boxes.tolist()


def test_classes_scale_the_score_and_separate_objects():
    _, scores, classes, _ = decode_one_region([0, 0, 0, 1, 1, 0, np.log(3)], logit=0.0)
    assert (scores.tolist(), classes.tolist()) == ([pytest.approx(0.375)], [1])
    rider, bicycle, duplicate = [10, 0, 20, 24], [4, 10, 28, 26], [4, 10, 28, 27]
    merged = merge_rows([rider, bicycle, duplicate], [0.9, 0.8, 0.3], np.arange(3))
    assert merged.classes.tolist() == [0, 1]


@given(st.integers(1, 4096), st.integers(1, 4096))
def test_every_level_fits_its_input(width, height):
    levels = compute_pyramid_levels(width, height, LITE_CONFIG.geometry)
    for level in levels:
        _, input_height, input_width, _ = level.get_input_shape(2)
        assert (level.width, level.height) == (width // level.scale, height // level.scale)
        assert input_height >= max(level.height, 64) <= input_height // 4 * 4
        assert input_width >= max(level.width, 64) <= input_width // 4 * 4
    top_size = levels[-1].width, levels[-1].height
    assert max(top_size) <= 44 or min(top_size) < 4
