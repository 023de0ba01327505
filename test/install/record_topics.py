"""Prints, as JSON, the received detections' centres once the tracker has confirmed a track."""

import json
import sys
import time

import rclpy
from stdnet_ros.msg import Track, TrackArray
from vision_msgs.msg import Detection2DArray

TIMEOUT_S = 120
MIN_DETECTION_COUNT = 60
centres, confirmed_tracks = [], []


def on_detections(message):
    for detection in message.detections:
        if detection.results[0].hypothesis.score > 0.5:
            centres.append((detection.bbox.center.position.x, detection.bbox.center.position.y))


def on_tracks(message):
    confirmed_tracks.extend(track for track in message.tracks if track.state == Track.CONFIRMED)


rclpy.init()
node = rclpy.create_node("recorder")
node.create_subscription(Detection2DArray, "detections", on_detections, 100)
node.create_subscription(TrackArray, "tracks", on_tracks, 100)
deadline = time.monotonic() + TIMEOUT_S
while len(centres) < MIN_DETECTION_COUNT or not confirmed_tracks:
    if time.monotonic() > deadline:
        sys.exit(f"timeout: {len(centres)} detections, {len(confirmed_tracks)} confirmed tracks")
    rclpy.spin_once(node, timeout_sec=0.1)
print(json.dumps(centres))
node.destroy_node()
rclpy.shutdown()
