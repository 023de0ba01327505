"""Reads and writes ROS 1 and ROS 2 bags without a ROS installation."""
