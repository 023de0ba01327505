# The vision_msgs 4.1 types that this project uses, for the ROS wheels, which lack the package.
# COLCON_IGNORE prevents colcon from overlaying the real package with this one.
cmake_minimum_required(VERSION 3.16)
project(vision_msgs)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)

get_filename_component(definitions_dir ../../stdnet_ros/io/vision_msgs ABSOLUTE)
file(GLOB message_files RELATIVE "${definitions_dir}" "${definitions_dir}/msg/*.msg")
list(TRANSFORM message_files PREPEND "${definitions_dir}:")
rosidl_generate_interfaces(${PROJECT_NAME} ${message_files} DEPENDENCIES geometry_msgs std_msgs)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
