"""Launches the detector and the tracker for one camera. Accepts the arguments of both."""

from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import PathJoinSubstitution
from launch_ros.substitutions import FindPackageShare

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    directory = PathJoinSubstitution([FindPackageShare("stdnet_ros"), "launch"])
    return LaunchDescription(
        [
            IncludeLaunchDescription(
                PythonLaunchDescriptionSource([directory, "/detector.launch.py"])
            ),
            IncludeLaunchDescription(
                PythonLaunchDescriptionSource([directory, "/tracker.launch.py"])
            ),
        ]
    )
