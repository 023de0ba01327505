"""Launches the tracker node, for any publisher of Detection2DArray."""

from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.substitutions import FindPackageShare

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    config = PathJoinSubstitution([FindPackageShare("stdnet_ros"), "config", "stdnet.yaml"])
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "detections", default_value="detections", description="Detection2DArray topic"
            ),
            DeclareLaunchArgument(
                "image", default_value="image", description="Image topic; locates camera_info"
            ),
            DeclareLaunchArgument(
                "attitude",
                default_value="attitude",
                description="Imu, Odometry or PoseStamped topic",
            ),
            DeclareLaunchArgument("namespace", default_value="", description="Node namespace"),
            DeclareLaunchArgument(
                "params_file", default_value=config, description="Parameter file"
            ),
            DeclareLaunchArgument("use_sim_time", default_value="false", description="Use /clock"),
            Node(
                package="stdnet_ros",
                executable="tracker",
                namespace=LaunchConfiguration("namespace"),
                ros_arguments=["--params-file", LaunchConfiguration("params_file")],
                parameters=[{"use_sim_time": LaunchConfiguration("use_sim_time")}],
                remappings=[
                    ("detections", LaunchConfiguration("detections")),
                    ("image", LaunchConfiguration("image")),
                    ("attitude", LaunchConfiguration("attitude")),
                ],
                output="screen",
                respawn=True,
                respawn_delay=1.0,
            ),
        ]
    )
