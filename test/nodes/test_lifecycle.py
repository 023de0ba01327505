"""Lifecycle transitions, start-up errors and shutdown of the running nodes."""

import signal
from pathlib import Path

import numpy as np
import pytest
from lifecycle_msgs.msg import Transition
from sensor_msgs.msg import Image
from stdnet_ros.msg import Status
from vision_msgs.msg import Detection2DArray

from stdnet_ros.nodes.messages import MESSAGES

FAILING_NODE = """
import sys
from stdnet_ros.nodes.base import NodeSettings, PipelineNode
from stdnet_ros.nodes.process import run_node

errors = [TypeError("injected fault")]

def fail_once(stage):
    if stage == {stage!r} and errors:
        raise errors.pop()

class FailingNode(PipelineNode):
    def configure_pipeline(self):
        self.configured_resources.callback(fail_once, "CLEANUP")
        fail_once("CONFIGURE")

    def activate_pipeline(self):
        self.active_resources.callback(fail_once, "DEACTIVATE")
        fail_once("ACTIVATE")

sys.exit(run_node(lambda: FailingNode("failing", [NodeSettings])))
"""
TRANSITIONS = ["CONFIGURE", "ACTIVATE", "DEACTIVATE", "CLEANUP"]


@pytest.fixture
def start_failing_node(graph, tmp_path):
    """Returns a function that starts a node whose callback for `stage` raises TypeError once."""

    def start_node(stage, *ros_arguments):
        graph.allow_tracebacks = True
        (tmp_path / "failing.py").write_text(FAILING_NODE.format(stage=stage))
        return graph.start_process(tmp_path / "failing.py", *ros_arguments)

    return start_node


def test_invalid_transition_gets_a_failure_response_and_the_node_keeps_running(graph):
    process = graph.start_process("tracker")
    statuses = graph.subscribe_topic(Status, "status")
    unknown = [Transition(id=200), Transition(label="restart")]
    for transition in ["CONFIGURE", "ACTIVATE", "CLEANUP", "INACTIVE_SHUTDOWN", *unknown]:
        assert not graph.change_state("tracker", transition)
        assert graph.get_state("tracker") == "active"
    assert f"transition {Transition.TRANSITION_CONFIGURE}" in process.read_log()
    statuses.clear()
    graph.wait_until(lambda: len(statuses) > 2)
    assert graph.change_state("tracker", "ACTIVE_SHUTDOWN")
    assert not graph.change_state("tracker", "CONFIGURE")
    assert graph.get_state("tracker") == "finalized"


@pytest.mark.parametrize("stage", ["CONFIGURE", "ACTIVATE"])
def test_exception_during_autostart_is_logged_before_exit(start_failing_node, stage):
    process = start_failing_node(stage)
    assert process.wait(40) == 1
    assert f"failed to {stage.lower()}" in process.read_log()
    assert "TypeError: injected fault" in process.read_log()


@pytest.mark.parametrize("stage", TRANSITIONS)
def test_exception_in_a_transition_is_logged_and_recoverable(graph, start_failing_node, stage):
    process = start_failing_node(stage, "-p", "autostart:=false")
    for transition in TRANSITIONS[: TRANSITIONS.index(stage)]:
        assert graph.change_state("failing", transition)
    assert not graph.change_state("failing", stage)
    assert "TypeError: injected fault" in process.read_log()
    assert graph.get_state("failing") == "unconfigured"
    assert all(graph.change_state("failing", transition) for transition in TRANSITIONS)


def test_manual_lifecycle_without_autostart(graph):
    graph.start_process("detector", "-p", "autostart:=false")
    assert graph.get_state("detector") == "unconfigured"
    for cycle in range(2):
        assert "out of range" in graph.set_parameter("detector", "min_score", 7.0).reason
        assert "from 0 to 1" in graph.set_parameter("detector", "min_score", 7).reason
        assert graph.set_parameter("detector", "min_score", 1).successful
        assert graph.change_state("detector", "CONFIGURE")
        assert graph.change_state("detector", "ACTIVATE")
        assert "clean the node up" in graph.set_parameter("detector", "regions", 9).reason
        if cycle == 0:
            detections = graph.subscribe_topic(Detection2DArray, "detections")
        camera = graph.create_publisher(Image, "image")
        header = MESSAGES.create_header((cycle + 1) * 10**9, "nose")
        message = MESSAGES.create_image(header, np.full((48, 64), 128, np.uint8))
        assert graph.publish_and_wait(camera, message, detections).header == header
        assert graph.change_state("detector", "DEACTIVATE")
        assert graph.change_state("detector", "CLEANUP")
        graph.wait_until(lambda: not graph.node.count_subscribers("image"))
        graph.wait_until(lambda: not graph.node.count_publishers("detections"))


@pytest.mark.parametrize("name", ["detector", "tracker"])
def test_repeated_transitions_leak_nothing_and_sigterm_exits_promptly(graph, name):
    process, usage = graph.start_process(name, "-p", "autostart:=false"), []
    proc_directory = Path("/proc", str(process.pid))
    for _ in range(12):
        for transition in ("CONFIGURE", *["ACTIVATE", "DEACTIVATE"] * 2, "CLEANUP"):
            assert graph.change_state(name, transition)
        counts = [len(list((proc_directory / entry).iterdir())) for entry in ("fd", "task")]
        usage.append([int((proc_directory / "statm").read_text().split()[1]), *counts])
    assert (np.min(usage[-3:], 0) <= np.max(usage[2:5], 0) * 1.05).all(), usage
    for transition in ("CONFIGURE", "ACTIVATE", "ACTIVE_SHUTDOWN"):
        assert graph.change_state(name, transition)
    graph.wait_until(lambda: not graph.node.count_publishers("/diagnostics"))
    process.send_signal(signal.SIGTERM)
    assert process.wait(2) == 0


@pytest.mark.parametrize("name", ["detector", "tracker"])
def test_two_sigints_give_exit_status_zero(graph, name):
    process = graph.start_process(name)
    graph.wait_until(lambda: "subscribed to" in process.read_log())
    process.send_signal(signal.SIGINT)
    graph.spin_for(0.12)
    process.send_signal(signal.SIGINT)
    assert process.wait(1.8) == 0


@pytest.mark.parametrize(
    ("name", "parameter", "cause"),
    [
        ("detector", "model:=/no/such/model", "/no/such/model"),
        ("detector", "min_score:=high", "min_score must be a number"),
        ("detector", "min_score:=1.5", "min_score must be a number from 0 to 1"),
        ("detector", "frame_sizes:=big", "WIDTHxHEIGHT"),
        ("tracker", "link:=nearest", "link must be one of"),
        ("tracker", "autostart:=2", "autostart must be"),
    ],
)
def test_invalid_parameter_gives_one_error_line(graph, name, parameter, cause):
    process = graph.start_process(name, "-p", parameter)
    assert process.wait(40) == 1
    (line,) = process.read_log().splitlines()
    assert cause in line
