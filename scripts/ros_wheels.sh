#!/usr/bin/env bash
# Installs the third-party wheels of ROS 2 Jazzy into an existing venv, and builds vision_msgs,
# which has no wheel.
#
#   scripts/ros_wheels.sh VENV_DIRECTORY
set -euo pipefail
scripts=$(cd "$(dirname "$0")" && pwd)
venv=$(cd "${1:?usage: ros_wheels.sh VENV_DIRECTORY}" && pwd)
source "$scripts/common.sh"

pip_install --requirement "$scripts/ros-wheels.txt"
# The wheels' CMake exports name a Python include directory of the machine that built them.
sed -i -E 's#"/opt/python/[^"]*"#""#' "$venv"/share/*/cmake/export_*__rosidl_generator_pyExport.cmake
build_messages vision_msgs "$scripts/vision_msgs"
