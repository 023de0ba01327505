"""The model card's thresholds reach the tracker node on `vision_info`."""

import numpy as np
import pytest
from field_cases import generate_sky_messages
from sensor_msgs.msg import Image
from stdnet_ros.msg import TrackArray
from vision_msgs.msg import VisionInfo

from stdnet_ros import StdnetError
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.io.ros_messages import read_thresholds
from stdnet_ros.nodes.messages import MESSAGES
from stdnet_ros.tracking.track import State


def test_late_tracker_uses_the_cards_threshold_until_it_is_set(graph, fixed_bundle, tmp_path):
    Bundle.open(fixed_bundle).save(tmp_path / "strict", thresholds={"confirm_score": 1.0})
    parameters = f"model:={tmp_path / 'strict'}", "cameras:=front", "frame_sizes:=256x160"
    graph.start_process("detector", *(word for value in parameters for word in ("-p", value)))
    camera = graph.create_publisher(Image, "front/image")
    graph.start_process(
        "tracker", "-r", "detections:=front/detections", "-r", "frame_info:=front/frame_info"
    )
    tracks = graph.subscribe_topic(TrackArray, "tracks")
    graph.wait_until(lambda: graph.node.count_subscribers("front/detections"))
    graph.spin_for(1.0)  # lets the two nodes match each other
    frames = generate_sky_messages(MESSAGES, np.arange(1, 2, 0.1))

    def process_next_frame():
        output = graph.publish_and_wait(camera, next(frames)[1], tracks)
        return [track.state for track in output.tracks]

    assert [process_next_frame() for _ in range(6)] == [[State.TENTATIVE]] * 6
    assert graph.set_parameter("tracker", "confirm_score", 0.5).successful
    assert process_next_frame() == [State.CONFIRMED]


def test_vision_info_of_another_detector_has_no_thresholds():
    assert read_thresholds(VisionInfo(database_location="/detector/class_labels")) is None


@pytest.mark.parametrize("payload", ["", "[]", '{"score":1}', '{"confirm_score":2}'])
def test_invalid_thresholds_are_rejected(payload):
    with pytest.raises(StdnetError, match=r"thresholds|confirm_score"):
        read_thresholds(VisionInfo(database_location=f"data:application/json,{payload}"))
