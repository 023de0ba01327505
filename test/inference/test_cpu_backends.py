"""The CPU backends: their agreement, the precision setting, and machines with offline cores."""

import os
import subprocess
import sys

import numpy as np
import pytest

from stdnet_ros import Detector, StdnetError
from stdnet_ros.core.boxes import get_sizes
from stdnet_ros.inference.backends.cpu_topology import find_offline_core_fault
from stdnet_ros.inference.bundle import Bundle, write_bundle

ABORTING_MODULE = """
import os, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
os.abort()
"""
SELF_TEST_ON_AARCH64 = """
import pathlib, platform, sys
from stdnet_ros import Detector
from stdnet_ros.inference.backends import cpu_topology

platform.machine = lambda: "aarch64"
cpu_topology.CPU_DIRECTORY = pathlib.Path(sys.argv[1])
detector = Detector()
detector.self_test(128, 64)
print(detector.backend)
Detector(backend="onnxruntime")
"""


def compare_with_fp32(detector, frames):
    """Rows of corner error, score error, score and longer side.

    There is one for every detection that could start a track, in either of the two outputs.
    """
    reference, rows = Detector(backend="onnxruntime", precision="fp32"), []
    for frame in frames:
        results = [model.detect(frame.image, frame.stamp) for model in (reference, detector)]
        for first, second in results, results[::-1]:
            for box, score in zip(first.boxes, first.scores, strict=True):
                if score >= detector.thresholds.start_score:
                    errors = np.abs(second.boxes - box).max(1)
                    score_error = abs(second.scores[errors.argmin()] - score)
                    rows.append((errors.min(), score_error, score, get_sizes(box).max()))
    assert len(rows) >= 2 * len(frames)
    return np.array(rows).T


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_fp32_backends_agree(backend, simulated_frames):
    pytest.importorskip(backend)
    detector = Detector(backend=backend, precision="fp32")
    corner_errors, score_errors, _, _ = compare_with_fp32(detector, simulated_frames)
    assert corner_errors.max() <= 0.01
    assert score_errors.max() <= 0.001


@pytest.mark.parametrize(
    ("backend", "precision", "max_score_error"),
    [("openvino", "bf16", 0.05), ("openvino", "int8", 0.15), ("onnxruntime", "int8", 0.15)],
)
def test_reduced_precision_agrees_with_fp32(backend, precision, max_score_error, simulated_frames):
    module = pytest.importorskip(f"stdnet_ros.inference.backends.{backend}")
    if precision == "bf16" and not module.has_bf16():
        pytest.skip("this CPU has no bf16 instructions")
    detector = Detector(backend=backend, precision=precision)
    corner_errors, score_errors, scores, sides = compare_with_fp32(detector, simulated_frames)
    # Rounding can move a peak to the neighbouring cell or level, which regresses another box. That
    # error grows with the object, so the smallest objects have the tightest bound. The 6% is for
    # weak boxes of about 400 px, which are regressed on a coarse level and differ by up to 5.3%.
    assert corner_errors[(sides <= 8) & (scores > 0.8)].max() <= 0.5
    assert corner_errors[scores > 0.8].max() <= 1
    assert (corner_errors <= np.maximum(1, 0.06 * sides)).all()
    assert np.median(corner_errors) <= 0.25
    assert score_errors[scores > 0.8].max() <= max_score_error
    # The sigmoid is steepest at 0.5, where the same logit error moves a score 1.56 times as far as
    # at 0.8. The median guards against a general loss of accuracy.
    assert score_errors.max() <= 1.56 * max_score_error
    assert np.median(score_errors) <= 0.02


@pytest.mark.parametrize("backend", ["auto", "openvino", "onnxruntime", "torch"])
def test_the_precision_that_auto_reports_can_be_requested(backend, simulated_frames):
    if backend != "auto":
        pytest.importorskip(backend)
    automatic = Detector(backend=backend)
    assert automatic.precision == ("fp32" if backend == "torch" else "int8")
    explicit = Detector(backend=backend, precision=automatic.precision)
    image = simulated_frames[0].image
    assert np.array_equal(explicit.detect(image, 0).scores, automatic.detect(image, 0).scores)


def test_an_unavailable_precision_names_its_requirement(fixed_bundle, tmp_path):
    bundle = Bundle.open(fixed_bundle)
    write_bundle(tmp_path, {file: bundle.read_file(file) for file in bundle.stages}, bundle.card)
    with pytest.raises(StdnetError, match="stdnet calibrate"):
        Detector(tmp_path, precision="int8")
    with pytest.raises(StdnetError, match="needs backend openvino"):
        Detector(backend="onnxruntime", precision="bf16")


@pytest.fixture
def aborting_onnxruntime(tmp_path, monkeypatch):
    """Child processes import an `onnxruntime` that aborts, as some aarch64 releases do."""
    (tmp_path / "onnxruntime.py").write_text(ABORTING_MODULE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def write_sysfs(directory, online):
    (directory / "online").write_text(f"{online}\n")
    (directory / "present").write_text("0-11\n")
    return directory


@pytest.mark.usefixtures("aborting_onnxruntime")
@pytest.mark.parametrize(("machine", "online"), [("aarch64", "0-11"), ("x86_64", "0-7")])
def test_onnxruntime_is_not_probed_on_other_machines(machine, online, tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert not find_offline_core_fault(write_sysfs(tmp_path, online))
    assert not find_offline_core_fault(tmp_path / "missing")


def test_a_release_that_tolerates_offline_cores_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert not find_offline_core_fault(write_sysfs(tmp_path, "0-7"))


@pytest.mark.usefixtures("aborting_onnxruntime")
def test_a_board_with_offline_cores_runs_and_passes_the_self_test(tmp_path):
    command = [sys.executable, "-c", SELF_TEST_ON_AARCH64, write_sysfs(tmp_path, "0-7")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert result.stdout.split() == ["onnx_reference"], result.stderr
    assert result.returncode == 1  # from the explicit request for onnxruntime, not from a signal
    error = result.stderr.splitlines()[-1]
    assert "BackendUnavailable" in error
    assert "0-7 of 0-11" in error
    assert "nvpmodel" in error
