"""Scores detections and tracks against labels, and writes reports."""
