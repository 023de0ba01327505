"""Command-line flags generated from settings, and flags that several verbs share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stdnet_ros.inference.detector import DetectorSettings
from stdnet_ros.settings import Settings, SettingSpec

INPUT_HELP = "A video, an image, a directory of frames or a bag."
_METAVARS = {"fov": "DEGREES", "calibration": "FILE"}


def add_settings(parser: argparse.ArgumentParser, group: type[Settings], *names: str) -> None:
    """Adds a flag for each setting in `names`, or for all of `group` if `names` is empty."""
    for name in names or group.get_specs():
        spec = group.get_specs()[name]
        suffix = "" if spec.default in (None, "") else f" Default: {spec.default}."
        _add_flag(parser, name, spec, default=spec.default, help=spec.description + suffix)


def add_overrides(parser: argparse.ArgumentParser, group: type[Settings], **aliases: str) -> None:
    """Adds a flag for each setting, which `get_setting_values` omits unless it is passed."""
    for name, spec in group.get_specs().items():
        alias = [aliases[name]] if name in aliases else []
        _add_flag(parser, name, spec, *alias, default=argparse.SUPPRESS, help=spec.description)


def _add_flag(
    parser: argparse.ArgumentParser, name: str, spec: SettingSpec, *aliases: str, **options: Any
) -> None:
    if spec.value_type is bool:
        options["action"] = argparse.BooleanOptionalAction
    else:
        metavar = None if spec.choices else _METAVARS.get(name, name.split("_")[-1].upper())
        options |= {"type": spec.value_type, "choices": spec.choices, "metavar": metavar}
    parser.add_argument(*aliases, "--" + name.replace("_", "-"), dest=name, **options)


def get_setting_values(arguments: argparse.Namespace, group: type[Settings]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in group.get_specs() if name in arguments}


def make_bounded_type(value_type: type, low: float, high: float) -> Callable[[str], Any]:
    """Returns an argparse type for a number from `low` to `high`."""

    def parse_number(text: str) -> Any:
        if not low <= (value := value_type(text)) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}, not {text}")
        return value

    parse_number.__name__ = value_type.__name__  # argparse prints "invalid NAME value"
    return parse_number


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help=INPUT_HELP)


def add_optional_input(parser: argparse.ArgumentParser) -> None:
    text = f"{INPUT_HELP} Default: a simulated flight."
    parser.add_argument("input", nargs="?", type=Path, metavar="INPUT", help=text)


def add_model_and_size(parser: argparse.ArgumentParser) -> None:
    spec = DetectorSettings.get_specs()["model"]
    parser.add_argument(
        "model", nargs="?", default=spec.default, metavar="MODEL", help=spec.description
    )
    text = "Frame size in pixels. Default: 1280x720."
    parser.add_argument("--size", default="1280x720", metavar="WxH", help=text)
