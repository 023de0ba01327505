"""The detector's API, on the fixed network. test/acceptance has the shipped model's accuracy."""

import json
import shutil

import cv2
import numpy as np
import pytest
from sky_scenes import render_corner_scene, render_sky_scene

from stdnet_ros import Detector, StdnetError
from stdnet_ros.core.boxes import contains_points, get_centres


def test_default_model_name_resolves_to_the_fixed_network(fixed_bundle):
    assert Detector().bundle.directory == fixed_bundle


@pytest.mark.parametrize("size", [(321, 257), (1283, 721), (50, 38)])
def test_boxes_in_the_corners_of_odd_sizes_are_in_source_pixels(size):
    image, labels = render_corner_scene(size)
    centres = get_centres(Detector(min_score=0.001).detect(image, 0.0).boxes[:2])
    assert np.array(sorted(centres.tolist())) == pytest.approx(get_centres(labels), abs=1.5)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (500, 2, 3), (480, 640, 4), (480, 640, 1)])
def test_blank_frame_of_any_size_gives_no_detections(detector, shape):
    for stamp in (0.0, 0.1):
        detections = detector.detect(np.full(shape, 140, np.uint8), stamp)
        assert detections.boxes.shape == (0, 4)
        assert (detections.info.width, detections.info.height) == (shape[1], shape[0])


def test_memory_layout_and_channel_count_do_not_change_the_boxes(detector):
    gray, _ = render_sky_scene([(300, 200, 10)])
    boxes = []
    for image in (gray, cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR), np.asfortranarray(gray)):
        detector.reset()
        boxes.append(detector.detect(image, 0.0).boxes.tolist())
    assert boxes[0] == boxes[1] == boxes[2] != []


def test_sequence_gives_the_same_boxes_after_reset(detector, simulated_frames):
    runs = []
    for _ in range(2):
        detector.reset()
        runs.append([detector.detect(frame.image, frame.stamp) for frame in simulated_frames])
    for first, second in zip(*runs, strict=True):
        assert len(first.boxes)
        assert np.array_equal(first.boxes, second.boxes)


def test_regions_beyond_the_budget_are_counted():
    targets = [(40 + 60 * x, 40 + 60 * y, 8) for x in range(8) for y in range(3)]
    image, labels = render_sky_scene(targets)
    assert Detector(regions=8).detect(image, 0.0).info.regions_left_out >= 16
    detections = Detector().detect(image, 0.0)
    assert detections.info.regions_left_out == 0
    assert contains_points(labels, get_centres(detections.boxes)).any(1).all()


@pytest.mark.parametrize(
    ("image", "stamp", "cause"),
    [
        (None, 0, "NumPy array"),
        (np.zeros((8, 8), np.float32), 0, "uint8"),
        (np.zeros((3, 8, 8), np.uint8), 0, "shape"),
        (np.zeros((0, 8), np.uint8), 0, "8x0"),
        (np.zeros((2, 9000), np.uint8), 0, "8192"),
        (np.zeros((8, 8), np.uint8), float("nan"), "stamp"),
    ],
)
def test_error_for_invalid_input_names_the_cause(detector, image, stamp, cause):
    with pytest.raises(StdnetError, match=cause):
        detector.detect(image, stamp)


@pytest.mark.parametrize(
    ("file_name", "corrupt", "cause"),
    [
        ("late.onnx", lambda data: data[:-100], "SHA-256"),
        ("card.json", lambda data: data[:20], "card.json"),
        ("card.json", lambda data: b"{}", "format_version"),
        (
            "card.json",
            lambda data: json.dumps(json.loads(data) | {"format_version": 9}).encode(),
            "version 9",
        ),
    ],
)
def test_error_for_corrupt_bundle_names_the_cause(
    fixed_bundle, tmp_path, file_name, corrupt, cause
):
    directory = shutil.copytree(fixed_bundle, tmp_path / "model")
    assert Detector(directory).bundle.name == "stdnet-lite"
    (directory / file_name).write_bytes(corrupt((directory / file_name).read_bytes()))
    with pytest.raises(StdnetError, match=cause):
        Detector(directory)
