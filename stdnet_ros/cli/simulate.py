import argparse
from pathlib import Path

from stdnet_ros.cli import flags
from stdnet_ros.sim.export import load_cutouts, load_photos, write_flight_bag, write_flight_video
from stdnet_ros.sim.flight import Flight, FlightSettings

_SUFFIXES = {"video": ".mp4", "bag": "", "mcap": ".mcap"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="Output directory for flight_SEED.mp4 and its labels, flight_SEED.txt.",
    )
    parser.add_argument(
        "--backgrounds",
        nargs="+",
        type=Path,
        default=[],
        metavar="PATH",
        help="Images, or directories of images, to use as the ground.",
    )
    parser.add_argument(
        "--cutouts",
        nargs="+",
        type=Path,
        default=[],
        metavar="VIDEO",
        help="Videos to cut aircraft out of, each with labels in NAME.txt in its directory.",
    )
    parser.add_argument(
        "--format",
        choices=list(_SUFFIXES),
        default="video",
        help="Output format. Bags also hold the calibration, the attitude and /ground_truth.",
    )
    flags.add_settings(parser, FlightSettings)


def run(arguments: argparse.Namespace) -> None:
    settings = FlightSettings(**flags.get_setting_values(arguments, FlightSettings))
    flight = Flight(settings, load_photos(arguments.backgrounds), load_cutouts(arguments.cutouts))
    path = arguments.out / f"flight_{settings.seed}{_SUFFIXES[arguments.format]}"
    if arguments.format == "video":
        labels: object = write_flight_video(flight, path)
    else:
        write_flight_bag(flight, path)
        labels = "/ground_truth"
    print(f"{path}: {len(flight)} frames, labelled in {labels}")
