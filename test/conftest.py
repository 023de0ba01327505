"""Shared fixtures. Outside acceptance/, the model `stdnet-lite` is the fixed network in data/."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from stdnet_ros import Detector
from stdnet_ros.cli import main
from stdnet_ros.inference.bundle import WEIGHTS, Bundle, write_bundle
from stdnet_ros.sim.flight import Flight, FlightSettings

MODEL_DIRECTORY = Path(__file__).resolve().parent / "data" / "models"

os.environ["STDNET_MODEL_DIR"] = str(MODEL_DIRECTORY)  # subprocesses and nodes inherit it
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def fixed_bundle():
    """The directory of the fixed network, which retraining does not change."""
    return MODEL_DIRECTORY / "stdnet-lite"


@pytest.fixture(scope="session")
def loaded_detector(fixed_bundle):
    return Detector(fixed_bundle)


@pytest.fixture
def detector(loaded_detector):
    loaded_detector.reset()
    return loaded_detector


@pytest.fixture(scope="session")
def flight():
    return Flight(FlightSettings(seed=3, width=640, height=360, seconds=2, rate=15, aircraft=2))


@pytest.fixture(scope="session")
def simulated_frames(flight):
    return list(flight)


@pytest.fixture(scope="session")
def video(flight, tmp_path_factory):
    """The flight as flight.mp4, with its labels in flight.txt."""
    from stdnet_ros.sim import export  # test/gpu must load without av and rosbags

    path = tmp_path_factory.mktemp("video") / "flight.mp4"
    export.write_flight_video(flight, path)
    return path


@pytest.fixture(scope="session")
def bag(flight, tmp_path_factory):
    """The flight as a bag, with its calibration, attitude and ground truth."""
    from stdnet_ros.sim import export  # test/gpu must load without av and rosbags

    path = tmp_path_factory.mktemp("bags") / "flight"
    export.write_flight_bag(flight, path)
    return path


@pytest.fixture(scope="session")
def overfitted_bundle(tmp_path_factory):
    """A function that returns the bundle of the named architecture, overfitted to one image."""
    tiny_models = pytest.importorskip("tiny_models", reason="training needs torch")
    # The environment shares the directory with other pytest processes, such as the GPU tests'.
    default_directory = str(tmp_path_factory.mktemp("overfitted"))
    cache = Path(os.environ.setdefault("STDNET_TEST_BUNDLES", default_directory))

    def get_bundle(name):
        with (cache / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # another process may be training the same model
            if not (cache / name).exists():
                tiny_models.train_overfitted_bundle(name, cache / name)
        return cache / name

    return get_bundle


@pytest.fixture(scope="session")
def halmstad_directory():
    directory = Path(__file__).parents[2] / "shared" / "data" / "halmstad" / "val"
    if not directory.is_dir():
        pytest.skip("the Halmstad clips are not in ../shared/data")
    return directory


@pytest.fixture
def run_cli_subprocess(tmp_path):
    """A function that runs `stdnet` in a subprocess, in `tmp_path`."""

    def run(*arguments):
        command = [sys.executable, "-m", "stdnet_ros", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)

    return run


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """A function that runs `stdnet` in this process, in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(list(map(str, arguments)))
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(returncode=status, stdout=stdout, stderr=stderr)

    return run


@pytest.fixture(scope="session")
def float_bundle(fixed_bundle, tmp_path_factory):
    """The directory of a copy of the fixed network without its INT8 stages."""
    bundle, directory = Bundle.open(fixed_bundle), tmp_path_factory.mktemp("float_bundle")
    files = {name: bundle.read_file(name) for name in (*bundle.stages, WEIGHTS)}
    write_bundle(directory, files, bundle.card)
    return directory


@pytest.fixture(scope="session")
def verifier_bundle(fixed_bundle, tmp_path_factory):
    """The directory of a copy of the fixed network with a verifier of seeded random weights."""
    torch = pytest.importorskip("torch")
    from stdnet_ros.models.verifier import VerifierNetwork
    from stdnet_ros.training.export import export_verifier

    torch.manual_seed(0)
    model = VerifierNetwork().eval()
    model.head[2].weight.data *= 10  # so that the outputs depend visibly on the input
    model.head[2].bias.data[0] = 2
    bundle, directory = Bundle.open(fixed_bundle), tmp_path_factory.mktemp("verifier_bundle")
    files = bundle.read_all_files() | export_verifier(model)
    write_bundle(directory, files, bundle.card | {"verifier": {}})
    return directory
