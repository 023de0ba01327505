"""Helpers for the tests that install the project as a user does."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
# The interpreter from which the running venv was created.
BASE_PYTHON = Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info))


def run_command(*command, **options):
    """Runs `command`, asserts that it succeeds, and returns its stdout."""
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=1800, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def create_user_environment():
    """Returns os.environ without the variables that refer to the test suite or its venv."""
    pattern = "STDNET_|VIRTUAL_ENV$|PYTHON$|_ROS_WHEELS_"
    if "ROS_DISTRO" not in os.environ:
        pattern += "|(PYTHON|AMENT_PREFIX_|LD_LIBRARY_)PATH$"
    environment = {name: value for name, value in os.environ.items() if not re.match(pattern, name)}
    search_path = [path for path in os.get_exec_path() if Path(path) != Path(sys.prefix, "bin")]
    return environment | {"PATH": os.pathsep.join(search_path)}


def copy_source_tree(destination):
    """Copies the files that a commit of the working tree would contain, preserving symlinks."""
    options = ["-z", "--cached", "--others", "--exclude-standard"]
    for name in filter(None, run_command("git", "ls-files", *options, cwd=ROOT).split("\0")):
        if os.path.lexists(ROOT / name):
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, destination / name, follow_symlinks=False)


def find_missing_package_files(package_directory):
    """Returns the source package's files, data included, that `package_directory` lacks."""
    tracked_files = run_command("git", "ls-files", cwd=ROOT / "stdnet_ros").splitlines()
    tracked_files.remove("io/msg")  # a symlink to the msg directory
    tracked_files += [f"io/msg/{path.name}" for path in ROOT.glob("msg/*.msg")]
    return [name for name in tracked_files if not (package_directory / name).is_file()]


def read_mot_file(path):
    """Returns the ids, the (N, 2) zero-based box centres and the scores of a MOTChallenge file."""
    rows = np.loadtxt(path, delimiter=",", usecols=range(1, 7), ndmin=2)
    return rows[:, 0], rows[:, 1:3] - 1 + rows[:, 3:5] / 2, rows[:, 5]


def assert_every_aircraft_detected(centres, labels_path):
    """Asserts that at least 5 of the (N, 2) `centres` lie within 3 px of each labelled path."""
    ids, label_centres, _ = read_mot_file(labels_path)
    distances = np.linalg.norm(np.asarray(centres)[:, None] - label_centres, axis=2)
    counts = [np.sum(distances[:, ids == aircraft].min(axis=1) < 3) for aircraft in np.unique(ids)]
    assert min(counts) >= 5, f"detections per aircraft: {counts}"
