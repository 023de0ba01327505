import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from trackeval.metrics import CLEAR, HOTA, Identity

from stdnet_ros.core.boxes import make_boxes
from stdnet_ros.evaluation.metrics.centre_ap import CentreAp
from stdnet_ros.evaluation.metrics.coco import compute_coco_metrics
from stdnet_ros.evaluation.metrics.detection import compute_detection_metrics
from stdnet_ros.evaluation.metrics.matching import LabelledFrame
from stdnet_ros.evaluation.metrics.tracking import (
    TrackingFrame,
    compute_rate_bound,
    compute_tracking_metrics,
)
from stdnet_ros.io.annotations.types import GroundTruth


def make_point_boxes(*xs):
    return make_boxes(np.array([[x, 5.0] for x in xs]), np.ones((len(xs), 2)))


def test_centre_ap_of_worked_example():
    score = CentreAp()
    labels = np.array([[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [100, 0, 160, 60]])
    # A true positive, its duplicate, a match of the near label, and a true positive.
    score.add_frame(make_point_boxes(5, 6, 130, 25), np.array([0.9, 0.8, 0.7, 0.6]), labels)
    assert score.compute_average_precision() == pytest.approx((1 + 2 / 3) / 3)
    assert (score.compute_near_recall(0.7), score.compute_near_recall(0.75)) == (1, 0)
    assert score.count_false_positives(0.5) == 1


def test_centre_ap_is_none_without_labels_and_zero_without_detections():
    score = CentreAp()
    score.add_frame(make_point_boxes(5), np.array([0.9]), np.empty((0, 4)))
    assert score.compute_average_precision() is score.compute_near_recall(0.1) is None
    score.add_frame(np.empty((0, 4)), np.empty(0), np.array([[0.0, 0, 10, 10]]))
    assert score.compute_average_precision() == 0


def make_ground_truth(boxes, names=None, ids=None, ignored=()):
    boxes = np.reshape(boxes, (-1, 4)).astype(float)
    names, ids = names or ["a"] * len(boxes), range(len(boxes)) if ids is None else ids
    return GroundTruth(boxes, tuple(names), tuple(ids), np.reshape(ignored, (-1, 4)))


def make_squares(*positions):
    return make_boxes(np.reshape(positions, (-1, 2)).astype(float), np.array([10, 10]))


def test_operating_points_of_worked_example():
    """By score: TP, FP, TP, FP, FP, TP; over two frames with four labels."""
    labels = make_ground_truth(make_squares((20, 20), (60, 20)))
    frames = [
        LabelledFrame(
            make_squares((20, 20), (90, 90), (60, 20)), np.array([0.9, 0.8, 0.2]), (), labels
        ),
        LabelledFrame(
            make_squares((21, 20), (90, 90), (70, 70)), np.array([0.7, 0.4, 0.3]), (), labels
        ),
    ]
    metrics = compute_detection_metrics(frames, by_class=False)
    assert (metrics["fppi_at_recall_50"], metrics["recall_at_1_fppi"]) == (0.5, 0.5)
    assert metrics["centre_ap"] == pytest.approx((1 + 2 / 3 + 1 / 2) / 4)
    assert metrics["suggested_threshold"] == 0.2  # F1 is 0.6 there, and 4/7 at 0.7
    assert metrics["recall_by_size"] == [{"pixels": "8-16", "labels": 4, "recall": 0.75}]
    assert [area for area, row in metrics["by_area"].items() if row["ap50"]] == ["64-100"]


def test_class_mismatch_and_ignored_region():
    labels = make_ground_truth(
        make_squares((20, 20), (60, 20)), ["a", "b"], ignored=[80, 80, 100, 100]
    )
    frame = LabelledFrame(
        make_squares((90, 90), (20, 20), (60, 20)), np.array([0.9, 0.8, 0.7]), ["a"] * 3, labels
    )
    for by_class, expected in [(False, 1), (True, 0.5)]:
        metrics = compute_detection_metrics([frame], by_class)
        assert (metrics["centre_ap"], metrics["ap50"]) == pytest.approx((expected, expected))


@pytest.mark.parametrize("seed", range(3))
def test_coco_metrics_equal_pycocotools(seed):
    rng, frames, documents = np.random.default_rng(seed), [], ([], [])
    for image in range(12):
        labels = make_boxes(rng.uniform(0, 99, (5, 2)), rng.uniform(4, 24, (5, 2)))
        boxes = np.vstack([labels + rng.normal(0, 0.8, (5, 4)), labels + rng.choice([1, 9])])
        names, scores = rng.choice(["1", "2"], 5).tolist(), rng.random(10).round(1)
        truth = make_ground_truth(labels, names, ignored=[0, 0, 50, 50])
        frames.append(LabelledFrame(boxes, scores, names * 2, truth))
        for category in 1, 2:
            region = {"image_id": image, "category_id": category, "bbox": [0, 0, 50, 50]}
            documents[0].append(region | {"id": len(documents[0]) + 1, "area": 2500, "iscrowd": 1})
        for document, rows in zip(documents, (labels, boxes), strict=True):
            for (x1, y1, x2, y2), name, confidence in zip(
                rows.tolist(), names * 2, scores, strict=False
            ):
                box, ids = (
                    [x1, y1, x2 - x1, y2 - y1],
                    {"image_id": image, "category_id": int(name)},
                )
                fields = {
                    "id": len(document) + 1,
                    "area": box[2] * box[3],
                    "iscrowd": 0,
                    "score": confidence,
                }
                document.append(ids | fields | {"bbox": box})
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(12)],
        "annotations": documents[0],
    }
    coco.dataset["categories"] = [{"id": 1}, {"id": 2}]
    coco.createIndex()
    run = COCOeval(coco, coco.loadRes(documents[1]), "bbox")
    run.params.areaRng[1] = [0, 256]
    for step in (run.evaluate, run.accumulate, run.summarize):
        step()
    metrics = compute_coco_metrics(frames, by_class=True)
    actual = [metrics[name] for name in ("ap", "ap50", "ap_extra_small", "ar_extra_small")]
    assert actual == pytest.approx(run.stats[[0, 1, 3, 9]].tolist())


