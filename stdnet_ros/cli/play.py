import argparse
from pathlib import Path

from stdnet_ros.cli import flags, print_warnings
from stdnet_ros.io.inputs import open_input
from stdnet_ros.io.sources import InputSettings
from stdnet_ros.utils.atomic import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flag = parser.add_argument
    add_flag("input", type=Path, metavar="INPUT", help=flags.INPUT_HELP)
    add_flag("--topic", default="image", help="Image topic to publish on. Default: image.")
    add_flag("--frame-id", default="camera", help="frame_id of the messages. Default: camera.")
    add_flag("--loop", action="store_true", help="Repeat the input until Ctrl-C.")
    add_flag("--best-effort", action="store_true", help="Publish images with best-effort QoS.")
    add_flag("--start-paused", action="store_true", help="Advertise, then wait for Enter to play.")
    timeout = flags.make_bounded_type(float, 0, 10**6)
    text = "Maximum time to wait for a subscriber before playing. Default: 5."
    add_flag("--wait", type=timeout, default=5.0, metavar="SECONDS", help=text)
    add_flag("--stamps", type=Path, metavar="CSV", help="File for each frame's number and stamp.")
    add_flag("--bag-topic", default="", help=InputSettings.get_specs()["topic"].description)
    names = "fps", "camera_info", "attitude", "fov", "calibration"
    flags.add_settings(parser, InputSettings, *names)


def run(arguments: argparse.Namespace) -> None:
    values = flags.get_setting_values(arguments, InputSettings) | {"topic": arguments.bag_topic}
    source = open_input(arguments.input, InputSettings(**values), colour=True)
    from stdnet_ros.nodes.tools.player import publish_frames  # lazy: --help works without rclpy

    published = publish_frames(
        source,
        arguments.topic,
        arguments.frame_id,
        loop=arguments.loop,
        best_effort=arguments.best_effort,
        start_paused=arguments.start_paused,
        subscriber_timeout_s=arguments.wait,
    )
    if arguments.stamps:
        with write_atomically(arguments.stamps) as path, path.open("w") as file:
            file.write("frame,nanoseconds\n")
            frame_count = sum(bool(file.write(f"{frame},{stamp}\n")) for frame, stamp in published)
    else:
        frame_count = sum(1 for _ in published)
    print_warnings(source.path, source.warnings)
    print(f"played {frame_count} frames on {arguments.topic}")
