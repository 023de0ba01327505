"""Launches the detector node."""

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.substitutions import FindPackageShare

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    config = PathJoinSubstitution([FindPackageShare("stdnet_ros"), "config", "stdnet.yaml"])
    dds_launch = PathJoinSubstitution([FindPackageShare("stdnet_ros"), "launch", "dds.launch.py"])
    return LaunchDescription(
        [
            IncludeLaunchDescription(PythonLaunchDescriptionSource(dds_launch)),
            DeclareLaunchArgument("image", default_value="image", description="Image topic"),
            DeclareLaunchArgument("namespace", default_value="", description="Node namespace"),
            DeclareLaunchArgument(
                "params_file", default_value=config, description="Parameter file"
            ),
            DeclareLaunchArgument("use_sim_time", default_value="false", description="Use /clock"),
            Node(
                package="stdnet_ros",
                executable="detector",
                namespace=LaunchConfiguration("namespace"),
                ros_arguments=["--params-file", LaunchConfiguration("params_file")],
                parameters=[{"use_sim_time": LaunchConfiguration("use_sim_time")}],
                remappings=[("image", LaunchConfiguration("image"))],
                output="screen",
                respawn=True,
                respawn_delay=1.0,
            ),
        ]
    )
