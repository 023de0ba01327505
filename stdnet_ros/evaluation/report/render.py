"""Renders one or several evaluations as a self-contained HTML file without scripts or links."""

import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from stdnet_ros.evaluation.report.summary import METRICS, Summary
from stdnet_ros.utils.atomic import write_atomically

_MIN_FPPI = 1e-3  # the left end of a logarithmic axis with four decades


def format_number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.3f}"


def _format_time(seconds: float) -> str:
    return "{:.0f}:{:05.2f}".format(*divmod(round(seconds, 2), 60))


def _pack_lanes(spans: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Distributes time spans over the fewest rows in which none overlap."""
    lanes: list[list[dict[str, Any]]] = []
    for span in sorted(spans, key=lambda span: span["start"]):
        if not (lane := next((lane for lane in lanes if lane[-1]["end"] < span["start"]), [])):
            lanes.append(lane)
        lane.append(span)
    return lanes


def _create_charts(runs: list[Summary]) -> list[dict[str, Any]]:
    """Returns each chart's lines and ticks, in coordinates from 0 to 1."""
    precision, fppi, latency = [], [], []
    max_ms = 4 * max(math.ceil(max(run.timing.get("p99_ms", 0) for run in runs) * 1.25 / 4), 1)
    for index, run in enumerate(runs):
        for name, curve in run.metrics.get("curves", {}).items():
            line, recall = {"run": index, "dashed": name == "overlap"}, curve["recall"]
            steps = zip([0, *recall], curve["precision"][:1] + curve["precision"], strict=False)
            precision.append(line | {"points": list(steps)})
            xs = [math.log10(max(value, _MIN_FPPI) / _MIN_FPPI) / 4 for value in curve["fppi"]]
            fppi.append(line | {"points": list(zip(xs, recall, strict=True))})
        if percentiles := run.timing.get("percentiles_ms"):
            points = [(max(value, 0) / max_ms, n / 100) for n, value in enumerate(percentiles)]
            latency.append({"run": index, "dashed": False, "points": points})
    fractions = [(n / 4, f"{n / 4:g}") for n in range(5)]
    decades = [(n / 4, f"{_MIN_FPPI * 10**n:g}") for n in range(5)]
    times = [(n / 4, f"{max_ms * n / 4:g}") for n in range(5)]
    charts = [
        ("Precision and recall", "Recall", fractions, "Precision", precision),
        ("Recall and false positives", "False positives per image", decades, "Recall", fppi),
        ("Latency", "Milliseconds", times, "Fraction of frames", latency),
    ]
    keys = "title", "x_label", "ticks", "y_label", "lines"
    return [dict(zip(keys, chart, strict=True)) for chart in charts if chart[-1]]


def find_incompatibilities(runs: list[Summary]) -> list[str]:
    """Returns the reasons why the metrics of `runs` are not comparable."""
    if len({tuple((i["name"], i["frames"]) for i in run.metrics["inputs"]) for run in runs}) > 1:
        return ["These runs have different inputs."]
    if len({run.metrics["labels"] for run in runs}) > 1:
        return ["These runs scored different frames or labels."]
    return []


def write_report(runs: dict[str, Summary], path: Path) -> None:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": format_number, "clock": _format_time, "lanes": _pack_lanes}
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    summaries = list(runs.values())
    charts, notes = _create_charts(summaries), find_incompatibilities(summaries)
    page = template.render(runs=runs, groups=METRICS, charts=charts, notes=notes)
    with write_atomically(path) as partial:
        partial.write_text(page, "utf-8", "replace")
