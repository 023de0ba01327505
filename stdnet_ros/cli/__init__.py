"""The `stdnet` command. Each verb is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from stdnet_ros import __version__
from stdnet_ros.errors import StdnetError, format_error
from stdnet_ros.utils.signals import Terminated, raise_on_termination

VERBS = {
    "detect": "detect flying objects in videos, images, frame directories or bags",
    "track": "track flying objects in videos, frame directories or bags",
    "eval": "score a model or stored detections, and write a report",
    "compare": "compare the metrics of several evaluations",
    "mine": "export the most uncertain frames for labelling and training",
    "align": "estimate the camera's mount and the attitude's time offset from a bag",
    "info": "print a model's compute cost, parameter count and card",
    "export": "write a model's ONNX graphs for one frame size, or build its TensorRT engines",
    "calibrate": "calibrate a model for INT8 on your own videos",
    "doctor": "report versions, backends, the self-test and latency; or check a live camera",
    "bench": "measure the detector's latency on this machine",
    "simulate": "render a simulated flight with exact labels",
    "train": "train or fine-tune a model, on your labels or from a recipe",
    "play": "publish a video or a bag on a camera topic (needs ROS 2)",
    "demo": "run both nodes on a video and annotate it (needs ROS 2)",
}
_TRAIN_HINT = 'install the train extra: pip install ".[train]"'
_ROS_HINT = "source ROS 2 and this package's workspace, or see `make demo`"
_IMPORT_HINTS = dict.fromkeys(("train", "info"), _TRAIN_HINT)
_IMPORT_HINTS |= dict.fromkeys(("play", "demo", "doctor"), _ROS_HINT)


class _OneLineErrorParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = _OneLineErrorParser(prog="stdnet", description="Detects and tracks tiny aircraft.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    parsers = {
        verb: subparsers.add_parser(verb, help=text, description=text)
        for verb, text in VERBS.items()
    }
    verb = arguments[0] if arguments and arguments[0] in VERBS else None
    try:
        if verb:  # import only the selected verb's module, for a fast start
            module = import_module(f"{__name__}.{verb}")
            module.add_arguments(parsers[verb])
        parsed = parser.parse_args(arguments)
        with raise_on_termination():
            return module.run(parsed) or 0
    except (StdnetError, OSError) as error:
        print_error(error)
    except ImportError as error:
        if verb not in _IMPORT_HINTS:
            raise
        print_error(StdnetError(f"{error}; {_IMPORT_HINTS[verb]}"))
    except Terminated as termination:
        return termination.exit_status
    except KeyboardInterrupt:
        return 130
    return 1


def print_error(error: Exception) -> None:
    print(f"stdnet: error: {format_error(error)}", file=sys.stderr)


def print_warnings(source_name: object, warnings: list[str]) -> None:
    for warning in warnings:
        print(f"stdnet: warning: {source_name}: {warning}", file=sys.stderr)
