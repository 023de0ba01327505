"""ROS tools behind the demo, play and doctor commands."""
