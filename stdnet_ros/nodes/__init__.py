"""The ROS 2 nodes and tools. No other package imports rclpy."""
