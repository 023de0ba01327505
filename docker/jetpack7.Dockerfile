# JetPack 7.2, with ROS 2 Jazzy. See docs/jetson.md.
# The base image has TensorRT 10.16 and CUDA 13.2. TensorRT 10.13 cannot build engines for Orin.
ARG BASE=nvcr.io/nvidia/tensorrt:26.04-py3
FROM $BASE
COPY . /workspace/src/stdnet_ros
WORKDIR /workspace
RUN src/stdnet_ros/docker/install.sh jazzy cuda13
ENTRYPOINT ["bash", "-c", "source /workspace/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "stdnet_ros", "stdnet.launch.py"]
