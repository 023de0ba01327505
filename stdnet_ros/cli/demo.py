import argparse
from pathlib import Path

from stdnet_ros.cli import flags
from stdnet_ros.io.inputs import open_input
from stdnet_ros.sim.export import write_flight_video
from stdnet_ros.sim.flight import Flight, FlightSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_optional_input(parser)
    text = "Output directory. Default: out/demo."
    parser.add_argument("--out", type=Path, default=Path("out/demo"), metavar="DIR", help=text)


def run(arguments: argparse.Namespace) -> None:
    from stdnet_ros.nodes.tools.demo import record_tracks  # lazy: --help works without rclpy

    input_path = arguments.input or arguments.out / "flight.mp4"
    if arguments.input is None:
        write_flight_video(Flight(FlightSettings(seed=1)), input_path)
    source = open_input(input_path)
    recording = record_tracks(input_path, arguments.out)
    print(recording.format_summary(), flush=True)
    video_path = arguments.out / f"{source.name}.annotated.mp4"
    recording.write_video(source, video_path)
    print(f"video:     {video_path}")
