"""The GPU backends, through the public API and the commands."""

import fcntl
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from stdnet_ros import Detector, StdnetError
from stdnet_ros.errors import GpuError

SIZE = 640, 360
DEVICE_CLASS = "stdnet_ros.inference.cuda.device.Device"


@pytest.fixture(scope="session")
def session_cache(tmp_path_factory):
    pytest.importorskip("tensorrt")
    directory = tmp_path_factory.mktemp("engines")
    Detector(backend="tensorrt", engine_cache=str(directory)).prepare(*SIZE)
    return directory


@pytest.fixture
def engine_cache(session_cache, tmp_path):
    """A private engine cache that holds the FP16 engines for SIZE."""
    return shutil.copytree(session_cache, tmp_path / "engines")


@pytest.fixture(params=["tensorrt", "torch"])
def gpu_backend(request):
    module = pytest.importorskip(request.param)
    if request.param == "torch" and not module.cuda.is_available():
        pytest.skip("torch has no GPU")
    return request.param


def assert_detections_match(first, second, max_box_error, max_score_error):
    """Each detection over 0.5 in either result has a counterpart in the other one."""
    for source, target in (first, second), (second, first):
        for index in np.flatnonzero(source.scores > 0.5):
            box_errors = np.abs(target.boxes - source.boxes[index]).max(1)
            assert box_errors.min(initial=np.inf) <= max_box_error
            score = target.scores[box_errors.argmin()]
            assert score == pytest.approx(source.scores[index], abs=max_score_error)


def assert_matches_cpu(detector, frames, max_box_error=0.5, max_score_error=0.05):
    reference, confident_count = Detector(backend="onnxruntime", precision="fp32"), 0
    for frame in frames[:8]:
        expected = reference.detect(frame.image, frame.stamp)
        actual = detector.detect(frame.image, frame.stamp)
        assert not actual.info.degraded
        assert_detections_match(actual, expected, max_box_error, max_score_error)
        confident_count += np.count_nonzero(expected.scores > 0.8)
    assert confident_count >= 8


@pytest.mark.parametrize(
    ("precision", "tolerances"), [("fp32", (0.1, 0.01)), ("auto", (0.5, 0.05))]
)
def test_lite_matches_the_cpu_on_any_thread(
    gpu_backend, precision, tolerances, simulated_frames, tmp_path
):
    detector = Detector(backend=gpu_backend, precision=precision, engine_cache=str(tmp_path))
    detector.prepare(*SIZE)
    with ThreadPoolExecutor() as pool:
        pool.submit(assert_matches_cpu, detector, simulated_frames, *tolerances).result()


@pytest.mark.parametrize("name", ["stdnet-c2", "tinydet-s"])
def test_two_stage_models_match_the_cpu(
    gpu_backend, name, overfitted_bundle, tmp_path, monkeypatch
):
    from tiny_models import BOXES, TRAINING_IMAGE

    from stdnet_ros.inference.cuda.device import Device

    kernel_names, launch_kernel = [], Device.launch_kernel

    def record_launch(device, kernel_name, *arguments):
        kernel_names.append(kernel_name)
        launch_kernel(device, kernel_name, *arguments)

    detector = Detector(overfitted_bundle(name), backend=gpu_backend, engine_cache=str(tmp_path))
    detector.prepare(*TRAINING_IMAGE.shape[1::-1])
    monkeypatch.setattr(Device, "launch_kernel", record_launch)
    actual = detector.detect(TRAINING_IMAGE, 0.0)
    expected = Detector(overfitted_bundle(name), backend="onnxruntime").detect(TRAINING_IMAGE, 0.0)
    assert not actual.info.degraded
    assert kernel_names == ["gather_regions"] * (name == "stdnet-c2")
    assert np.count_nonzero(expected.scores > 0.5) >= len(BOXES)
    assert_detections_match(actual, expected, max_box_error=1, max_score_error=0.05)


def test_int8_after_calibration(
    run_cli_subprocess, engine_cache, video, simulated_frames, tmp_path
):
    assert run_cli_subprocess("calibrate", video, "--out", "calibrated").returncode == 0
    flags = "--size", "640x360", "--precision", "int8", "--engine-cache", engine_cache
    result = run_cli_subprocess("export", "calibrated", "--build", *flags)
    assert result.returncode == 0, result.stderr
    assert "self-test passed" in result.stderr
    detector = Detector(tmp_path / "calibrated", precision="int8", engine_cache=str(engine_cache))
    assert detector.backend == "tensorrt"
    assert_matches_cpu(detector, simulated_frames, max_box_error=1, max_score_error=0.15)


def test_int8_without_calibration_uses_the_cpu_stages(engine_cache):
    with pytest.raises(StdnetError, match="stdnet calibrate"):
        Detector(backend="tensorrt", precision="int8")
    detector = Detector(precision="int8", engine_cache=str(engine_cache))
    assert "stdnet calibrate" in detector.gpu_unused
    assert "(int8" in str(detector)


def test_auto_runs_cached_engines_as_one_graph(engine_cache, simulated_frames, monkeypatch, caplog):
    detector = Detector(engine_cache=str(engine_cache))
    detector.prepare(*SIZE, wait=False)
    assert detector.backend == "tensorrt"
    monkeypatch.delattr(f"{DEVICE_CLASS}.launch_kernel")
    assert_matches_cpu(detector, simulated_frames)
    assert not caplog.records


