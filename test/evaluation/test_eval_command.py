"""Tests the eval, compare and mine commands end to end."""

import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import cv2
import numpy as np
import pytest
from distributed import LocalCluster

from stdnet_ros.core.types import ScoreThresholds
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.io.annotations.dataset import load_dataset
from stdnet_ros.io.rosbag.reader import BagReader
from stdnet_ros.io.rosbag.typestore import MESSAGES
from stdnet_ros.io.rosbag.writer import open_bag_writer
from stdnet_ros.io.sources import open_media, read_image
from stdnet_ros.runner.parallel import map_inputs

ACCURACY = "centre_ap", "ap50", "ap", "labels"


@pytest.fixture
def evaluate(run_cli, tmp_path):
    def run(*arguments, out="out"):
        result = run_cli("eval", *arguments, "--out", out)
        assert result.returncode == 0, result.stderr
        return json.loads((tmp_path / out / "metrics.json").read_text())

    return run


def select_metrics(metrics, names=ACCURACY):
    return [metrics[name] for name in names]


def test_bag_evaluation_is_accurate_and_deterministic(evaluate, bag, tmp_path):
    metrics = evaluate(bag)
    assert metrics["centre_ap"] > 0.9
    assert select_metrics(
        metrics, ["frames_answered", "encounters", "encounters_tracked", "id_switches"]
    ) == [30, 2, 1, 0]
    assert metrics["confirmation_delay"] <= 0.5
    assert metrics["false_tracks_per_hour_bound"] == pytest.approx(3 * 1800, rel=0.01)
    evaluate(bag, out="again")
    for name in ("metrics.json", "details.json"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "again" / name).read_bytes()


def test_stored_detections_score_like_the_model(evaluate, run_cli, video):
    run_cli("detect", video, "--out", "stored", "--format", "mot,coco,jsonl")
    expected = evaluate(video)
    for name in ("", "flight.txt", "flight.coco.json", "flight.jsonl"):
        names = ["centre_ap", "labels", "encounters_tracked", "detections_per_frame"]
        names += ["ap50", "ap"] * name.endswith("jsonl")  # rounding in the others changes IoU
        assert select_metrics(
            evaluate(video, "--detections", f"stored/{name}"), names
        ) == select_metrics(expected, names)
    run_cli("track", video, "--out", "tracks")
    assert evaluate(video, "--detections", "tracks")["idf1"] == evaluate(video)["idf1"]
    run_cli("detect", video, "--out", "subsampled", "--every", 3)
    assert (
        "add --every 3"
        in run_cli("eval", video, "--detections", "subsampled", "--out", "out").stderr
    )


@pytest.mark.parametrize("images", [True, False])
def test_recorded_detections_score_like_the_model(evaluate, run_cli, bag, tmp_path, images):
    run_cli("track", bag, "--out", ".", "--format", "bag", "--every", 2)
    with open_bag_writer(tmp_path / "recording") as write_message:
        for source in map(BagReader, (bag, tmp_path / "flight.results")):
            for topic, log_time_ns, payload in source.read_records(source.topics):
                if images or "image" not in topic:
                    write_message(
                        topic,
                        log_time_ns + 7 * 10**6 * (topic == "/detections"),
                        source.decode_message(topic, payload),
                    )
    names = [*ACCURACY, "hota", "frames_answered"]
    recorded = select_metrics(evaluate("recording", "--recorded"), names)
    assert json.loads((tmp_path / "out/timing.json").read_text())["p50_ms"] == 7
    assert recorded == pytest.approx(select_metrics(evaluate(bag, "--every", 2), names))


