import argparse
import warnings
from pathlib import Path

from stdnet_ros.cli import flags, print_warnings
from stdnet_ros.io.rosbag.source import BagSource
from stdnet_ros.io.sources import InputSettings
from stdnet_ros.runner.alignment import align_source
from stdnet_ros.runner.replay import ReplaySettings
from stdnet_ros.tracking.alignment import Alignment
from stdnet_ros.tracking.settings import TrackerSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "A bag with images, CameraInfo and attitude, in which the camera turns about two axes."
    parser.add_argument("bag", type=Path, metavar="BAG", help=text)
    flags.add_settings(parser, InputSettings, "topic", "camera_info", "attitude")
    flags.add_settings(parser, ReplaySettings, "rectified")
    flags.add_settings(parser, TrackerSettings, "attitude_offset")


def run(arguments: argparse.Namespace) -> int:
    offset = TrackerSettings(attitude_offset=arguments.attitude_offset).attitude_offset
    source = BagSource(
        arguments.bag, InputSettings(**flags.get_setting_values(arguments, InputSettings))
    )
    try:
        alignment = align_source(source, arguments.rectified, offset)
    finally:
        print_warnings(source.path, source.warnings)
    print(format_parameters(alignment))
    return int(not (alignment.is_mount_determined and alignment.is_offset_determined))


def format_parameters(alignment: Alignment) -> str:
    """Returns a parameter file, in which a value that is not determined is only a comment."""
    if alignment.error:
        return f"# The mount and attitude_offset are not determined: {alignment.error}."
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # roll and yaw share an axis for a camera that looks down
        angles = alignment.mount.as_euler("xyz", degrees=True)
    x, y, z = alignment.mount_sigmas_deg.clip(max=180)
    mount = [f"# Mount sigma about the body's x, y and z: {x:.2f}, {y:.2f} and {z:.2f} degrees"]
    mount += [
        f"mount_{name}: {angle:.2f}"
        for name, angle in zip(("roll", "pitch", "yaw"), angles, strict=True)
    ]
    offset = [f"# Offset sigma: {1e3 * alignment.offset_sigma:.1f} ms"]
    offset += [f"attitude_offset: {alignment.offset:.4f}"]
    if not alignment.is_mount_determined:
        mount[1:] = [f"# {line}" for line in mount[1:]]
        mount += ["# The mount is not determined: record more rotation, about two or more axes."]
    if not alignment.is_offset_determined:
        offset[1:] = [f"# {offset[1]}"]
        offset += ["# The offset is not determined: record faster changes of rotation."]
    if not (alignment.is_mount_determined or alignment.is_offset_determined):
        return "\n".join(mount + offset)
    return "\n    ".join(["/**/tracker:\n  ros__parameters:", *mount, *offset])
