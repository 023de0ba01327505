"""Bundles that earlier releases wrote must open and give the detections that they gave then."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from stdnet_ros import Detector

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
BUNDLE_DIRECTORIES = {1: "format-1", 2: "stdnet-lite"}
# x1, y1, x2, y2 and score in FP32, from release 0.3.0, for the first frame of the sky clip.
EXPECTED_DETECTIONS = {
    1: [[189.863, 49.899, 198.442, 54.460, 0.998], [14.310, 14.437, 20.845, 18.592, 0.962]],
    2: [[190.145, 50.055, 198.896, 54.324, 0.999], [14.264, 14.312, 21.450, 18.817, 0.990]],
}


@pytest.mark.parametrize(
    ("precision", "box_tolerance_px", "score_tolerance"),
    [("fp32", 0.002, 0.001), ("auto", 0.5, 0.05)],  # "auto" can select INT8 or bf16
)
@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "torch"])
@pytest.mark.parametrize("format_version", BUNDLE_DIRECTORIES)
def test_stored_bundle_gives_stored_detections(
    format_version, backend, precision, box_tolerance_px, score_tolerance
):
    if backend != "onnxruntime":
        pytest.importorskip(backend)
    directory = DATA_DIRECTORY / "models" / BUNDLE_DIRECTORIES[format_version]
    assert json.loads((directory / "card.json").read_bytes())["format_version"] == format_version
    image = cv2.imread(str(DATA_DIRECTORY / "replay/sky.png"), cv2.IMREAD_GRAYSCALE)[:176]

    detector = Detector(directory, backend=backend, precision=precision, min_score=0.5)
    detections = detector.detect(image, 0.0)

    expected = np.array(EXPECTED_DETECTIONS[format_version])
    assert detections.boxes == pytest.approx(expected[:, :4], abs=box_tolerance_px)
    assert detections.scores == pytest.approx(expected[:, 4], abs=score_tolerance)
    assert list(detections.class_ids) == ["flying"] * 2
