cmake_minimum_required(VERSION 3.16)
project(stdnet_ros)

option(STDNET_MESSAGES_ONLY "Install no Python source, for use with an editable pip install" OFF)

# ament searches PATH for python3, whichever interpreter runs colcon. A venv created by
# scripts/ros_venv.sh exports its interpreter as STDNET_PYTHON, which is cached for later builds.
if(DEFINED ENV{STDNET_PYTHON})
  set(STDNET_PYTHON "$ENV{STDNET_PYTHON}" CACHE INTERNAL "The interpreter of the venv")
endif()
if(NOT Python3_EXECUTABLE AND EXISTS "${STDNET_PYTHON}")
  set(Python3_EXECUTABLE "${STDNET_PYTHON}")
endif()

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)

# Not an error, because a planner's workspace needs only the messages.
execute_process(
  COMMAND "${Python3_EXECUTABLE}" -c "import importlib.util as u; assert u.find_spec('onnxruntime')"
  RESULT_VARIABLE dependencies_missing ERROR_QUIET)
if(dependencies_missing)
  message(WARNING "The programs will not start, because ${Python3_EXECUTABLE} lacks onnxruntime. "
    "Run `${PROJECT_SOURCE_DIR}/scripts/ros_venv.sh .venv`, then "
    "`.venv/bin/python -m colcon build --cmake-force-configure`.")
endif()

file(GLOB message_files RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS msg/*.msg)
rosidl_generate_interfaces(${PROJECT_NAME} ${message_files}
  DEPENDENCIES builtin_interfaces geometry_msgs std_msgs)

ament_get_python_install_dir(python_install_dir)
# The message generator installs a Python package of the same name. Its empty __init__.py would
# shadow the source's, and ament_python_install_package would conflict with it.
set(generated_init
  "\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${python_install_dir}/${PROJECT_NAME}/__init__.py")
if(NOT AMENT_CMAKE_SYMLINK_INSTALL)  # a symlink install overwrites the link itself
  install(CODE "file(REMOVE \"${generated_init}\")")
endif()
if(NOT STDNET_MESSAGES_ONLY)
  # io/msg is a relative symlink in the source tree, so its target is installed instead.
  install(DIRECTORY ${PROJECT_NAME} DESTINATION "${python_install_dir}" PATTERN __pycache__ EXCLUDE
    REGEX "/io/msg(/|$)" EXCLUDE)
  install(DIRECTORY msg DESTINATION "${python_install_dir}/${PROJECT_NAME}/io")
endif()

# Installs an executable for `ros2 run` that runs `module` with Python3_EXECUTABLE.
function(install_program name module)
  configure_file(scripts/program.in "${PROJECT_BINARY_DIR}/programs/${name}" @ONLY)
  install(PROGRAMS "${PROJECT_BINARY_DIR}/programs/${name}" DESTINATION lib/${PROJECT_NAME})
endfunction()
install_program(detector stdnet_ros.nodes.detector)
install_program(tracker stdnet_ros.nodes.tracker)
install_program(stdnet stdnet_ros)

install(DIRECTORY launch config DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
