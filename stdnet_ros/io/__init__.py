"""Frame sources, annotations, result files and bags. Needs neither torch nor ROS."""
