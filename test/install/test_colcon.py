"""The colcon installation, by the commands in docs/install.md, in a workspace outside the checkout.

If no ROS 2 is sourced, a separate installation of the Jazzy wheels replaces /opt/ros/jazzy. Like a
system installation, it has NumPy and OpenCV but none of the other dependencies.
"""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import pytest
from install_utils import (
    BASE_PYTHON,
    ROOT,
    assert_every_aircraft_detected,
    copy_source_tree,
    create_user_environment,
    find_missing_package_files,
    run_command,
)

PROGRAM_DIRECTORY = "install/stdnet_ros/lib/stdnet_ros"
WITH_WORKSPACE = ["bash", "-c", 'source install/setup.bash && exec "$@"', "--"]


def install_ros_wheels(prefix, environment):
    """Installs ROS 2 Jazzy in `prefix`, and returns the variables that its setup.bash would set."""
    run_command(BASE_PYTHON, "-m", "venv", prefix, env=environment)
    libraries = [f"{name}=={version(name)}" for name in ("numpy", "opencv-python-headless")]
    run_command(prefix / "bin/pip", "install", *libraries, env=environment)
    run_command(ROOT / "scripts/ros_wheels.sh", prefix, env=environment)
    (site_packages,) = prefix.glob("lib/python*/site-packages")
    library_directories = [prefix / "lib", *site_packages.glob("ros_*.libs")]
    return {
        "ROS_DISTRO": "jazzy",
        "AMENT_PREFIX_PATH": str(prefix),
        "CMAKE_PREFIX_PATH": str(prefix),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, library_directories)),
        "PATH": f"{prefix / 'bin'}{os.pathsep}{environment['PATH']}",
        "PYTHONPATH": str(site_packages),
    }


@pytest.fixture(scope="module")
def ros_environment(tmp_path_factory):
    """The environment of a shell that has sourced ROS 2, with DDS restricted to localhost."""
    dds_pattern = "ROS_(STATIC_PEERS|DISCOVERY_SERVER|LOCALHOST_ONLY)|FAST(RTPS|DDS)_|CYCLONEDDS_"
    environment = {
        name: value
        for name, value in create_user_environment().items()
        if not re.match(dds_pattern, name)
    }
    if "ROS_DISTRO" not in environment:
        environment |= install_ros_wheels(tmp_path_factory.mktemp("ros"), environment)
    if environment["ROS_DISTRO"] == "humble":
        environment["ROS_LOCALHOST_ONLY"] = "1"
    return environment | {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_DOMAIN_ID": "19",  # the node tests use 20 to 99
        "ROS_LOG_DIR": str(tmp_path_factory.mktemp("ros_logs")),
    }


@pytest.fixture(scope="module")
def workspace(ros_environment, tmp_path_factory):
    """A workspace built by the documented commands, with its sources deleted afterwards."""
    directory = tmp_path_factory.mktemp("workspace")
    copy_source_tree(directory / "src/stdnet_ros")
    blocks = re.findall(r"(?s)```bash\n(.*?)```", (ROOT / "docs/install.md").read_text())
    (script,) = [block for block in blocks if "colcon build" in block]
    # ros_environment replaces the first two commands, and the wheels have no `ros2` command.
    script = re.sub(r"(?m)^(source /opt/ros/|rosdep |ros2 ).*\n", "", script)
    run_command("bash", "-e", "-c", script, cwd=directory, env=ros_environment)
    run_command("rm", "-r", "src", "build", cwd=directory)
    return directory


@contextmanager
def start_program(name, *arguments, **options):
    """Runs an installed program for the duration of the block, and asserts a clean exit."""
    command = [*WITH_WORKSPACE, f"{PROGRAM_DIRECTORY}/{name}", *map(str, arguments)]
    with subprocess.Popen(command, **options) as process:
        try:
            yield
            assert process.poll() is None, f"{name} exited with status {process.returncode}"
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()


@pytest.mark.parametrize("name", ["detector", "tracker", "stdnet"])
def test_shebang_names_the_workspace_venv(workspace, name):
    shebang = (workspace / PROGRAM_DIRECTORY / name).read_text().splitlines()[0]
    assert shebang == f"#!{workspace}/.venv/bin/python"


def test_installed_package_is_complete(workspace):
    (initializer,) = workspace.glob("install/**/*-packages/stdnet_ros/__init__.py")
    assert find_missing_package_files(initializer.parent) == []
    share_directory = workspace / "install/stdnet_ros/share/stdnet_ros"
    for path in (*ROOT.glob("launch/*.py"), *ROOT.glob("config/*")):
        assert (share_directory / path.relative_to(ROOT)).is_file()


def test_installed_programs_detect_and_track(workspace, ros_environment, video):
    options = {"cwd": workspace, "env": ros_environment}
    recorder = Path(__file__).with_name("record_topics.py")
    parameter_file = "install/stdnet_ros/share/stdnet_ros/config/stdnet.yaml"
    with ExitStack() as stack:
        for name in ("detector", "tracker"):
            arguments = ["--ros-args", "--params-file", parameter_file]
            stack.enter_context(start_program(name, *arguments, **options))
        stack.enter_context(start_program("stdnet", "play", video, "--loop", **options))
        output = run_command(*WITH_WORKSPACE, ".venv/bin/python", recorder, **options)
    assert_every_aircraft_detected(json.loads(output.splitlines()[-1]), video.with_suffix(".txt"))
