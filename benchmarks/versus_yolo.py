"""The whole `detect` call against YOLO26n's network alone, on the same frames and cores.

pip install -r benchmarks/requirements.txt
python benchmarks/versus_yolo.py
"""

import argparse
import os
import time
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
import yolo

from stdnet_ros import Detector
from stdnet_ros.cli import flags
from stdnet_ros.core.image import parse_size
from stdnet_ros.evaluation.metrics.latency import measure_latencies
from stdnet_ros.inference.backends.openvino import compile_model, has_bf16
from stdnet_ros.inference.detector import DetectorSettings
from stdnet_ros.io.sources import open_media
from stdnet_ros.sim.flight import Flight, FlightSettings

ROUND_COUNT, CALLS_PER_ROUND = 30, 10


def quantise_graph(graph: bytes, shape: tuple[int, ...]) -> bytes:
    """Quantises with NNCF, as Ultralytics' export does. Noise is enough to calibrate for timing."""
    os.environ["NNCF_CI"] = "1"  # disables telemetry
    import nncf

    model = onnx.load_from_string(graph)
    noise = {model.graph.input[0].name: np.random.default_rng(0).random(shape, np.float32)}
    options = {"preset": nncf.QuantizationPreset.MIXED, "subset_size": 1}
    return nncf.quantize(model, nncf.Dataset([noise]), **options).SerializeToString()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", nargs="?", type=Path, help="A video; by default, a simulation.")
    parser.add_argument("--size", default="1280x720", help="The frame size of the simulation.")
    parser.add_argument("--int8-peer", action="store_true", help="Quantise YOLO26n too.")
    flags.add_settings(parser, DetectorSettings)
    arguments = parser.parse_args()
    if arguments.input:
        source = open_media(arguments.input)
        frame_rate = source.frame_rate
    else:
        source = Flight(FlightSettings(7, *parse_size(arguments.size)))
        frame_rate = source.rate
    images = [frame.image for frame in islice(source, 30)]
    height, width = images[0].shape[:2]

    detector = Detector(**flags.get_setting_values(arguments, DetectorSettings))
    cv2.setNumThreads(detector.threads)
    detector_latencies = measure_latencies(detector, images, frame_rate)
    shape = yolo.get_input_shape(width, height)
    graph = yolo.export_onnx(yolo.build_yolo26n(), torch.zeros(shape))
    graph = quantise_graph(graph, shape) if arguments.int8_peer else graph
    use_bf16 = arguments.precision != "fp32" and has_bf16()
    (peer,) = compile_model(graph, [shape], detector.threads, use_bf16)
    precision = ("int8 and " if arguments.int8_peer else "") + ("bf16" if use_bf16 else "fp32")

    detector_ms, yolo_ms = [], []
    for index in range(ROUND_COUNT):
        detector_ms += islice(detector_latencies, CALLS_PER_ROUND)
        for image in (images * 2)[index % len(images) :][:CALLS_PER_ROUND]:
            peer.input[0, :, :height, :width] = image.transpose(2, 0, 1)[::-1] / np.float32(255)
            start = time.perf_counter()
            peer.run()
            yolo_ms.append(1e3 * (time.perf_counter() - start))
    for name, latencies in {
        f"{detector}, whole call, {width}x{height}": detector_ms,
        f"YOLO26n on openvino ({precision}), network alone, {shape[3]}x{shape[2]}": yolo_ms,
    }.items():
        print("{}: p50 {:.2f} ms, p99 {:.2f} ms".format(name, *np.percentile(latencies, [50, 99])))
    print(f"ratio of medians: {np.median(yolo_ms) / np.median(detector_ms):.1f}x")


if __name__ == "__main__":
    main()
