import argparse
import json

import yaml

from stdnet_ros.cli import flags
from stdnet_ros.core.image import parse_size
from stdnet_ros.inference.bundle import Bundle, is_untrained_architecture
from stdnet_ros.inference.model_config import ARCHITECTURES
from stdnet_ros.inference.onnx_utils import compute_frame_cost


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_and_size(parser)
    parser.add_argument("--json", action="store_true", help="Print JSON instead of YAML.")


def run(arguments: argparse.Namespace) -> None:
    name, size, card = arguments.model, parse_size(arguments.size), {}
    if is_untrained_architecture(name):
        from stdnet_ros.models.cost import compute_paper_cost  # imports torch

        macs, parameter_count = compute_paper_cost(ARCHITECTURES[name], *size)
    else:
        bundle = Bundle.open(name)
        name, card = bundle.name, {"card": bundle.card}
        macs, parameter_count = compute_frame_cost(bundle, *size)
    report = {
        "model": name,
        "size": "{}x{}".format(*size),
        "gmacs": round(macs / 1e9, 4),
        "parameters": parameter_count,
        **card,
    }
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        print(yaml.safe_dump(report, sort_keys=False, allow_unicode=True), end="")
