"""The demo, play and doctor commands, which need ROS."""

import re
import subprocess
import sys
import time

import numpy as np
import pytest
from field_cases import (
    CAMERA_INFO_TOPIC,
    IMAGE_TOPIC,
    make_camera_info,
    make_image_message,
    make_sky_image,
)
from geometry_msgs.msg import PoseStamped
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image

from stdnet_ros.io.inputs import open_input
from stdnet_ros.io.ros_messages import to_seconds
from stdnet_ros.nodes.messages import MESSAGES

STDNET = [sys.executable, "-m", "stdnet_ros"]


def test_demo_tracks_both_aircraft_and_prints_no_warning(
    ros_domain, run_cli_subprocess, detector, video, tmp_path
):
    result = run_cli_subprocess("demo", video, "--out", "demo")
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"(\[INFO\].*\n)+", result.stderr), result.stderr
    assert f"stdnet-lite on {detector.backend} ({detector.precision})" in result.stdout
    assert "of 30 frames" in result.stdout
    assert "2 confirmed" in result.stdout
    frames = list(open_input(tmp_path / "demo/flight.annotated.mp4"))
    assert len(frames) == 30
    has_inset = [frame.image[-70:-10, 10:70].mean() > 60 for frame in frames]
    assert np.mean(has_inset) > 0.5


def test_play_publishes_calibration_and_attitude_from_a_bag(graph, bag):
    topics = {Image: "/nose/image", CameraInfo: "/nose/camera_info", PoseStamped: "/attitude"}
    for message_type, topic in topics.items():
        graph.node.create_subscription(message_type, topic, graph.received[topic].append, 100)
    with subprocess.Popen([*STDNET, "play", bag, "--topic", "/nose/image"]) as player:
        graph.wait_until(lambda: player.poll() is not None)
    assert player.returncode == 0
    last_stamps = [to_seconds(graph.received[topic][-1].header.stamp) for topic in topics.values()]
    assert last_stamps == pytest.approx([last_stamps[0]] * 3, abs=1e-5)
    camera_info = graph.received["/nose/camera_info"][-1]
    assert (camera_info.width, camera_info.k[2]) == (640, 319.5)


def test_paused_player_advertises_and_waits_for_enter(graph, video):
    command = [*STDNET, "play", video, "--start-paused"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as player:
        images = graph.subscribe_topic(Image, "image")
        graph.spin_for(1.5)
        assert not images
        player.stdin.write(b"\n")
        graph.wait_until(lambda: images and player.poll() is not None)
    assert player.returncode == 0


@pytest.mark.parametrize("verb", ["play", "doctor"])
def test_invalid_topic_name_gives_one_error_line(ros_domain, run_cli_subprocess, video, verb):
    result = run_cli_subprocess(verb, *[video] * (verb == "play"), "--topic", "front camera")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "front camera" in line


@pytest.mark.parametrize("is_faulty", [False, True])
def test_doctor_reports_camera_faults(graph, is_faulty):
    qos = qos_profile_sensor_data if is_faulty else 10
    image_publisher = graph.node.create_publisher(Image, IMAGE_TOPIC, qos)
    info_publisher = graph.node.create_publisher(CameraInfo, CAMERA_INFO_TOPIC, 1)
    command = [*STDNET, "doctor", "--topic", IMAGE_TOPIC, "--seconds", "1.5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as doctor:
        start_time, index = time.time(), 0
        while doctor.poll() is None:
            index += 1 + (is_faulty and index % 5 == 0)
            stamp = start_time + index / 20
            time.sleep(max(stamp - time.time(), 0))
            info_publisher.publish(make_camera_info(MESSAGES, 512 if is_faulty else 256, 160, 200))
            image_publisher.publish(make_image_message(MESSAGES, stamp, "mono8", make_sky_image()))
        rows = dict(line.split(":", 1) for line in doctor.stdout)
    assert doctor.returncode == is_faulty, rows
    failed_checks = [name for name, row in rows.items() if "CHANGE" in row]
    assert failed_checks == ["calibration", "losses"] * is_faulty
    assert ("fastdds.xml" in rows["losses"]) == ("best effort" in rows["QoS"]) == is_faulty
    assert "mono8, 256x160" in rows["encoding"]
