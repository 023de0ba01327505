import argparse
import math
import sys
from pathlib import Path

from stdnet_ros.cli import batch, flags, print_warnings
from stdnet_ros.errors import StdnetError
from stdnet_ros.evaluation.evaluator import Evaluator
from stdnet_ros.evaluation.report.render import format_number, write_report
from stdnet_ros.evaluation.report.summary import METRIC_NAMES, Summary
from stdnet_ros.inference.detector import DetectorSettings
from stdnet_ros.io.annotations.formats import AOT_FORMAT
from stdnet_ros.runner.replay import ReplaySettings, unload_detector
from stdnet_ros.tracking.settings import TrackerSettings

_PRINTED_METRICS = (
    *("centre_ap", "ap50", "ap", "hota", "encounters_tracked", "false_tracks", "tracks"),
    *("aot_edr", "aot_hfar", "aot_afdr"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    batch.add_arguments(parser, "Output directory for metrics.json and report.html.")
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--labels",
        type=Path,
        metavar="PATH",
        help="MOTChallenge, COCO, CVAT, YOLO, Pascal VOC or Airborne Object Tracking labels, or a "
        "directory of labels named after the inputs. Default: NAME.txt, .csv, .json or .xml next "
        "to the input, the labels of its data set, or a bag's /ground_truth.",
    )
    text = "The bag's Detection2DArray topic that holds the ground truth."
    group.add_argument("--labels-topic", default="", metavar="TOPIC", help=text)
    group = parser.add_mutually_exclusive_group()
    text = "Score the detections stored in this file or directory instead of running a model."
    group.add_argument("--detections", type=Path, metavar="PATH", help=text)
    group.add_argument("--recorded", action="store_true", help="Score the bag's own detections.")
    group.add_argument("--recorded-topic", metavar="TOPIC", help="Score this topic of the bag.")
    for side, example in [("under", "centre_ap=0.9"), ("over", "false_tracks=0")]:
        text = f"Exit with status 1 if metric NAME is {side} X, such as {example}. Repeatable."
        parser.add_argument(
            f"--fail-{side}", type=_parse_limit, action="append", metavar="NAME=X", help=text
        )


def _parse_limit(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if (name := name.strip().lower() or "centre_ap") not in METRIC_NAMES:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(METRIC_NAMES)}")
    return name, flags.make_bounded_type(float, -math.inf, math.inf)(value)


def run(arguments: argparse.Namespace) -> int:
    labels, detections = (p and p.absolute() for p in (arguments.labels, arguments.detections))
    files = [path for path in (labels, detections) if path and path.is_file()]
    if len(arguments.inputs) > 1 and not all(map(AOT_FORMAT.has_signature, files)):
        raise StdnetError("for several inputs, --labels and --detections must be directories")
    recorded_topic = "" if arguments.recorded else arguments.recorded_topic
    replay, failures = batch.create_replay(arguments), dict[str, str]()
    evaluator = Evaluator(replay, labels, arguments.labels_topic, detections, recorded_topic)
    clips = [clip for _, clip in batch.process_inputs(arguments, evaluator, failures)]
    unload_detector()  # frees memory for scoring
    if not clips:
        return 1
    for clip in clips:
        print_warnings(clip.name, clip.warnings)
        if not clip.label_source and any(other.label_source for other in clips):
            print_warnings(clip.name, ["it has no labels, so it is not scored"])
    changed_settings = {
        name: value
        for group in (ReplaySettings, DetectorSettings, TrackerSettings)
        for name, value in flags.get_setting_values(arguments, group).items()
        if value != group.get_specs()[name].default and name not in ("model", "engine_cache")
    }
    summary = Summary.from_clips(clips, failures, changed_settings)
    metrics, report_path = summary.metrics, arguments.out / "report.html"
    write_report({arguments.out.resolve().name: summary}, report_path)
    summary.save(arguments.out)
    names = [name for name in _PRINTED_METRICS if metrics[name] is not None]
    print(", ".join(f"{name} {format_number(metrics[name])}" for name in names))
    print(f"{report_path}: {metrics['frames_answered']} frames of {len(clips)} inputs")
    for sign, limits in [(-1, arguments.fail_under), (1, arguments.fail_over)]:
        for name, limit in limits or []:
            if metrics[name] is None or sign * (metrics[name] - limit) > 0:
                failures[name] = f"{name} is {format_number(metrics[name])}; the limit is {limit:g}"
                print(f"stdnet: failed: {failures[name]}", file=sys.stderr)
    return int(bool(failures))
