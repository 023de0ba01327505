#!/usr/bin/env bash
# Sets up .venv for the Makefile: an editable install of this checkout, its messages, and the Jazzy
# wheels if no ROS 2 is sourced.
#
#   scripts/develop.sh [EXTRA...]
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh
venv=$PWD/.venv
ros_source=${ROS_DISTRO:-wheels}

exit_with_error() {
  echo "error: $1" >&2
  exit 1
}

if [ -f "$venv/ros" ] && [ "$(< "$venv/ros")" != "$ros_source" ]; then
  exit_with_error ".venv uses ROS '$(< "$venv/ros")', but this shell has '$ros_source'; remove .venv"
fi
if [ "$ros_source" = wheels ] && [ "$(uname -sm)" != "Linux x86_64" ]; then
  exit_with_error "the ROS wheels need Linux on x86-64; source ROS 2 Humble or Jazzy first"
fi

# An existing venv keeps its interpreter if that is supported. Otherwise it is recreated, provided
# that this script created it.
if ! python=$(PYTHON=$venv/bin/python scripts/find_python.sh 2> /dev/null); then
  python=$(scripts/find_python.sh)
  if [ -f "$venv/pyvenv.cfg" ]; then
    [ -f "$venv/ros" ] || exit_with_error ".venv has an unsupported Python; remove .venv"
    rm -r "$venv"
  fi
fi
python_version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
[ -f "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ] ||
  exit_with_error "$python has no C headers; install them with \`apt install python$python_version-dev\`"
command -v "${CXX:-c++}" > /dev/null ||
  exit_with_error "found no C++ compiler; install one with \`apt install build-essential\`"

# Extras are installed one at a time: torch pins the CUDA toolkit, and given both extras at once pip
# would downgrade torch to keep the newest toolkit that the test extra allows.
echo "installing into .venv, with Python $python_version and ROS from: $ros_source"
if [ "$ros_source" = wheels ]; then
  [ -f "$venv/pyvenv.cfg" ] || "$python" -m venv "$venv"
  touch "$venv/COLCON_IGNORE"
  echo "$ros_source" > "$venv/ros"
  pip_install --upgrade pip
  for extra in "${@:-}"; do
    pip_install --editable ".${extra:+[$extra]}"
  done
  scripts/ros_wheels.sh "$venv"
else
  for extra in "${@:-}"; do
    scripts/ros_venv.sh "$venv" ${extra:+"$extra"}
  done
  echo "$ros_source" > "$venv/ros"
  "$venv/bin/python" -c 'import vision_msgs' 2> /dev/null ||
    exit_with_error "vision_msgs is missing; run: rosdep install --from-paths . --ignore-src"
  pip_install --no-deps --editable .
fi
# The reference implementation of the tracking metrics. Its dependency on opencv-python would
# conflict with the installed OpenCV.
if [[ " $* " = *" test "* ]]; then
  pip_install --no-deps trackeval tabulate
fi
# Without the checkout on sys.path, the generated messages' directory would shadow the source.
echo "$PWD" > "$(get_site_packages)/stdnet_ros_checkout.pth"
build_messages stdnet_ros . -DSTDNET_MESSAGES_ONLY=ON
