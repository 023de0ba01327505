"""Interpreter selection, on a PATH that holds only the interpreters that each test creates."""

import shutil
import subprocess

import pytest
from install_utils import BASE_PYTHON, ROOT

DEFAULT_VERSION = (ROOT / ".python-version").read_text().strip()
# Runs the script's `-I -c CODE` probe with the reported version and executable replaced.
FAKE_INTERPRETER = """#!{python} -I
import sys, sysconfig
sysconfig.get_python_version = lambda: "{version}"
sys.executable, code = sys.argv[0], sys.argv[3]
del sys.argv[1:4]
exec(code)
"""


@pytest.fixture
def create_interpreter(tmp_path):
    def write_script(relative_path, version):
        path = tmp_path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(FAKE_INTERPRETER.format(python=BASE_PYTHON, version=version))
        path.chmod(0o755)
        return str(path)

    return write_script


@pytest.fixture
def find_python(tmp_path):
    """Runs the script, and returns its exit status and its single line of output."""
    (tmp_path / "bin").mkdir()
    for name in ("bash", "dirname", "seq"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))

    def run_script(*arguments, **variables):
        environment = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)} | variables
        command = [ROOT / "scripts/find_python.sh", *arguments]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        (line,) = (result.stdout + result.stderr).splitlines()
        return result.returncode, line

    return run_script


def test_prefers_the_default_version_to_python3(find_python, create_interpreter):
    create_interpreter("bin/python3", "3.99")
    create_interpreter("bin/python3.12", "3.12")
    expected = create_interpreter(f"bin/python{DEFAULT_VERSION}", DEFAULT_VERSION)
    assert find_python() == (0, expected)


def test_falls_back_to_the_newest_supported_version(find_python, create_interpreter):
    create_interpreter("bin/python3.10", "3.10")
    expected = create_interpreter("bin/python3", "3.12")
    assert find_python() == (0, expected)


def test_finds_a_pyenv_version_whose_shim_fails(find_python, create_interpreter, tmp_path):
    (tmp_path / "bin/python3.10").symlink_to(shutil.which("false"))
    expected = create_interpreter(".pyenv/versions/3.10.13/bin/python3", "3.10")
    assert find_python("3.10") == (0, expected)


@pytest.mark.parametrize("version", ["3.9", "3.99"])
def test_error_names_the_version_to_install(find_python, create_interpreter, version):
    create_interpreter("bin/python3", version)
    status, message = find_python()
    assert status == 1
    assert f"apt install python{DEFAULT_VERSION}-venv" in message
    assert f"pyenv install {DEFAULT_VERSION}" in message


def test_python_variable_is_the_only_candidate(find_python, create_interpreter):
    create_interpreter("bin/python3", DEFAULT_VERSION)
    supported = create_interpreter("custom/supported", "3.11")
    unsupported = create_interpreter("custom/unsupported", "3.99")
    assert find_python(PYTHON=supported) == (0, supported)
    status, message = find_python(PYTHON=unsupported)
    assert status == 1
    assert f"{unsupported} is not Python 3.10 to {DEFAULT_VERSION}" in message


@pytest.mark.parametrize(
    "layout", ["lib/python{}/site-packages", "local/lib/python{}/dist-packages"]
)
def test_sourced_ros_selects_its_own_version(find_python, create_interpreter, tmp_path, layout):
    version = "3.77"  # not in /usr/bin, which the script also searches
    (tmp_path / "ros" / layout.format(version) / "rclpy").mkdir(parents=True)
    variables = {"ROS_DISTRO": "jazzy", "AMENT_PREFIX_PATH": f"{tmp_path}/overlay:{tmp_path}/ros"}
    create_interpreter("bin/python3", DEFAULT_VERSION)
    status, message = find_python(**variables)
    assert status == 1
    assert f"apt install python{version}-venv" in message
    expected = create_interpreter(f"bin/python{version}", version)
    assert find_python(**variables) == (0, expected)


def test_ros_distro_without_rclpy_is_an_error(find_python):
    status, message = find_python(ROS_DISTRO="humble")
    assert status == 1
    assert "source /opt/ros/humble/setup.bash" in message
