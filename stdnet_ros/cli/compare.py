import argparse
from pathlib import Path

from stdnet_ros.cli import print_warnings
from stdnet_ros.evaluation.report.render import find_incompatibilities, format_number, write_report
from stdnet_ros.evaluation.report.summary import METRIC_NAMES, Summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="Output directory of `stdnet eval`."
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="Directory for comparison.html.")


def run(arguments: argparse.Namespace) -> None:
    names = [path.resolve().name for path in arguments.runs]
    names = names if len(set(names)) == len(names) else list(map(str, arguments.runs))
    runs = dict(zip(names, map(Summary.load, arguments.runs), strict=True))
    print_warnings("compare", find_incompatibilities(list(runs.values())))
    width = max(12, *map(len, runs)) + 2
    print(" " * 28, *(name.rjust(width) for name in runs), sep="")
    for name in METRIC_NAMES:
        values = [summary.metrics.get(name) for summary in runs.values()]
        if any(value is not None for value in values):
            print(name.ljust(28), *(format_number(value).rjust(width) for value in values), sep="")
    if arguments.out:
        write_report(runs, arguments.out / "comparison.html")
        print(arguments.out / "comparison.html")