@pytest.mark.parametrize(("confirm_score", "has_tracks"), [(0.0, True), (1.0, False)])
def test_recorded_detections_are_tracked_with_the_recorded_thresholds(
    evaluate, run_cli, bag, tmp_path, confirm_score, has_tracks
):
    run_cli("detect", bag, "--out", ".", "--format", "bag")
    source = BagReader(tmp_path / "flight.results")
    with open_bag_writer(tmp_path / "recording") as write_message:
        for topic, log_time_ns, payload in source.read_records(source.topics):
            message = source.decode_message(topic, payload)
            if topic == "/vision_info":
                thresholds = ScoreThresholds(confirm_score=confirm_score)
                message = MESSAGES.create_vision_info("model", thresholds)
            write_message(topic, log_time_ns, message)
    assert bool(evaluate("recording", "--recorded")["tracks"]) == has_tracks
    assert evaluate("recording", "--recorded", "--confirm-score", 0)["tracks"]


def write_label_files(directory, simulated_frames):
    """Writes the flight's labels in each format."""
    rows = [
        (n, int(i), *box.tolist())
        for n, frame in enumerate(simulated_frames)
        for i, box in zip(frame.ids, frame.boxes, strict=True)
    ]
    mot = [
        f"{n + 1},{i},{x1 + 1},{y1 + 1},{x2 - x1},{y2 - y1},1,1,1" for n, i, x1, y1, x2, y2 in rows
    ]
    header = "\ufeffFrame;ID;X;Y;Width;Height;Conf;Class;Visibility"
    spreadsheet = [
        header,
        "",
        *(row.replace(",", "; ").replace(".", ",") for row in reversed(mot)),
        ";;;",
    ]
    coco = {
        "images": [{"id": 99 - n, "file_name": f"img{n + 1}.jpg"} for n in reversed(range(30))],
        "categories": [{"id": 0, "name": "drone"}],
        "annotations": [
            {"image_id": 99 - n, "category_id": 0, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n, _, x1, y1, x2, y2 in rows
        ],
    }
    tracks = "".join(
        f'<track id="{track}" label="drone"><box frame="30" outside="1"/>'
        + "".join(
            f'<box frame="{n}" xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"/>'
            for n, i, a, b, c, d in rows
            if i == track
        )
        + "</track>"
        for track in (1, 2)
    )
    meta = "<original_size><width>640</width><height>360</height></original_size>"
    meta = f"<task><size>30</size>{meta}</task>"
    files = {
        "mot.txt": "\n".join(mot),
        "spreadsheet.csv": "\r\n".join(spreadsheet),
        "coco.json": json.dumps(coco),
        "cvat.xml": f"<annotations><meta>{meta}</meta>{tracks}</annotations>",
    }
    for n in range(30):
        objects = "".join(
            f"<object><name>drone</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            for index, _, x1, y1, x2, y2 in rows
            if index == n
        )
        files[f"voc/Annotations/frame_{n:06}.xml"] = f"<annotation>{objects}</annotation>"
    for n, _, x1, y1, x2, y2 in rows:
        name, row = (
            f"yolo/frame_{n:06}.txt",
            f"0 {(x1 + x2) / 1280} {(y1 + y2) / 720} {(x2 - x1) / 640} {(y2 - y1) / 360}\n",
        )
        files[name] = files.get(name, "") + row
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode())


def test_label_formats_give_equal_metrics(evaluate, bag, simulated_frames, tmp_path):
    write_label_files(tmp_path, simulated_frames)
    expected = evaluate(bag, "--every", 3)
    for name in ("mot.txt", "spreadsheet.csv", "coco.json", "cvat.xml", "yolo", "voc"):
        metrics = evaluate(bag, "--labels", name, "--every", 3)
        assert select_metrics(metrics) == pytest.approx(select_metrics(expected))
        assert metrics["hota"] == (
            None if name in ("coco.json", "yolo", "voc") else pytest.approx(expected["hota"])
        )


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("mot.txt", "\n30,2,", "\n31,2,", "row 60: frame 31, but"),
        ("mot.txt", "\n1,2,", "\n1,2,9", "row 2: the box at"),
        ("mot.txt", "\n1,2,", "\n1,2,x", "row 2: expected frame"),
        ("cvat.xml", "<size>30", "<size>300", "it labels 300 frames"),
        ("cvat.xml", "<width>640", "<width>1280", "labelled as 1280x360"),
        (
            "coco.json",
            '"images": [',
            '"images": [{"id": 1, "file_name": "img0.jpg"}, ',
            "31 images",
        ),
    ],
)
def test_mismatched_labels_are_an_error(
    run_cli, bag, simulated_frames, tmp_path, name, old, new, cause
):
    write_label_files(tmp_path, simulated_frames)
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    result = run_cli("eval", bag, "--labels", name, "--out", "out")
    assert result.returncode == 1
    assert cause in result.stderr
    assert not (tmp_path / "out").exists()


