"""A trained model's row in docs/models.md: accuracy, first-stage recall, cost and latency.

python benchmarks/models.py DATA/hit_uav/val.json RUN/bundle
"""

import argparse
import json
from itertools import islice
from pathlib import Path

import numpy as np

from stdnet_ros import Detector
from stdnet_ros.core.boxes import compute_iou, contains_points, get_centres
from stdnet_ros.evaluation.evaluator import EVAL_MIN_SCORE, evaluate_samples
from stdnet_ros.evaluation.metrics.latency import get_peak_rss_mb, measure_latencies
from stdnet_ros.inference.backends.base import PipelineState
from stdnet_ros.inference.frame_buffer import FrameBuffer
from stdnet_ros.inference.onnx_utils import compute_frame_cost
from stdnet_ros.inference.pipelines.pyramid import compute_pyramid_levels
from stdnet_ros.inference.pipelines.rpn import compute_region_boxes
from stdnet_ros.inference.pipelines.two_stage import StdnetPipeline, TinyDetPipeline
from stdnet_ros.io.annotations.dataset import load_split, read_sample_images


def find_first_stage_hits(detector: Detector, image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns a mask of the `labels` that the first stage selects in the still `image`."""
    size, geometry = image.shape[1::-1], detector.bundle.config.geometry
    pipeline = detector.loaded_model.get_pipeline(*size)
    frame_buffer = FrameBuffer(*size, detector.bundle.config.input.frame_offsets_s)
    frames = frame_buffer.add_frame(image, 0.0, np.empty((0, 4))).frames
    if isinstance(pipeline, TinyDetPipeline):  # a proposal has an IoU of at least 0.5
        return (compute_iou(labels, pipeline.select_rois(frames[0])) >= 0.5).any(1)
    if isinstance(pipeline, StdnetPipeline):  # a region contains the label's centre
        regions = compute_region_boxes(pipeline.select_cells(frames[0])[0], geometry)
        return contains_points(regions, get_centres(labels)).any(0)
    cells = pipeline.select_cells(frames, PipelineState())[0]  # the label contains a peak
    scales = np.array([level.scale for level in compute_pyramid_levels(*size, geometry)])
    peaks = (cells[:, :0:-1] + 0.5) * geometry.stride * scales[cells[:, :1]]
    return contains_points(labels, peaks).any(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="Annotations of still images of one size.")
    parser.add_argument("model")
    parser.add_argument("--calls", type=int, default=20, help="The number of timed calls.")
    arguments = parser.parse_args()
    detector = Detector(arguments.model, min_score=EVAL_MIN_SCORE)
    samples = load_split(arguments.labels).samples
    images = [image for _, image in read_sample_images(samples[:12])]
    figures = {
        "p50_ms": np.median(list(islice(measure_latencies(detector, images, 10), arguments.calls))),
        "peak_resident_mb": get_peak_rss_mb(),
        "gmacs": compute_frame_cost(detector.bundle, *samples[0].size)[0] / 1e9,
        **evaluate_samples(detector, samples),
    }
    del figures["by_area"]
    hits = [
        find_first_stage_hits(detector, image, sample.ground_truth.boxes)
        for sample, image in read_sample_images(samples)
    ]
    figures["first_stage_recall"] = np.concatenate(hits).mean()
    print(detector, json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
