"""The NumPy code between the two-stage models' graphs, against torchvision and worked examples."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from stdnet_ros.core.boxes import compute_iou, get_centres, get_sizes, make_boxes
from stdnet_ros.inference.model_config import ARCHITECTURES
from stdnet_ros.inference.pipelines import nms, rpn
from stdnet_ros.inference.pipelines.box_coder import HEAD_BOX_CODER, RPN_BOX_CODER
from stdnet_ros.inference.pipelines.roi_align import compute_taps
from stdnet_ros.inference.pipelines.two_stage import decode_head_outputs

SEEDS = st.integers(0, 2**31)
STDNET, TINYDET = ARCHITECTURES["stdnet-c2"], ARCHITECTURES["tinydet-m"]
ROIS = np.array([[0.0, 0, 10, 10], [0, 2, 10, 12], [0, 6, 10, 16], [40, 0, 50, 10]])


def sample_boxes(rng, count, max_centre=40):
    return make_boxes(rng.uniform(0, max_centre, (count, 2)), rng.uniform(0.5, 20, (count, 2)))


def decode_scores(*class_scores):
    """The candidates for `ROIS` with these scores per class, and zero box deltas."""
    scores = np.column_stack(class_scores)
    outputs = np.c_[np.log(1 - scores.sum(1)), np.log(scores), np.zeros((len(ROIS), 4))]
    return decode_head_outputs(outputs, ROIS, len(class_scores))


@given(SEEDS, st.integers(0, 200), st.integers(1, 50))
def test_nms_equals_torchvision(seed, length, count):
    rng = np.random.default_rng(seed)
    boxes, groups = sample_boxes(rng, length), rng.integers(2, size=length)
    scores = -torch.arange(length, dtype=torch.double)
    expected = ops.batched_nms(torch.tensor(boxes) + 20, scores, torch.tensor(groups), 0.1)
    assert nms.apply_nms(boxes, 0.1, count, groups).tolist() == expected[:count].tolist()


@given(SEEDS, st.sampled_from([RPN_BOX_CODER, HEAD_BOX_CODER]))
def test_box_coder_round_trips_arrays_and_tensors(seed, coder):
    boxes, anchors = sample_boxes(np.random.default_rng(seed), 20).reshape(2, 10, 4)
    deltas = coder.encode_boxes(boxes, anchors)
    assert coder.decode_boxes(deltas, anchors) == pytest.approx(boxes)
    anchor_tensors = torch.tensor(get_centres(anchors)), torch.tensor(get_sizes(anchors))
    decoded = coder.decode(torch.tensor(deltas), *anchor_tensors, xp=torch)
    assert coder.encode(*decoded, *anchor_tensors, xp=torch).numpy() == pytest.approx(deltas)


@given(SEEDS, st.integers(1, 20), st.integers(1, 20), st.sampled_from([STDNET, TINYDET]))
def test_taps_equal_torchvision_roi_align(seed, rows, columns, config):
    rng, pooling = np.random.default_rng(seed), config.pooling
    maps = rng.random((2, rows, columns, 49 if pooling.position_sensitive else 1))
    boxes, map_indices = sample_boxes(rng, 5, max_centre=20), rng.integers(2, size=5)
    if pooling.position_sensitive:  # only plain RoIAlign reads outside its map
        boxes = np.sort(rng.random((5, 2, 2)) * (columns, rows), axis=1).reshape(5, 4)
    shapes = np.tile([rows, columns], (5, 1))
    indices, weights = compute_taps(pooling, boxes, shapes, map_indices * rows * columns)
    inputs = torch.tensor(maps).permute(0, 3, 1, 2), torch.tensor(np.c_[map_indices, boxes])
    if pooling.position_sensitive:
        expected = ops.ps_roi_align(*inputs, pooling.bins, 1, 2)
    else:
        expected = ops.roi_align(*inputs, pooling.bins, 1, 1, aligned=True)
    actual = (maps.take(indices) * weights).sum(2)
    assert actual == pytest.approx(expected.flatten(1).numpy(), abs=1e-5)


@given(SEEDS)
def test_selected_regions_are_sorted_above_the_threshold_and_separated(seed):
    logits = np.random.default_rng(seed).normal(size=(30, 50))
    cells = rpn.select_regions(logits, STDNET.geometry, 50, min_logit=1)
    selected, boxes = logits[tuple(cells.T)], rpn.compute_region_boxes(cells, STDNET.geometry)
    assert selected[0] == logits.max()
    assert (np.diff(selected) <= 0).all() & (selected > 1).all()
    assert np.triu(compute_iou(boxes, boxes), 1).max() <= 0.3


def test_soft_nms_decays_a_neighbour_by_its_overlap():
    result = nms.apply_soft_nms(decode_scores([0.9, 0.6, 0.5, 0.1]), TINYDET.postprocessing)
    assert result.boxes.tolist() == ROIS[[0, 2, 1, 3]].tolist()
    assert result.scores == pytest.approx([0.9, 0.5, 0.6 * (1 - 8 / 12), 0.1])


def test_soft_nms_does_not_decay_another_class():
    candidates = decode_scores([0.9, 1e-4, 1e-4, 1e-4], [0.05, 0.6, 1e-4, 1e-4])
    result = nms.apply_soft_nms(candidates, TINYDET.postprocessing)
    assert result.classes.tolist() == [0, 1, 1]
    assert result.scores == pytest.approx([0.9, 0.6, 0.05 * (1 - 8 / 12)])


def test_box_voting_takes_the_score_weighted_mean():
    result = nms.apply_box_voting(decode_scores([0.9, 0.6, 0.5, 0.1]), STDNET.postprocessing)
    assert result.boxes == pytest.approx(np.array([[0, 0.8, 10, 10.8], ROIS[2], ROIS[3]]))
    assert result.scores == pytest.approx([0.9, 0.5, 0.1])


def test_suppression_accepts_a_frame_without_candidates():
    candidates = decode_scores([1e-4] * 4)
    assert nms.apply_box_voting(candidates, STDNET.postprocessing).boxes.shape == (0, 4)
    assert nms.apply_soft_nms(candidates, TINYDET.postprocessing).boxes.shape == (0, 4)