def test_overlap_link_rescores_detections(evaluate, video, tmp_path):
    """A one-frame false positive outscores a steady object until both are rescored."""
    (tmp_path / "labels.csv").write_text("\n".join(f"{n},1,9,9,8,8" for n in range(1, 31)))
    steady = [f"{n},-1,9,9,8,8,{0.3 if n == 9 else 0.9}" for n in range(1, 31)]
    (tmp_path / "stored.txt").write_text("\n".join([*steady, "9,-1,99,99,8,8,0.5"]))
    flags = video, "--labels", "labels.csv", "--detections", "stored.txt"
    assert evaluate(*flags)["centre_ap"] == pytest.approx((29 + 30 / 31) / 30)
    assert evaluate(*flags, "--link", "overlap")["centre_ap"] == 1


def test_missing_labels_differ_from_empty_labels(evaluate, video, tmp_path):
    shutil.copy(video, tmp_path)
    names = "tracks", "false_tracks", "centre_ap"
    assert select_metrics(evaluate("flight.mp4"), names) == [2, None, None]
    (tmp_path / "empty.txt").touch()
    assert select_metrics(evaluate("flight.mp4", "--labels", "empty.txt"), names) == [2, 2, None]


def test_rate_limit_drops_frames_and_reports_blind(evaluate, run_cli, bag):
    fast, slow = (evaluate(bag, "--rate", rate, out=str(rate)) for rate in (10, 2))
    assert select_metrics(fast, ["frames", "frames_answered", "blind_share"]) == [30, 20, 0]
    assert slow["frames_answered"] == 4
    assert 0.1 < slow["blind_share"] < 0.3
    result = run_cli("compare", 10, 2, "--out", ".")
    assert ["frames_answered", "20", "4"] in map(str.split, result.stdout.splitlines())
    assert "different frames" in result.stderr


@pytest.mark.parametrize(
    ("gate", "status"),
    [
        (["--fail-under", "0.5", "--fail-over", "false_tracks=0"], 0),
        (["--fail-under", "ap=0.99"], 1),
        (["--fail-over", "false_tracks_per_hour_bound=2"], 1),
        (["--fail-under", "near_recall=0"], 1),  # not measurable: no near labels
    ],
)
def test_metric_thresholds_set_exit_status(run_cli, bag, gate, status):
    assert run_cli("eval", bag, "--out", "out", "--every", 2, *gate).returncode == status


@pytest.mark.parametrize("executor", ["processes", "cluster"])
def test_unreadable_input_does_not_stop_parallel_evaluation(
    executor, evaluate, run_cli_subprocess, bag, tmp_path
):
    shutil.copytree(bag, tmp_path / "second")
    (tmp_path / "bad.mcap").write_text("no bag")
    expected = select_metrics(evaluate(bag, "second", "--threads", 1, out="here"))
    arguments = "eval", bag, "bad.mcap", "second", "--out", "out", "--threads", 1
    if executor == "processes":
        result = run_cli_subprocess(*arguments, "--jobs", 2)
    else:
        local = {
            "host": "127.0.0.1",
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        }
        with LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster:
            result = run_cli_subprocess(*arguments, "--scheduler", cluster.scheduler_address)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert result.returncode == 1
    assert "bad.mcap: not a readable bag" in result.stderr
    assert (select_metrics(metrics), list(metrics["failed"])) == (expected, ["bad.mcap"])


