# JetPack 6.1 and 6.2, with ROS 2 Humble. See docs/jetson.md.
# TensorRT loads libnvdla_compiler.so, which the NVIDIA container runtime mounts from the host.
# Install nvidia-l4t-dla-compiler on the host: some JetPack 6.2 installations lack it.
ARG BASE=nvcr.io/nvidia/l4t-jetpack:r36.4.0
FROM $BASE
COPY . /workspace/src/stdnet_ros
WORKDIR /workspace
RUN src/stdnet_ros/docker/install.sh humble cuda12
ENTRYPOINT ["bash", "-c", "source /workspace/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "stdnet_ros", "stdnet.launch.py"]
