import argparse
import json
from itertools import islice

import numpy as np

from stdnet_ros.cli import flags
from stdnet_ros.core.image import parse_size
from stdnet_ros.evaluation.metrics.latency import get_peak_rss_mb, measure_latencies
from stdnet_ros.inference.detector import Detector, DetectorSettings
from stdnet_ros.io.inputs import open_input
from stdnet_ros.sim.flight import Flight, FlightSettings

_CACHED_FRAME_COUNT = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_optional_input(parser)
    text = "Frame size of the simulated flight. Default: 1280x720."
    parser.add_argument("--size", default="1280x720", metavar="WxH", help=text)
    call_count = flags.make_bounded_type(int, 1, 10**7)
    text = "Number of detect calls to time. Default: 300."
    parser.add_argument("--frames", type=call_count, default=300, help=text)
    parser.add_argument("--json", action="store_true", help="Print JSON instead of text.")
    flags.add_settings(parser, DetectorSettings)


def run(arguments: argparse.Namespace) -> None:
    detector = Detector(**flags.get_setting_values(arguments, DetectorSettings))
    if arguments.input:
        source = open_input(arguments.input)
        frames, frame_rate = (frame.image for frame in source), source.frame_rate
    else:
        width, height = parse_size(arguments.size)
        flight = Flight(FlightSettings(width=width, height=height))
        frames, frame_rate = (frame.image for frame in flight), flight.rate
    images = list(islice(frames, _CACHED_FRAME_COUNT))
    latencies_ms = list(islice(measure_latencies(detector, images, frame_rate), arguments.frames))
    p50_ms, p99_ms = np.percentile(latencies_ms, [50, 99]).tolist()
    report = {
        "detector": str(detector),
        "backend": detector.backend,
        "size": f"{images[0].shape[1]}x{images[0].shape[0]}",
        "p50_ms": round(p50_ms, 2),
        "p99_ms": round(p99_ms, 2),
        "fps": round(1e3 * len(latencies_ms) / sum(latencies_ms), 1),
        "peak_resident_mb": round(get_peak_rss_mb()),
    }
    lines = (f"{name + ':':18}{value}" for name, value in report.items())
    print(json.dumps(report, indent=2) if arguments.json else "\n".join(lines))
