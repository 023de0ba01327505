"""Sets the Fast DDS profile for large images for the nodes that are launched after it.

Include it before the camera driver. It does nothing if a profile is already set, or if
ROS_LOCALHOST_ONLY is 1, which the profile's UDP transport would override on Humble.
"""

import os

from launch.actions import SetEnvironmentVariable
from launch.substitutions import PathJoinSubstitution
from launch_ros.substitutions import FindPackageShare

from launch import LaunchDescription

FAST_DDS_2_DISTRIBUTIONS = ("humble", "iron", "jazzy")


def generate_launch_description() -> LaunchDescription:
    # The variables that the distribution reads, preferred first. Kilted deprecates the older name.
    variables = ["FASTRTPS_DEFAULT_PROFILES_FILE"]
    if os.environ.get("ROS_DISTRO", "jazzy") not in FAST_DDS_2_DISTRIBUTIONS:
        variables.insert(0, "FASTDDS_DEFAULT_PROFILES_FILE")
    if os.environ.get("ROS_LOCALHOST_ONLY") == "1" or any(name in os.environ for name in variables):
        return LaunchDescription([])
    profile = PathJoinSubstitution([FindPackageShare("stdnet_ros"), "config", "fastdds.xml"])
    return LaunchDescription([SetEnvironmentVariable(variables[0], profile)])
