"""Fixtures for real rclpy and DDS, restricted to localhost, with one ROS domain per test."""

import itertools
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict

import pytest
import rclpy
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter

from stdnet_ros.nodes.tools.demo import (
    DISCOVERY_PROFILE,
    PROFILE_VARIABLE,
    restrict_dds_to_localhost,
)

DOMAIN_COUNTER = itertools.count(os.getpid())
TIMEOUT_S = 40


class RosGraph:
    """The test's own node, and the processes that the test has started."""

    def __init__(self, log_directory):
        self.log_directory, self.processes = log_directory, []
        self.received = defaultdict(list)
        self.allow_tracebacks = False
        self.context = rclpy.Context()
        rclpy.init(args=[], context=self.context)
        self.node = rclpy.create_node("test_node", context=self.context)
        self.executor = SingleThreadedExecutor(context=self.context)
        self.executor.add_node(self.node)
        self.clients = {}

    def start_process(self, name, *ros_arguments):
        """Starts the node called `name`, or the script at `name` if it is a Path."""
        log_path = self.log_directory / f"{len(self.processes)}.log"
        program = ["-m", f"stdnet_ros.nodes.{name}"] if isinstance(name, str) else [name]
        command = [sys.executable, *program, "--ros-args", *ros_arguments]
        with log_path.open("w") as file:
            process = subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT)
        process.read_log = log_path.read_text
        self.processes.append(process)
        return process

    def subscribe_topic(self, message_type, topic, qos=100):
        """Waits for a publisher, and returns a list that collects the topic's messages."""
        self.node.create_subscription(message_type, topic, self.received[topic].append, qos)
        self.wait_until(lambda: self.node.count_publishers(topic))
        return self.received[topic]

    def create_publisher(self, message_type, topic, qos=10):
        """Returns a publisher once it has a subscriber."""
        publisher = self.node.create_publisher(message_type, topic, qos)
        self.wait_until(publisher.get_subscription_count)
        self.spin_for(0.5)  # lets the subscriber's side match too
        return publisher

    def call_service(self, service_type, name, **fields):
        if name not in self.clients:
            self.clients[name] = self.node.create_client(service_type, name)
            self.wait_until(self.clients[name].service_is_ready)
            self.spin_for(0.3)  # lets the server's side match too
        future = self.clients[name].call_async(service_type.Request(**fields))
        self.wait_until(future.done)
        return future.result()

    def set_parameter(self, node_name, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        service_name = f"/{node_name}/set_parameters"
        return self.call_service(SetParameters, service_name, parameters=parameters).results[0]

    def change_state(self, node_name, transition):
        """Requests `transition`, a Transition or a name such as "CONFIGURE". Returns success."""
        if isinstance(transition, str):
            transition = Transition(id=getattr(Transition, f"TRANSITION_{transition}"))
        service_name = f"/{node_name}/change_state"
        return self.call_service(ChangeState, service_name, transition=transition).success

    def get_state(self, node_name):
        return self.call_service(GetState, f"/{node_name}/get_state").current_state.label

    def publish_and_wait(self, publisher, message, outputs):
        """Publishes `message`, and returns the next message that is appended to `outputs`."""
        previous_count = len(outputs)
        publisher.publish(message)
        self.wait_until(lambda: len(outputs) > previous_count)
        return outputs[-1]

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline, [process.read_log() for process in self.processes]
            self.executor.spin_once(timeout_sec=0.02)

    def spin_for(self, duration_s):
        deadline = time.monotonic() + duration_s
        self.wait_until(lambda: time.monotonic() > deadline)


@pytest.fixture
def set_dds_profile(monkeypatch):
    """Returns a function that sets the Fast DDS profile of processes started afterwards."""
    return lambda path: monkeypatch.setenv(PROFILE_VARIABLE, str(path))


@pytest.fixture
def ros_domain(monkeypatch, tmp_path, set_dds_profile):
    restrict_dds_to_localhost()
    set_dds_profile(DISCOVERY_PROFILE)
    monkeypatch.setenv("ROS_DOMAIN_ID", str(20 + next(DOMAIN_COUNTER) % 80))
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path / "ros"))


@pytest.fixture
def graph(ros_domain, tmp_path):
    graph = RosGraph(tmp_path)
    yield graph
    running = [process for process in graph.processes if process.poll() is None]
    for process in running:
        process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGINT)
    try:
        assert [process.wait(10) for process in running] == [0] * len(running)
    finally:
        for process in running:
            process.kill()
        graph.node.destroy_node()
        graph.context.shutdown()
    logs = [process.read_log() for process in graph.processes]
    assert graph.allow_tracebacks or not [log for log in logs if "Traceback" in log]
