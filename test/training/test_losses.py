"""Target assignment and anchors."""

import numpy as np
import pytest
import torch

from stdnet_ros.core.boxes import compute_iou, get_centres, make_boxes
from stdnet_ros.inference.model_config import ARCHITECTURES, LITE
from stdnet_ros.inference.pipelines.rpn import compute_region_boxes
from stdnet_ros.training.anchors import cluster_sizes, fit_anchors
from stdnet_ros.training.data.types import LabelQuality, make_objects, stack_objects
from stdnet_ros.training.losses.assignment import CellAssignment
from stdnet_ros.training.losses.two_stage import BACKGROUND, Targets, match_regions, sample_matches


def assign_cells(*objects_by_crop):
    objects = torch.tensor(stack_objects(list(objects_by_crop)), dtype=torch.float32)
    return CellAssignment(objects, torch.Size([len(objects_by_crop), 32, 32]), stride=4)


def test_the_smallest_object_has_cells_and_the_largest_has_none():
    assignment = assign_cells(
        make_objects([31, 31, 33, 33], LabelQuality.SYNTHETIC),
        make_objects([0, 0, 100, 90], LabelQuality.SYNTHETIC),
        make_objects([9, 9, 13, 13], LabelQuality.IGNORED),
    )
    assert assignment.positive_mask.tolist() == [True, False, False]
    assert assignment.core_masks[0].nonzero().tolist() == [[7, 7], [7, 8], [8, 7], [8, 8]]
    assert [(matches >= 0).any() for matches in assignment.matches] == [True, False, True]


def test_label_quality_decides_what_a_box_trains():
    qualities = LabelQuality.TIGHT, LabelQuality.APPROXIMATE, LabelQuality.LOOSE
    assignment = assign_cells(*(make_objects([40, 40, 80, 80], quality) for quality in qualities))
    assert assignment.box_weights.tolist() == pytest.approx([1, 0.3, 0])
    corner_weights = assignment.compute_negative_weights()[:, 10, 10]
    assert corner_weights.tolist() == pytest.approx([1, 0, 0], abs=0.05)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_kmeans_adds_anchors_until_two_overlap_by_more_than_a_half(count):
    shapes = np.array([[8, 7], [21, 9], [6, 24], [30, 30]])[:count]  # pairwise IoU under 0.5
    sizes = np.repeat(shapes, 200, 0) + np.random.default_rng(0).normal(0, 0.3, (200 * count, 2))
    anchors = cluster_sizes(sizes)
    assert len(anchors) == count + 1
    assert compute_iou(make_boxes(0, shapes), make_boxes(0, anchors)).max(1).min() > 0.9
    assert cluster_sizes(np.tile([5, 4], (9, 1))).tolist() == [[5, 4]]


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if name != LITE])
def test_fitted_anchors_match_objects_too_small_for_the_papers_anchors(name):
    config, sizes = ARCHITECTURES[name], np.random.default_rng(0).uniform(3, 4.5, (99, 2))
    paper_ious, fitted_ious = (
        compute_iou(
            make_boxes(0, sizes), make_boxes(0, np.multiply(anchors, config.geometry.stride))
        )
        for anchors in (config.layout.anchors, fit_anchors(config, sizes))
    )
    assert np.median(paper_ious.max(1)) < 0.3
    assert fitted_ious.max(1).min() > 0.5


def test_the_rcn_matches_enlarged_boxes_in_balanced_batches():
    cells = np.argwhere(np.ones((40, 40)))
    regions = compute_region_boxes(cells, ARCHITECTURES["stdnet-c2"].geometry)
    targets = Targets(np.array([[78.0, 78, 82, 82]]), np.zeros(1), np.empty((0, 4)))
    matches = match_regions(regions, targets)
    # IoU is 0.85 at an offset of one cell, 0.72 diagonally, 1/3 at six cells and 0.26 at seven.
    expected_centres = [[80, 76], [76, 80], [80, 80], [84, 80], [80, 84]]
    assert get_centres(regions[matches == 0]).tolist() == expected_centres
    assert (matches.reshape(40, 40)[20, 25:28] == BACKGROUND).tolist() == [False, False, True]
    assert np.bincount(matches[sample_matches(matches, 64, 0.5)] + 1).tolist() == [59, 5]
    assert np.bincount(matches[sample_matches(matches, 8, 0.5)] + 1).tolist() == [4, 4]
