#!/usr/bin/env bash
# Prints the path of a usable Python interpreter, or exits with one line that says what to install.
#
#   scripts/find_python.sh [VERSION]
#
# The accepted versions are VERSION; else the sourced ROS 2's version; else the one in
# .python-version or, failing that, the newest older one down to 3.10. If PYTHON is set, it is the
# only candidate.
set -euo pipefail
shopt -s nullglob
readonly MIN_MINOR_VERSION=10
default_version=$(< "$(dirname "$0")/../.python-version")

# The Python versions for which AMENT_PREFIX_PATH holds rclpy.
list_ros_versions() {
  local prefix directory
  for prefix in "${ros_prefixes[@]}"; do
    for directory in "$prefix"/{,local/}lib/python3.*/*-packages/rclp[y]; do
      directory=${directory%/*-packages/rclpy}
      echo "${directory##*/python}"
    done
  done
}

# The paths that may be Python $1, best first. pyenv's shims run only the selected version, so its
# installed versions are listed too.
list_candidates() {
  if [ -n "${PYTHON:-}" ]; then
    echo "$PYTHON"
    return
  fi
  local prefix
  for prefix in "${ros_prefixes[@]}" ${ros_prefixes:+/usr}; do
    echo "$prefix/bin/python$1"
  done
  type -ap "python$1" python3 || true
  printf '%s\n' "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/$1".*/bin/python3
}

# Prints the executable behind the command $1 if it is Python $2 and can create a venv with pip.
resolve_interpreter() {
  "$1" -I -c '
import ensurepip, sys, sysconfig
if sysconfig.get_python_version() != sys.argv[1] or sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(1)
print(sys.executable)' "$2" 2> /dev/null < /dev/null
}

ros_prefixes=()
if [ $# -gt 0 ]; then
  versions=("$1")
  requirement="Python $1 with venv"
elif [ -n "${ROS_DISTRO:-}" ]; then
  IFS=: read -ra ros_prefixes <<< "${AMENT_PREFIX_PATH:-}"
  mapfile -t versions < <(list_ros_versions)
  if [ ${#versions[@]} -eq 0 ]; then
    echo "error: ROS_DISTRO is $ROS_DISTRO, but AMENT_PREFIX_PATH has no rclpy;" \
      "install ros-$ROS_DISTRO-rclpy and source /opt/ros/$ROS_DISTRO/setup.bash" >&2
    exit 1
  fi
  requirement="Python ${versions[0]} with venv, which ROS 2 $ROS_DISTRO is built for"
else
  mapfile -t versions < <(seq --format 3.%g "${default_version#3.}" -1 $MIN_MINOR_VERSION)
  requirement="Python 3.$MIN_MINOR_VERSION to $default_version with venv"
fi

for version in "${versions[@]}"; do
  while read -r candidate; do
    if resolve_interpreter "$candidate" "$version"; then
      exit 0
    fi
  done < <(list_candidates "$version")
done

version=${versions[0]}
remedy="\`apt install python$version-venv python$version-dev\`"
[ ${#ros_prefixes[@]} -gt 0 ] || remedy+=" or \`pyenv install $version\`"
problem="found no"
[ -z "${PYTHON:-}" ] || problem="$PYTHON is not"
echo "error: $problem $requirement; install it with $remedy" >&2
exit 1
