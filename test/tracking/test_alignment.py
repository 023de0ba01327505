"""The estimation of the mount and the time offset, and `stdnet align`."""

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from stdnet_ros import cli
from stdnet_ros.cli.align import format_parameters
from stdnet_ros.io.rosbag.reader import BagReader
from stdnet_ros.io.rosbag.typestore import MESSAGES
from stdnet_ros.io.rosbag.writer import open_bag_writer
from stdnet_ros.sim.export import write_flight_bag
from stdnet_ros.sim.flight import Flight, FlightSettings
from stdnet_ros.tracking.alignment import estimate_alignment
from stdnet_ros.tracking.attitude import OPTICAL_TO_BODY

MOUNT = Rotation.from_euler("xyz", [5, 45, -90], degrees=True)


def align_motion(amplitudes_deg, convert=lambda body: body):
    """Aligns 12 s of noisy rotation about the body's axes. The true offset is 0.123 s."""

    def get_body(times):
        angles = np.sin(np.outer(times, [1.3, 1.9, 0.9])) + 0.3 * np.sin(np.outer(times, [5, 3, 4]))
        return Rotation.from_rotvec(angles * np.radians(amplitudes_deg))

    rng, times, stamps = np.random.default_rng(0), np.arange(120) / 10, np.arange(600) / 50
    camera = get_body(times) * MOUNT * Rotation.from_matrix(OPTICAL_TO_BODY)
    turns = (camera[:-1].inv() * camera[1:]).as_rotvec() + rng.normal(0, 1e-4, (119, 3))
    body = get_body(stamps + 0.123) * Rotation.from_rotvec(rng.normal(0, 1e-3, (600, 3)))
    return estimate_alignment(np.c_[times[:-1], times[1:]], turns, stamps, convert(body).as_quat())


def test_rotation_about_two_axes_determines_mount_and_offset():
    alignment = align_motion([5, 0, 5])
    assert (alignment.is_mount_determined, alignment.is_offset_determined) == (True, True)
    errors = np.degrees((alignment.mount * MOUNT.inv()).as_rotvec())
    assert (np.abs(errors) < 3 * alignment.mount_sigmas_deg).all()
    assert alignment.offset == pytest.approx(0.123, abs=3 * alignment.offset_sigma)


def test_rotation_about_one_axis_determines_only_the_offset():
    text = format_parameters(align_motion([0, 0, 10]))
    parameters = yaml.safe_load(text)["/**/tracker"]["ros__parameters"]
    assert parameters == {"attitude_offset": pytest.approx(0.123, abs=0.005)}
    assert "mount is not determined" in text


@pytest.mark.parametrize(
    ("arguments", "cause"), [([[0, 0, 0]], "too little"), ([[5, 5, 5], Rotation.inv], "inverted")]
)
def test_no_parameter_is_printed_without_a_fit(arguments, cause):
    text = format_parameters(align_motion(*arguments))
    assert yaml.safe_load(text) is None
    assert "not determined" in text
    assert cause in text


def test_command_recovers_the_mount_and_another_clock_from_a_bag(tmp_path, capsys):
    settings = FlightSettings(1, 480, 270, seconds=20, rate=10, aircraft=0, sway=4)
    write_flight_bag(Flight(settings), tmp_path / "aligned")
    reader = BagReader(tmp_path / "aligned")
    with open_bag_writer(tmp_path / "misaligned") as write:
        for topic, log_time_ns, payload in reader.read_records(reader.topics):
            message = reader.decode_message(topic, payload)
            if topic == "/attitude":
                quaternion = [getattr(message.pose.orientation, name) for name in "xyzw"]
                header = MESSAGES.create_header(log_time_ns - 7_040_000_000, "")
                body = Rotation.from_quat(quaternion) * MOUNT.inv()
                message = MESSAGES.create_attitude(header, body.as_quat())
            write(topic, log_time_ns, message)
    exit_status, text = cli.main(["align", str(tmp_path / "misaligned")]), capsys.readouterr().out
    assert exit_status == 0, text
    parameters = yaml.safe_load(text)["/**/tracker"]["ros__parameters"]
    angles = [parameters[f"mount_{name}"] for name in ("roll", "pitch", "yaw")]
    error = Rotation.from_euler("xyz", angles, degrees=True) * MOUNT.inv()
    assert np.degrees(error.magnitude()) < 1
    assert parameters["attitude_offset"] == pytest.approx(7.04, abs=0.005)
