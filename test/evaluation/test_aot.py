"""The Airborne Object Tracking metrics and labels."""

import json
import math

import cv2
import numpy as np
import pytest

from stdnet_ros.evaluation.metrics.aot import AotFrame, compute_aot_metrics, compute_extended_iou
from stdnet_ros.io.annotations.dataset import load_dataset
from stdnet_ros.io.annotations.types import GroundTruth

BOX = np.array([[10.0, 10, 14, 14]])
APPROACH = np.arange(750, 250, -5.0)  # within 700 m from index 10, and under 300 m from index 91


def score_flight(ranges_m, track_ids):
    """`track_ids` maps a frame index to the id of the track on the aircraft."""
    frames = []
    for index, range_m in enumerate(ranges_m):
        truth = GroundTruth(BOX, ("airplane",), (0,), ranges_m=(range_m,))
        ids = [track_ids[index]] if index in track_ids else []
        frames.append(AotFrame.from_boxes(index / 10, truth, BOX[: len(ids)], ids))
    return compute_aot_metrics([frames])


def test_small_boxes_are_dilated():
    labels = np.array([[10.0, 10, 14, 14], [10, 10, 30, 30]])
    iou = compute_extended_iou(labels, np.array([[16.0, 11, 18, 13]]))
    assert iou[:, 0] == pytest.approx([50 / 150, 4 / 400])


@pytest.mark.parametrize(
    ("ranges_m", "track_ids", "expected"),
    [
        (APPROACH, dict.fromkeys(range(76, 100), 1), 1),
        (APPROACH, dict.fromkeys(range(77, 100), 1), 0),  # the 15th match is at 295 m
        (APPROACH, dict.fromkeys(range(20, 50, 2), 1), 1),
        (APPROACH, dict.fromkeys(range(10, 100, 3), 1), 0),  # 10 of any 30 frames
        (APPROACH, {index: index // 14 for index in range(100)}, 0),  # the id keeps changing
        ([250] * 60, dict.fromkeys(range(15, 60), 1), 1),  # within the first 3 s
        ([250] * 60, dict.fromkeys(range(16, 60), 1), 0),
        ([250] * 15 + [math.nan] * 3 + [250] * 15, {}, 0),
        ([250] * 15 + [math.nan] * 4 + [250] * 15, {}, None),  # two encounters that are too short
        ([335] * 60, dict.fromkeys(range(60), 1), None),  # never close enough
    ],
)
def test_encounter_detection_rate(ranges_m, track_ids, expected):
    assert score_flight(ranges_m, track_ids)["aot_edr"] == expected


def test_data_set_is_evaluated_and_trained_on(run_cli, tmp_path):
    samples, bird = {}, {"id": "Bird3", "bb": [40, 20, 4, 4], "blob": {}}
    for flight_id in "a" * 32, "0b" * 16:
        (directory := tmp_path / "part/Images" / flight_id).mkdir(parents=True)
        entities = []
        for index in range(41):
            name = f"{1_600_000_000 * 10**9 + index * 99_900_000}{flight_id}.png"
            if index < 40:  # the last image was not downloaded
                cv2.imwrite(str(directory / name), np.zeros((48, 64), np.uint8))
            entity = {"flight_id": flight_id, "img_name": name, "blob": {"frame": index}}
            airplane = {"id": "Airplane1", "bb": [10, 10, 4, 4], "blob": {"range_distance_m": 320}}
            entities += [entity | airplane, entity | bird] if flight_id[0] == "a" else [entity]
        samples[flight_id] = {"metadata": {"fps": 10.0}, "entities": entities}
        rows = [f"{n},1,13,11,4,4,0.9\n{n},2,41,21,4,4,0.9\n" for n in range(1, 31)]
        (tmp_path / f"{flight_id}.txt").write_text("".join(rows))
    (labels := tmp_path / "part/ImageSets/groundtruth.json").parent.mkdir()
    labels.write_text(json.dumps({"metadata": {}, "samples": samples}))
    expected = {"aot_encounters": 1, "aot_edr": 1, "aot_afdr": 30 / 40, "aot_fppi": 60 / 80}
    expected |= {"aot_hfar": 2 / 8 * 3600, "seconds": 8}
    for flags in [], ["--labels", labels]:
        flights = (tmp_path / "part/Images").iterdir()
        result = run_cli("eval", *flights, "--detections", ".", "--out", "out", *flags)
        assert (result.returncode, result.stderr) == (0, "")
        metrics = json.loads((tmp_path / "out/metrics.json").read_text())
        assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    train = load_dataset(tmp_path / "part")[0].samples
    assert (len(train), train[-1].frame_rate) == (80, 10)
    assert train[-1].ground_truth.class_names == ("airplane", "bird")


def test_run_without_these_metrics_can_be_compared(run_cli, video, tmp_path):
    run_cli("eval", video, "--detections", video.with_suffix(".txt"), "--out", "old")
    metrics = json.loads((path := tmp_path / "old/metrics.json").read_text())
    assert metrics["aot_hfar"] is None
    path.write_text(json.dumps({k: v for k, v in metrics.items() if not k.startswith("aot_")}))
    assert run_cli("compare", "old", "--out", ".").returncode == 0