def test_a_failed_capture_falls_back_to_launches(engine_cache, simulated_frames, monkeypatch):
    monkeypatch.setattr(f"{DEVICE_CLASS}.capture_graph", lambda *_: None)
    assert_matches_cpu(Detector(engine_cache=str(engine_cache)), simulated_frames)


def test_a_new_size_runs_on_the_cpu_until_its_engines_are_built(engine_cache, simulated_frames):
    detector = Detector(engine_cache=str(engine_cache))
    image = simulated_frames[0].image[:357, :633]
    with next(engine_cache.glob("*/lock")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # blocks the build
        before = detector.detect(image, 0.0)
    assert "633x357 runs on the CPU: its engines are being built" in before.info.degraded
    for index in range(1, 100_000):
        if not (after := detector.detect(image, index / 30)).info.degraded:
            break
        assert "being built" in after.info.degraded
    assert np.abs(after.boxes - before.boxes[0]).max(1).min() < 1


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-1000])


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def erase_plan_headers(path):
    """Keeps the archive valid, but makes TensorRT reject the plans, as after an upgrade."""
    with zipfile.ZipFile(path) as archive:
        plans = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, plan in plans.items():
            archive.writestr(name, bytes(32) + plan[32:])


@pytest.mark.parametrize("corrupt_file", [truncate_file, flip_bit, erase_plan_headers])
def test_a_corrupt_engine_is_rebuilt(engine_cache, corrupt_file, simulated_frames):
    corrupt_file(next(engine_cache.glob("*/*.zip")))
    detector = Detector(backend="tensorrt", engine_cache=str(engine_cache))
    assert "being built" in detector.detect(simulated_frames[0].image, 0.0).info.degraded
    detector.prepare(*SIZE)
    assert not detector.detect(simulated_frames[1].image, 0.1).info.degraded


def test_the_cache_key_and_the_self_test(engine_cache, device, monkeypatch):
    from stdnet_ros.inference.cuda import engines
    from stdnet_ros.inference.cuda.engine_cache import EngineSet

    def create_engine_set(**settings):
        detector = Detector(engine_cache=str(engine_cache), **settings)
        return EngineSet(device, detector.bundle, detector.options, SIZE)

    def build_with_zero_weights(graph, timings, report, build_engine=engines.build_engine):
        model = onnx.load_from_string(graph)
        model.graph.initializer[0].raw_data = bytes(len(model.graph.initializer[0].raw_data))
        return build_engine(model.SerializeToString(), timings, report)

    assert create_engine_set().path.exists()
    assert not create_engine_set(regions=9).path.exists()
    assert not create_engine_set(precision="fp32").path.exists()
    monkeypatch.setattr(engines, "VERSION", "99.0")
    monkeypatch.setattr(engines, "build_engine", build_with_zero_weights)
    with pytest.raises(StdnetError, match="self-test failed: the network missed"):
        create_engine_set().build_engines(print)
    assert create_engine_set().load_pipeline() is None


@pytest.mark.usefixtures("session_cache")
def test_a_failed_build_raises_for_tensorrt_and_degrades_for_auto(tmp_path, simulated_frames):
    (tmp_path / "file").touch()
    with pytest.raises(StdnetError, match="Not a directory"):
        Detector(backend="tensorrt", engine_cache=str(tmp_path / "file")).prepare(*SIZE)
    detector = Detector(engine_cache=str(tmp_path / "file"))
    detector.prepare(*SIZE)
    detections = detector.detect(simulated_frames[0].image, 0.0)
    assert "Not a directory" in detections.info.degraded
    assert detections.scores[0] > 0.8


def test_a_gpu_failure_loses_no_frame(engine_cache, simulated_frames, monkeypatch):
    def raise_gpu_error(_):
        raise GpuError("CUDA_ERROR_ILLEGAL_ADDRESS")

    detector = Detector(engine_cache=str(engine_cache))
    assert not detector.detect(simulated_frames[0].image, 0.0).info.degraded
    monkeypatch.setattr(f"{DEVICE_CLASS}.synchronize", raise_gpu_error)
    detections = detector.detect(simulated_frames[1].image, 0.1)
    assert "ILLEGAL_ADDRESS" in detections.info.degraded
    assert detections.scores[0] > 0.8


def test_doctor_runs_the_self_test_on_tensorrt(run_cli_subprocess, engine_cache):
    result = run_cli_subprocess("doctor", "--size", "640x360", "--engine-cache", engine_cache)
    assert result.returncode == 0, result.stdout + result.stderr
    (line,) = [line for line in result.stdout.splitlines() if line.startswith("tensorrt:")]
    assert "self-test passed" in line


def test_a_gpu_backend_runs_the_verifier(gpu_backend, verifier_bundle, simulated_frames, tmp_path):
    detector = Detector(verifier_bundle, backend=gpu_backend, engine_cache=str(tmp_path))
    reference = Detector(verifier_bundle, backend="onnxruntime", precision="fp32")
    detector.prepare(*SIZE)
    for frame in simulated_frames[:4]:
        actual, expected = (run.detect(frame.image, frame.stamp) for run in (detector, reference))
        assert not actual.info.degraded
        assert_detections_match(actual, expected, 0.5, 0.05)
        assert actual.class_scores[0].sum() == pytest.approx(1)
