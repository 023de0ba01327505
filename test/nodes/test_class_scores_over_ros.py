"""The nodes give the class scores that the API gives."""

import pytest
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray

from stdnet_ros import Detector, Tracker
from stdnet_ros.nodes.messages import MESSAGES


def test_track_classes_equal_the_apis(graph, verifier_bundle, simulated_frames):
    graph.start_process("detector", "-p", f"model:={verifier_bundle}")
    graph.start_process("tracker")
    messages = graph.subscribe_topic(Detection2DArray, "track_classes")
    graph.wait_until(lambda: graph.node.count_publishers("detections"))
    camera = graph.create_publisher(Image, "image")
    graph.spin_for(1)  # until the tracker has matched the detector
    detector, tracker = Detector(verifier_bundle), Tracker()
    for count, frame in enumerate(simulated_frames[:12], 1):
        camera.publish(
            MESSAGES.create_image(MESSAGES.create_header(count * 10**8, ""), frame.image)
        )
        graph.wait_until(lambda count=count: len(messages) == count)
        tracks = tracker.update(detector.detect(frame.image, count / 10))
    expected = {str(track.id): track.class_scores for track in tracks if track.confirmed}
    assert [detection.id for detection in messages[-1].detections] == list(expected) != []
    for detection in messages[-1].detections:
        scores = {
            result.hypothesis.class_id: result.hypothesis.score for result in detection.results
        }
        assert scores == pytest.approx(expected[detection.id])
        assert max(scores.values()) > 0.21
