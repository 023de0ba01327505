"""Multi-object tracking, and the bearing, looming and threat level of each track."""