def crash_on_b(path):
    return os._exit(9) if path.name == "b" else path.name


def test_worker_crash_loses_only_its_input():
    results = [result for _, result in map_inputs(crash_on_b, list(map(Path, "abc")), jobs=2)]
    assert results[::2] == ["a", "c"]
    assert isinstance(results[1], Exception)


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


MARKUP_NAME = "<i id=x>{{ 7*7 }}\"'&"


@pytest.fixture
def report(evaluate, video, tmp_path):
    """A report with a miss, a false track, and HTML in the file name and class name."""
    shutil.copy(video, tmp_path / f"{MARKUP_NAME}.mp4")
    rows = [
        row for row in video.with_suffix(".txt").read_text().split() if row.split(",")[1] == "1"
    ]
    (tmp_path / f"{MARKUP_NAME}.txt").write_text("\n".join([*rows, "9,5,600,20,8,8,1,1,1"]))
    (tmp_path / "labels.txt").write_text(MARKUP_NAME)
    evaluate(f"{MARKUP_NAME}.mp4", out=MARKUP_NAME)
    return tmp_path / MARKUP_NAME / "report.html"


def test_report_is_self_contained_and_escapes_names(report):
    page = ParsedPage(report.read_text())
    assert not {"script", "i", "link", "a"} & {tag for tag, _ in page.tags}
    assert all(attrs["src"].startswith("data:") for _, attrs in page.tags if "src" in attrs)
    assert f"0:00.53, frame 9\n      {MARKUP_NAME} 8x8 px, not detected" in page.text
    assert sum(tag == "polyline" for tag, _ in page.tags) == 5


def test_browser_renders_report(report, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync"
    flags = [f"--{flag}" for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0)]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    screenshot = [
        "--window-size=1200,3000",
        f"--screenshot={tmp_path / 'screenshot.png'}",
        "--dump-dom",
    ]
    result = subprocess.run(
        [browser, *flags, *screenshot, report.as_uri()], capture_output=True, text=True, timeout=90
    )
    page, image = ParsedPage(result.stdout), cv2.imread(str(tmp_path / "screenshot.png"))
    assert MARKUP_NAME in page.text
    assert "i" not in {tag for tag, _ in page.tags}
    for colour in [(196, 98, 11), (184, 220, 169), (156, 156, 245), (0, 212, 255)]:
        assert (image == colour).all(2).sum() > 100  # a curve, OK, a false track and a crop's box


def test_mined_frames_train_a_model_with_motion_input(run_cli, video, tmp_path):
    result = run_cli("mine", video, "--out", "mined", "--most", 3, "--apart", 0.4)
    assert "model-labelled boxes in 3 frames" in result.stdout
    document = json.loads((tmp_path / "mined/annotations/instances_default.json").read_text())
    assert all(entry["attributes"]["model_labelled"] for entry in document["annotations"])
    frames = [frame.image for frame in open_media(video)]
    (samples, classes), _ = load_dataset(tmp_path / "mined")
    assert len(list((tmp_path / "mined/images/default").iterdir())) == len(samples) == 3
    assert classes == ["flying"]
    index = int(samples[-1].path.stem[-6:]) - 1
    assert np.array_equal(read_image(samples[-1].path), frames[index])
    assert np.array_equal(read_image(samples[-1].reference_path), frames[index - 2])
    assert "not empty" in run_cli("mine", video, "--out", "mined").stderr
    result = run_cli(
        "train", "--from", "stdnet-lite", "--data", "mined", "--out", "run", "--steps", 2
    )
    assert "3 frames still have a model's pre-labels" in result.stdout
    assert Bundle.open(tmp_path / "run/bundle").config.input.uses_motion
