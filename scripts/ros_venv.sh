#!/usr/bin/env bash
# Creates a venv for the sourced ROS 2. It uses that distribution's Python and the system's packages,
# including NumPy and OpenCV, and adds the other dependencies of stdnet_ros.
#
#   scripts/ros_venv.sh VENV_DIRECTORY [EXTRA...]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$(realpath --canonicalize-missing --no-symlinks "${1:?usage: ros_venv.sh VENV_DIRECTORY [EXTRA...]}")
shift
source "$root/scripts/common.sh"

# Before ROS 2 is sourced, assume the Python that its Debian packages are built for.
[ -n "${ROS_DISTRO:-}" ] || export PYTHON=${PYTHON:-/usr/bin/python3}
python=$("$root/scripts/find_python.sh")

"$python" -c 'import cv2, numpy' 2> /dev/null || {
  echo "error: $python lacks NumPy or OpenCV; run: rosdep install --from-paths $root --ignore-src" >&2
  exit 1
}
"$python" -m venv --system-site-packages "$venv"
touch "$venv/COLCON_IGNORE"
pip_install --upgrade pip tomli

# colcon does not tell CMake which interpreter runs it. This start-up hook does; see CMakeLists.txt.
echo 'import os, sys; os.environ["STDNET_PYTHON"] = sys.executable' \
  > "$(get_site_packages)/stdnet_ros_python.pth"

# NumPy is pinned to its minor version only: ONNX Runtime requires 1.21.6, Ubuntu 22.04 has 1.21.5.
"$venv/bin/python" - "$root/pyproject.toml" "$@" > "$venv/requirements.txt" <<'PYTHON'
import sys

import numpy
import tomli

with open(sys.argv[1], "rb") as file:
    project = tomli.load(file)["project"]
requirements = project["dependencies"]
for extra in sys.argv[2:]:
    requirements += project["optional-dependencies"][extra]
print(*(requirement for requirement in requirements if "opencv" not in requirement), sep="\n")
print(f"numpy=={numpy.__version__.rpartition('.')[0]}.*")
PYTHON
pip_install --requirement "$venv/requirements.txt"
