"""Launches one detector for a front and a rear camera, and one tracker per camera.

Copy this file and edit MOUNT_YAWS_DEG for other camera arrangements.
"""

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.substitutions import FindPackageShare

from launch import LaunchDescription

MOUNT_YAWS_DEG = {"front": 0.0, "rear": 180.0}


def generate_launch_description() -> LaunchDescription:
    config = PathJoinSubstitution([FindPackageShare("stdnet_ros"), "config", "stdnet.yaml"])
    node_options = {
        "package": "stdnet_ros",
        "output": "screen",
        "respawn": True,
        "respawn_delay": 1.0,
    }
    params_file = LaunchConfiguration("params_file")
    use_sim_time = LaunchConfiguration("use_sim_time")
    dds_launch = PathJoinSubstitution([FindPackageShare("stdnet_ros"), "launch", "dds.launch.py"])
    return LaunchDescription(
        [
            IncludeLaunchDescription(PythonLaunchDescriptionSource(dds_launch)),
            *(
                DeclareLaunchArgument(
                    name, default_value=f"/{name}/image", description="Image topic"
                )
                for name in MOUNT_YAWS_DEG
            ),
            DeclareLaunchArgument(
                "attitude",
                default_value="/attitude",
                description="Imu, Odometry or PoseStamped topic",
            ),
            DeclareLaunchArgument(
                "params_file", default_value=config, description="Parameter file"
            ),
            DeclareLaunchArgument("use_sim_time", default_value="false", description="Use /clock"),
            Node(
                **node_options,
                executable="detector",
                name="detector",
                namespace="/",
                parameters=[
                    params_file,
                    {"cameras": " ".join(MOUNT_YAWS_DEG), "use_sim_time": use_sim_time},
                ],
                remappings=[
                    (f"{name}/image", LaunchConfiguration(name)) for name in MOUNT_YAWS_DEG
                ],
            ),
            *(
                Node(
                    **node_options,
                    executable="tracker",
                    name="tracker",
                    namespace=name,
                    parameters=[params_file, {"mount_yaw": yaw, "use_sim_time": use_sim_time}],
                    remappings=[
                        ("image", LaunchConfiguration(name)),
                        ("attitude", LaunchConfiguration("attitude")),
                    ],
                )
                for name, yaw in MOUNT_YAWS_DEG.items()
            ),
        ]
    )