def test_scoring_needs_little_memory_per_detection():
    rng, truth = np.random.default_rng(0), make_ground_truth(make_squares((20, 20)))
    boxes = make_squares((20, 20), *rng.uniform(30, 600, (49, 2)))
    frames = [LabelledFrame(boxes, rng.random(50), (), truth) for _ in range(200)]
    tracemalloc.start()
    try:
        compute_detection_metrics(frames, by_class=False)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 200 * len(frames) * len(boxes)


def generate_crowded_clip(rng):
    positions, clip, identities = rng.uniform(0, 25, (4, 2)), [], np.arange(4)
    for index in range(rng.integers(2, 25)):
        positions += rng.normal(0, 2, (4, 2))
        identities = np.where(rng.random(4) < 0.1, rng.permutation(4) + 4 * (index + 1), identities)
        labelled, tracked = (np.flatnonzero(rng.random(4) < fraction) for fraction in (0.8, 0.7))
        tracks = make_squares(*(positions + rng.normal(0, 2.5, (4, 2)))[tracked])
        labels = make_ground_truth(make_squares(*positions[labelled]), ids=labelled.tolist())
        clip.append(
            TrackingFrame.from_boxes(index / 10, labels, tracks, identities[tracked].tolist())
        )
    return clip


@given(st.integers(0, 2**31))
def test_tracking_metrics_equal_trackeval(seed):
    rng = np.random.default_rng(seed)
    clips, expected = [generate_crowded_clip(rng) for _ in range(2)], {}
    for metric in (HOTA(), CLEAR({"PRINT_CONFIG": False}), Identity({"PRINT_CONFIG": False})):
        results = {}
        for number, clip in enumerate(clips):
            data = {
                "num_timesteps": len(clip),
                "similarity_scores": [frame.similarity for frame in clip],
            }
            for side, ids in [
                ("gt", [frame.object_ids for frame in clip]),
                ("tracker", [frame.track_ids for frame in clip]),
            ]:
                known = np.unique([value for frame in ids for value in frame])
                data[f"{side}_ids"] = [known.searchsorted(frame).astype(int) for frame in ids]
                data |= {f"num_{side}_ids": len(known), f"num_{side}_dets": sum(map(len, ids))}
            results[number] = metric.eval_sequence(data)
        expected |= metric.combine_sequences(results)
    actual = compute_tracking_metrics(clips)
    assert [actual["hota"], actual["idf1"], actual["id_switches"]] == pytest.approx(
        [expected["HOTA"].mean(), expected["IDF1"], expected["IDSW"]]
    )


def test_encounter_metrics_of_one_hour():
    """One of two objects is confirmed 3 s after it appears, and one track is false."""
    clip = []
    for second in range(3600):
        labels = (
            make_ground_truth(make_squares((20, 20), (60, 60)))
            if 10 <= second < 20
            else make_ground_truth([])
        )
        tracks = {7: (21, 20)} if 13 <= second < 21 else {8: (90, 90)} if second == 99 else {}
        clip.append(
            TrackingFrame.from_boxes(second, labels, make_squares(*tracks.values()), list(tracks))
        )
    metrics = compute_tracking_metrics([clip])
    assert (metrics["encounters_tracked"], metrics["confirmation_delay"]) == (0.5, 3)
    assert metrics["false_tracks_per_hour"] == 1
    assert metrics["false_tracks_per_hour_bound"] == pytest.approx(4.744, abs=0.001)
    assert compute_rate_bound(0, hours=1) == pytest.approx(-np.log(0.05))
