"""Compares detections and tracks with the stored outputs of release 0.3.0, on the fixed network."""

import json
import platform
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from replay_records import (
    CLIP_NAMES,
    RECORDED_OPENCV,
    TRACKER_MODES,
    decode_detections,
    encode_detections,
    load_clip,
    load_records,
    run_detector,
    run_tracker,
)

pytestmark = pytest.mark.parametrize("clip_name", CLIP_NAMES)


class Tolerance(NamedTuple):
    box_px: float
    score: float
    min_compared_score: float
    """A weaker detection need not have a match, because its peak can move to another cell."""
    homography_px: float = 1e-3


# FP32 runtimes and instruction sets differ by up to 1e-4 px and 1e-6 in score.
FP32_TOLERANCE = Tolerance(box_px=2e-3, score=1e-4, min_compared_score=0)
# Runtimes requantise differently: OpenVINO differs from ONNX Runtime by up to 0.36 px and 0.034.
INT8_TOLERANCE = Tolerance(box_px=0.5, score=0.05, min_compared_score=0.6)
# Optical flow, RANSAC and warping differ between OpenCV releases. With 4.5.4, boxes differ by up to
# 0.8 px, scores by 0.13 and the homography by 0.5 px at the corners of the frame.
OTHER_OPENCV_TOLERANCE = Tolerance(box_px=1.5, score=0.2, min_compared_score=0.6, homography_px=1)
IS_RECORDED_OPENCV = cv2.__version__.startswith(RECORDED_OPENCV) and platform.machine() == "x86_64"


def get_tolerance(mode):
    if mode != "single-frame" and not IS_RECORDED_OPENCV:
        return OTHER_OPENCV_TOLERANCE
    return INT8_TOLERANCE if mode == "int8" else FP32_TOLERANCE


def find_unmatched(detections, candidates, tolerance):
    """Returns the boxes of `detections` that none of `candidates` matches within `tolerance`."""
    box_errors = np.abs(detections.boxes[:, None] - candidates.boxes).max(axis=2)
    score_errors = np.abs(detections.scores[:, None] - candidates.scores)
    matched = ((box_errors <= tolerance.box_px) & (score_errors <= tolerance.score)).any(axis=1)
    return detections.boxes[~matched & (detections.scores >= tolerance.min_compared_score)].tolist()


def project_corners(info):
    corners = np.array([[[0, 0], [1, 0], [0, 1], [1, 1.0]]]) * (info.width, info.height)
    return cv2.perspectiveTransform(corners, info.homography)


def flatten_record(value, path=""):
    """Returns the leaves of nested dicts and lists, keyed by their paths."""
    if not isinstance(value, dict | list):
        return {path: value}
    leaves = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        leaves |= flatten_record(child, f"{path}/{key}")
    return leaves


def withhold_early_clear(expected_records, actual_records, stamps):
    """Applies the intended difference from the stored tracks: CLEAR waits for evidence."""
    for expected, actual, stamp in zip(expected_records, actual_records, stamps, strict=True):
        for stored_track, track in zip(expected["tracks"], actual["tracks"], strict=False):
            age = stamp - stamps[0]
            is_withheld = age < 1.0 or (age < 1.65 and track["threat"] == "UNKNOWN")
            if stored_track["threat"] == "CLEAR" and is_withheld:
                stored_track["threat"] = "UNKNOWN"
    return expected_records


def get_track_decisions(records):
    return [
        [(track["id"], track["state"], track["threat"]) for track in record["tracks"]]
        for record in records
    ]


@pytest.mark.parametrize(
    ("backend", "mode"),
    [
        *(("onnxruntime", mode) for mode in ("fp32", "int8", "single-frame")),
        *(("openvino", mode) for mode in ("fp32", "int8", "single-frame")),
        ("torch", "fp32"),
    ],
)
def test_detections_match_stored_detections(clip_name, backend, mode):
    if backend != "onnxruntime":
        pytest.importorskip(backend)
    tolerance = get_tolerance(mode)
    frame_detections = run_detector(load_clip(clip_name), backend, mode)
    for actual, record in zip(frame_detections, load_records(clip_name, mode), strict=True):
        expected, context = decode_detections(record), f"stamp {record['stamp']}"
        assert not find_unmatched(expected, actual, tolerance), context
        assert not find_unmatched(actual, expected, tolerance), context
        assert (np.diff(actual.scores) <= 0).all(), context
        assert list(actual.class_ids) == ["flying"] * len(actual.scores), context
        for key in "stamp", "health", "info":
            assert encode_detections(actual)[key] == record[key], context
        if expected.info.homography is None:
            assert actual.info.homography is None, context
        else:
            corners = pytest.approx(project_corners(expected.info), abs=tolerance.homography_px)
            assert project_corners(actual.info) == corners, context


@pytest.mark.parametrize("mode", TRACKER_MODES)
def test_tracks_from_stored_detections_match_stored_tracks(clip_name, mode):
    """The input is exact, so the tolerance covers only the records' 7 significant digits."""
    frame_detections = map(decode_detections, load_records(clip_name, "fp32"))
    clip = load_clip(clip_name)
    actual = json.loads(json.dumps(run_tracker(clip, frame_detections, mode)))
    expected = withhold_early_clear(load_records(clip_name, mode), actual, clip.stamps)
    assert flatten_record(actual) == {
        path: pytest.approx(value, rel=1e-5, abs=1e-7) if isinstance(value, float) else value
        for path, value in flatten_record(expected).items()
    }


def test_detector_and_tracker_together_give_stored_ids_states_and_threats(clip_name):
    clip = load_clip(clip_name)
    records = run_tracker(clip, run_detector(clip, "onnxruntime", "fp32"), "attitude")
    expected = withhold_early_clear(load_records(clip_name, "attitude"), records, clip.stamps)
    assert get_track_decisions(records) == get_track_decisions(expected)
