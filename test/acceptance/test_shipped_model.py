"""Accuracy that the shipped weights must reach. A strict xfail is a bound that they miss."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from field_cases import EDGE_POSITIONS, make_edge_image
from sky_scenes import render_corner_scene, render_sky_scene

import stdnet_ros
from stdnet_ros import Detector, Tracker
from stdnet_ros.core.boxes import compute_iou, contains_points, get_centres, get_sizes
from stdnet_ros.evaluation.metrics.centre_ap import CentreAp
from stdnet_ros.io.annotations.mot import read_boxes
from stdnet_ros.io.sources import open_media
from stdnet_ros.sim.airframes import build_airplane, build_multirotor
from stdnet_ros.sim.clutter import generate_clutter
from stdnet_ros.sim.flight import Aircraft, Flight, FlightSettings
from stdnet_ros.sim.overflight import Overflight
from stdnet_ros.sim.sensor import Sensor
from stdnet_ros.sim.sprites import sample_sprite

HIGH_SCORE = 0.5
LABEL_PADDING = np.array([-2, -2, 2, 2])  # an exact box can be one pixel thick


def mark_known_miss(*values, measured):
    xfail = pytest.mark.xfail(strict=True, raises=AssertionError, reason=f"measured: {measured}")
    return pytest.param(*values, marks=xfail)


def test_the_packaged_bundle_is_under_test(detector):
    assert Path(stdnet_ros.__file__).parent in detector.bundle.directory.parents


@pytest.mark.parametrize("build_airframe", [build_airplane, build_multirotor])
@pytest.mark.parametrize("width", [6, 8, 12, 20, 32, 48])
def test_first_frame_gives_one_tight_box(detector, build_airframe, width):
    image, labels = render_sky_scene(
        [(301.3, 222.8, width)], build_airframe=build_airframe, seed=width
    )
    detections = detector.detect(image, 0.0)
    assert (detections.scores >= HIGH_SCORE).sum() == 1
    expected_centre = pytest.approx(get_centres(labels[0]), abs=max(1, width / 10))
    assert get_centres(detections.boxes[0]) == expected_centre
    assert get_sizes(detections.boxes[0])[0] == pytest.approx(width, rel=0.35)


@pytest.mark.parametrize("width", [64, 100, 180, 300, 450, 640])
def test_near_aircraft_on_plain_sky_gives_one_box(detector, width):
    image, labels = render_sky_scene([(320, 240, width)], seed=width)
    detections = detector.detect(image, 0.0)
    assert (detections.scores >= HIGH_SCORE).sum() == 1
    assert compute_iou(detections.boxes[:1], labels)[0, 0] > 0.5


@pytest.fixture(scope="module")
def recall_among_clouds(loaded_detector):
    """First-frame recall of 60 static aircraft, 64 to 640 px wide, on 12 procedural skies."""
    flights = [
        Flight(FlightSettings(seed, width=640, height=640, horizon=2, sway=0, aircraft=0))
        for seed in range(1000, 1012)
    ]
    hits = []
    for size in 64, 128, 256, 512, 640:
        rng = np.random.default_rng(size)
        for flight in flights:
            sprite = sample_sprite(rng, max(size, 128))
            pose = *rng.uniform(size / 2, 640 - size / 2, 2), size
            flight.aircraft = [Aircraft(sprite, pose, pose)]
            frame = flight.render_frame(0)
            loaded_detector.reset()
            detections = loaded_detector.detect(frame.image, 0.0)
            centres = get_centres(detections.boxes[detections.scores >= HIGH_SCORE])
            hits.append(contains_points(frame.boxes + LABEL_PADDING, centres).any())
    return np.mean(hits)


@pytest.mark.parametrize("min_recall", [0.5, mark_known_miss(0.9, measured="34 of 60, or 0.57")])
def test_near_aircraft_among_clouds_is_detected(recall_among_clouds, min_recall):
    """0.9 is about the recall at 6 to 32 px on such skies; 0.5 guards against regression."""
    assert recall_among_clouds >= min_recall


def test_static_four_pixel_target_is_detected_in_every_frame(detector):
    scene, labels = render_sky_scene([(200, 100, 4)], build_airframe=build_multirotor)
    for index in range(15):
        image = Sensor(noise=1).capture_frame(np.random.default_rng(index), scene)
        detections = detector.detect(image, index / 30)
        assert get_centres(detections.boxes[0]) == pytest.approx(get_centres(labels[0]), abs=1.5)
        assert detections.scores[0] >= HIGH_SCORE


def test_head_on_aircraft_is_one_track_until_it_fills_the_frame(detector):
    tracker, confirmed_ids = Tracker(), []
    for index, width in enumerate(np.geomspace(5, 620, 70)):
        image, _ = render_sky_scene([(320, 240, width)])
        tracks = tracker.update(detector.detect(image, index / 10))
        confirmed_ids.append([track.id for track in tracks if track.confirmed])
    assert confirmed_ids[5:] == [[1]] * 65


@pytest.mark.parametrize(
    "size", [(321, 257), (1283, 721), mark_known_miss((50, 38), measured="a score under 0.5")]
)
def test_targets_in_the_corners_have_high_scores(detector, size):
    image, labels = render_corner_scene(size)
    detections = detector.detect(image, 0.0)
    centres = get_centres(detections.boxes[detections.scores >= HIGH_SCORE])
    assert np.array(sorted(centres.tolist())) == pytest.approx(get_centres(labels), abs=1.5)


@pytest.mark.parametrize(
    "index", [0, mark_known_miss(1, measured="1.54 px in INT8, and 1.46 px in FP32"), 2, 3, 4]
)
def test_centre_error_at_the_frame_edge_is_under_one_and_a_half_pixels(index):
    detections = Detector(backend="onnxruntime").detect(make_edge_image(index), 0.0)
    assert get_centres(detections.boxes) == pytest.approx(EDGE_POSITIONS[index][None], abs=1.5)


def test_aircraft_against_sky_are_detected_from_a_moving_camera(detector, simulated_frames):
    metric = CentreAp()
    for frame in simulated_frames:
        detections = detector.detect(frame.image, frame.stamp)
        metric.add_frame(detections.boxes, detections.scores, frame.boxes + LABEL_PADDING)
    assert metric.compute_average_precision() > 0.95


def test_aircraft_over_clutter_are_detected_from_a_moving_camera(detector):
    metric = CentreAp()
    for seed in range(1000, 1006):
        ground = generate_clutter(np.random.default_rng(seed), (512, 768))
        settings = FlightSettings(seed, 640, 360, seconds=0.8, rate=10, aircraft=4)
        detector.reset()
        for frame in Overflight(settings, [cv2.cvtColor(ground, cv2.COLOR_GRAY2BGR)]):
            detections = detector.detect(frame.image, frame.stamp)
            if frame.stamp:  # the first frame has no reference frame
                metric.add_frame(detections.boxes, detections.scores, frame.boxes + LABEL_PADDING)
    assert metric.compute_average_precision() > 0.75


@pytest.mark.parametrize(
    "aircraft_count", [32, mark_known_miss(36, measured="35 of 36 in INT8, and 34 in FP32")]
)
def test_flock_within_the_budget_of_48_regions_is_detected(detector, aircraft_count):
    targets = [(40 + 70 * x, 60 + 90 * y, 6) for x in range(aircraft_count // 4) for y in range(4)]
    image, labels = render_sky_scene(targets)
    assert contains_points(labels, get_centres(detector.detect(image, 0.0).boxes)).any(1).all()


@pytest.mark.parametrize("clip_name", ["V_DRONE_045", "IR_DRONE_010"])
def test_centre_ap_on_real_video(detector, halmstad_directory, clip_name):
    """One clip for each sensor; benchmarks/accuracy.py scores the whole validation split."""
    labels, metric = read_boxes(halmstad_directory / f"{clip_name}.txt"), CentreAp()
    for frame in open_media(halmstad_directory / f"{clip_name}.mp4").read_frames(every=3):
        detections = detector.detect(frame.image, frame.stamp)
        metric.add_frame(detections.boxes, detections.scores, labels[frame.number])
    assert metric.compute_average_precision() > 0.9


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_api_loads_no_torch_ros_or_telemetry_and_uses_under_400_mb(backend, tmp_path):
    program = f"""
import sys
network_events = "socket.connect", "socket.getaddrinfo"
sys.addaudithook(lambda event, _: event in network_events and sys.exit(event))
import numpy as np
from stdnet_ros import Detector, Tracker
detector, tracker = Detector(backend={backend!r}), Tracker()
for index in range(10):
    tracker.update(detector.detect(np.zeros((720, 1280, 3), np.uint8), index / 30))
assert not {{"torch", "rclpy", "openvino_telemetry", "onnx"}} & set(sys.modules)
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env={"HOME": str(tmp_path)}
    )
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) * 1024 < 400e6
    assert not list(tmp_path.iterdir())  # the telemetry of both runtimes writes files under HOME
