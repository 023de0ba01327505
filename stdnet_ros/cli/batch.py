"""Flags and helpers shared by the verbs that replay inputs."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import cv2

from stdnet_ros.cli import flags, print_error, print_warnings
from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.inference.bundle import Bundle
from stdnet_ros.inference.detector import DetectorSettings
from stdnet_ros.io.results import OUTPUT_SUFFIXES
from stdnet_ros.io.results.writers import check_output_paths
from stdnet_ros.io.sources import InputSettings
from stdnet_ros.runner.parallel import map_inputs
from stdnet_ros.runner.replay import Replay, ReplaySettings
from stdnet_ros.tracking.settings import TrackerSettings

Result = TypeVar("Result")


def add_arguments(parser: argparse.ArgumentParser, output_help: str, tracking: bool = True) -> None:
    flags.add_inputs(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help=output_help)
    job_count = flags.make_bounded_type(int, 1, 1024)
    text = "Number of inputs to process in parallel, each in its own process. Default: 1."
    parser.add_argument("--jobs", type=job_count, default=1, metavar="N", help=text)
    text = "Dask scheduler to run on. Its workers need this package and the same file paths."
    parser.add_argument("--scheduler", default="", metavar="ADDRESS", help=text)
    for group in (ReplaySettings, InputSettings, DetectorSettings, *[TrackerSettings] * tracking):
        flags.add_settings(parser, group)


def create_replay(arguments: argparse.Namespace, tracking: bool = True) -> Replay:
    """Validates the settings up front, so that an invalid one is not reported for every input."""
    detector_values = flags.get_setting_values(arguments, DetectorSettings)
    tracker_values = flags.get_setting_values(arguments, TrackerSettings)
    DetectorSettings(**detector_values), TrackerSettings(**tracker_values)
    if (directory := Bundle.open(arguments.model).directory) == Path(arguments.model).expanduser():
        detector_values["model"] = str(directory.absolute())
    if arguments.jobs > 1 and not arguments.threads:
        detector_values["threads"] = max(cv2.getNumberOfCPUs() // arguments.jobs, 1)
    input_values = flags.get_setting_values(arguments, InputSettings)
    InputSettings(**input_values).load_calibration()
    if arguments.calibration and arguments.scheduler:
        input_values["calibration"] = str(Path(arguments.calibration).absolute())
    return Replay(
        InputSettings(**input_values),
        ReplaySettings(**flags.get_setting_values(arguments, ReplaySettings)),
        detector_values,
        tracker_values if tracking else None,
        progress=arguments.jobs == 1,
    )


def process_inputs(
    arguments: argparse.Namespace, process: Callable[[Path], Result], failures: dict[str, str]
) -> Iterator[tuple[Path, Result]]:
    """Yields each input that succeeds with its result. Errors are printed and put in `failures`."""
    paths = list({path.resolve(): path for path in arguments.inputs}.values())
    for path, result in map_inputs(process, paths, arguments.jobs, arguments.scheduler):
        if isinstance(result, Exception):
            print_error(result)
            failures[str(path)] = format_error(result)
        else:
            yield path, result


def add_output_arguments(parser: argparse.ArgumentParser, tracking: bool) -> None:
    add_arguments(parser, "Output directory. By default it gets NAME.txt per input.", tracking)
    text = f"Comma-separated output formats: {', '.join(OUTPUT_SUFFIXES)}. Default: mot."
    parser.add_argument("--format", action="append", metavar="FORMATS", help=text)
    parser.add_argument("--video", action="store_true", help="Also write NAME.annotated.mp4.")


def write_results(arguments: argparse.Namespace, tracking: bool) -> int:
    requested = ",".join(arguments.format or ["mot"]).lower().replace(",", " ").split()
    formats = list(dict.fromkeys(requested + ["video"] * arguments.video))
    if not formats or set(formats) - set(OUTPUT_SUFFIXES):
        raise StdnetError(f"--format takes {', '.join(OUTPUT_SUFFIXES)}, not {','.join(formats)!r}")
    check_output_paths(arguments.inputs, arguments.out, formats)
    directory = arguments.out.absolute() if arguments.scheduler else arguments.out
    replay, failures = create_replay(arguments, tracking), dict[str, str]()
    process = partial(replay.write_results, output_directory=directory, formats=formats)
    for path, (summary, warnings) in process_inputs(arguments, process, failures):
        print_warnings(path, warnings)
        print(summary)
    return int(bool(failures))
