"""Writes config/stdnet.yaml and the docs' settings tables from the settings' declarations.

With --check it writes nothing, and fails if a file is out of date.
"""

import json
import re
import sys
import textwrap
from pathlib import Path

from stdnet_ros.evaluation.active_learning import MiningSettings
from stdnet_ros.inference.detector import DetectorSettings
from stdnet_ros.io.sources import InputSettings
from stdnet_ros.nodes.detector import DetectorNodeSettings
from stdnet_ros.nodes.tracker import TrackerNodeSettings
from stdnet_ros.runner.replay import ReplaySettings
from stdnet_ros.sim.flight import FlightSettings
from stdnet_ros.tracking.settings import TrackerSettings
from stdnet_ros.training.config import SourceConfig, TrainConfig

DYNAMIC_NOTE = " It can change while running."
ROOT = Path(__file__).parent.parent
SETTING_GROUPS = {
    "detector": DetectorSettings.get_specs() | DetectorNodeSettings.get_specs(),
    "tracker": TrackerSettings.get_specs() | TrackerNodeSettings.get_specs(),
    "inputs": InputSettings.get_specs() | ReplaySettings.get_specs(),
    "mining": MiningSettings.get_specs(),
    "flight": FlightSettings.get_specs(),
    "training": TrainConfig.get_specs(),
    "source": SourceConfig.get_specs(),
}


def render_parameter_file() -> str:
    lines = ["# Every parameter at its default. Copy this file and launch with params_file:=COPY."]
    for node in ("detector", "tracker"):
        lines += ["", f"/**/{node}:", "  ros__parameters:"]
        for name, spec in SETTING_GROUPS[node].items():
            comment = f"{spec.description} Takes {spec.constraint_text}."
            lines += textwrap.wrap(
                comment, 100, initial_indent="    # ", subsequent_indent="    # "
            )
            is_unset = spec.default is None
            lines.append(
                f"    # {name}:" if is_unset else f"    {name}: {json.dumps(spec.default)}"
            )
    return "\n".join(lines) + "\n"


def render_table(match: re.Match) -> str:
    rows = ["| Name | Default | Takes | Meaning |", "|---|---|---|---|"]
    for name, spec in SETTING_GROUPS[match[1]].items():
        default = "" if spec.default is None else f"`{json.dumps(spec.default)}`"
        description = spec.description + (DYNAMIC_NOTE if spec.dynamic else "")
        rows.append(f"| `{name}` | {default} | {spec.constraint_text} | {description} |")
    return "\n".join([f"<!-- settings: {match[1]} -->", *rows, "<!-- end -->"])


def main() -> None:
    expected_contents = {ROOT / "config" / "stdnet.yaml": render_parameter_file()}
    for page in (ROOT / "docs").glob("*.md"):
        pattern = r"(?s)<!-- settings: (\w+) -->.*?<!-- end -->"
        expected_contents[page] = re.sub(pattern, render_table, page.read_text())
    for path, text in expected_contents.items():
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date: run `make docs`")


if __name__ == "__main__":
    main()
