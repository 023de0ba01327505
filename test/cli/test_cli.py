"""The `stdnet` command, run as a subprocess."""

import json
import re
import shutil

import cv2
import numpy as np
import onnx
import pytest

from stdnet_ros.core.boxes import contains_points, get_centres
from stdnet_ros.io.annotations.mot import format_result_row, read_boxes
from stdnet_ros.io.inputs import open_input


def test_detect_equals_the_api_on_a_video_a_directory_and_an_image(
    run_cli_subprocess, detector, video, simulated_frames, tmp_path
):
    (tmp_path / "frames").mkdir()
    for index, frame in enumerate(simulated_frames[:3]):
        cv2.imwrite(str(tmp_path / "frames" / f"{index}.png"), frame.image)
    result = run_cli_subprocess("detect", video, "frames/", "frames/1.png", "--out", "out")
    assert result.returncode == 0, result.stderr
    assert detector.backend in result.stdout
    for name, path in {
        "flight": video,
        "frames": tmp_path / "frames",
        "1": tmp_path / "frames/1.png",
    }.items():
        detector.reset()
        expected = ""
        for frame in open_input(path):
            detections = detector.detect(frame.image, frame.stamp)
            expected += "".join(
                format_result_row(frame.number, -1, *row)
                for row in zip(detections.boxes, detections.scores, strict=True)
            )
        assert (tmp_path / "out" / f"{name}.txt").read_text() == expected != ""


def test_track_follows_each_aircraft_with_one_id(run_cli_subprocess, video, tmp_path):
    assert run_cli_subprocess("track", video, "--out", "out", "--video").returncode == 0
    rows = np.loadtxt(tmp_path / "out/flight.txt", delimiter=",")
    labels, tracks = read_boxes(video.with_suffix(".txt")), read_boxes(tmp_path / "out/flight.txt")
    assert len(set(rows[:, 1])) == 2
    for frame in range(8, 31):
        padded_labels = labels[frame] + np.array([-2, -2, 2, 2])
        assert contains_points(padded_labels, get_centres(tracks[frame])).any(1).all()
    assert len(list(open_input(tmp_path / "out/flight.annotated.mp4"))) == 30


def test_simulate_uses_custom_backgrounds_and_cutouts(run_cli_subprocess, video, tmp_path):
    cv2.imwrite(str(tmp_path / "field.png"), np.full((90, 160, 3), (0, 160, 0), np.uint8))
    arguments = "simulate --out sim --width 320 --height 180 --seconds 0.2 --horizon 0"
    result = run_cli_subprocess(
        *arguments.split(), "--backgrounds", "field.png", "--cutouts", video
    )
    assert result.returncode == 0, result.stderr
    frames = list(open_input(tmp_path / "sim/flight_0.mp4"))
    assert np.median(frames[0].image, axis=(0, 1)) == pytest.approx([0, 160, 0], abs=6)
    assert [len(boxes) for boxes in read_boxes(tmp_path / "sim/flight_0.txt").values()] == [3] * 6


def test_export_writes_graphs_of_fixed_shape(run_cli_subprocess, tmp_path):
    result = run_cli_subprocess("export", "stdnet-lite", "--size", "640x512", "--out", "onnx")
    assert result.returncode == 0, result.stderr
    graphs = {path.name: onnx.load(path).graph for path in (tmp_path / "onnx").iterdir()}
    shapes = {
        name: [dim.dim_value for dim in graph.output[-1].type.tensor_type.shape.dim]
        for name, graph in graphs.items()
    }
    assert shapes == {
        "early_scale1.onnx": [1, 128, 160],
        "early_scale4.onnx": [1, 32, 40],
        "early_scale8.onnx": [1, 16, 20],
        "early_scale16.onnx": [1, 16, 16],
        "late.onnx": [48, 5],
    }
    assert "BatchNormalization" not in {node.op_type for g in graphs.values() for node in g.node}


def test_info_and_bench(run_cli_subprocess):
    info = json.loads(
        run_cli_subprocess("info", "stdnet-lite", "--size", "1280x720", "--json").stdout
    )
    assert 0.1 < info["gmacs"] <= 1
    assert info["card"]["credits"]
    bench = json.loads(
        run_cli_subprocess("bench", "--size", "320x256", "--frames", 5, "--json").stdout
    )
    assert bench["size"] == "320x256"
    assert bench["backend"] in ("openvino", "onnxruntime")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("detect missing.mp4 --out out", "missing.mp4: no such file"),
        ("detect cut.mp4 --out out", "cut.mp4: not a readable video"),
        ("detect broken.png --out out", "broken.png"),
        ("detect cut.png --out out", "cut.png"),
        ("detect flight.txt --out out", "flight.txt"),
        ("detect empty --out out", "no images"),
        ("detect flight.mp4 --out cut.mp4", "cut.mp4"),
        ("detect flight.mp4 --out out --model yolo", "'yolo'"),
        ("detect flight.mp4 --out out --min-score 2", "min_score must be"),
        ("detect flight.mp4 empty/flight.avi --out out", "would both be written"),
        ("detect flight.mp4 --out .", "perhaps labels"),
        ("track flight.mp4 --out out --link nearest", "nearest"),
        ("info stdnet-lite --size big", "WIDTHxHEIGHT"),
        ("simulate --out out --rate 0", "rate must be"),
        ("train --recipe flight.txt --out out", "flight.txt"),
        ("play missing.mp4", "missing.mp4"),
    ],
)
def test_invalid_usage_gives_one_error_line_and_changes_no_file(
    run_cli_subprocess, video, simulated_frames, tmp_path, arguments, cause
):
    shutil.copytree(video.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "cut.mp4").write_bytes(video.read_bytes()[:5000])
    (tmp_path / "cut.png").write_bytes(
        cv2.imencode(".png", simulated_frames[0].image)[1].tobytes()[:5000]
    )
    (tmp_path / "broken.png").write_text("not an image")
    (tmp_path / "empty").mkdir()
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    result = run_cli_subprocess(*arguments.split())
    assert result.returncode != 0
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert cause in result.stderr
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_one_failing_input_does_not_stop_the_others(run_cli_subprocess, video, tmp_path):
    for _ in range(2):  # an earlier result may be replaced
        result = run_cli_subprocess("detect", "missing.mp4", video, "--out", "out", "--every", 10)
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
        assert "flight.txt" in result.stdout
    assert set(read_boxes(tmp_path / "out/flight.txt")) == {1, 11, 21}


def test_doctor_runs_every_backend_that_supports_the_requested_precision(run_cli):
    result = run_cli("doctor", "--size", "320x256", "--precision", "int8")
    rows = dict(line.split(":", 1) for line in result.stdout.splitlines())
    assert result.returncode == 0, rows
    assert re.search(r"\(int8.*self-test passed", rows["onnxruntime"])
    assert "self-test passed" not in rows["torch"]
