#!/usr/bin/env bash
# Adds ROS 2 to a JetPack image and builds the workspace in the current directory. The image's
# NumPy, OpenCV and TensorRT are not replaced.
#
#   install.sh ROS_DISTRO CUDA_EXTRA
set -eo pipefail
ros_distro=$1
cuda_extra=$2
export DEBIAN_FRONTEND=noninteractive

apt-get update
apt-get install -y --no-install-recommends build-essential ca-certificates curl python3-dev python3-venv
keyring=/usr/share/keyrings/ros.gpg
curl --fail --location --output "$keyring" https://raw.githubusercontent.com/ros/rosdistro/master/ros.key
source /etc/os-release
echo "deb [signed-by=$keyring] http://packages.ros.org/ros2/ubuntu $VERSION_CODENAME main" \
  > /etc/apt/sources.list.d/ros.list
apt-get update
packages=("ros-$ros_distro-"{ros-base,vision-msgs} python3-colcon-common-extensions)
/usr/bin/python3 -c 'import cv2' || packages+=(python3-opencv)
apt-get install -y --no-install-recommends --no-upgrade --no-remove "${packages[@]}"
rm -r /var/lib/apt/lists/*

source "/opt/ros/$ros_distro/setup.bash"
src/stdnet_ros/scripts/ros_venv.sh .venv "$cuda_extra"
.venv/bin/python -m colcon build
