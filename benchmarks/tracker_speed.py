"""The tracker's latency by the number of detections, and its memory over a long run.

python benchmarks/tracker_speed.py
"""

import time
import tracemalloc
from collections.abc import Iterator
from itertools import count, islice

import numpy as np
from common import print_table

from stdnet_ros import Camera, Detections, Tracker
from stdnet_ros.core.boxes import make_boxes
from stdnet_ros.core.types import FrameInfo

FRAME_SIZE = 1920, 1080


def measure_latencies(detection_count: int, calibrated: bool) -> Iterator[float]:
    """Yields milliseconds per frame at 30 Hz. 80% of the detections circle, and 20% are clutter."""
    rng, object_count = np.random.default_rng(0), detection_count * 4 // 5
    clutter_count = detection_count - object_count
    tracker = Tracker(Camera.pinhole(*FRAME_SIZE, 60) if calibrated else None)
    origins = rng.uniform(0, FRAME_SIZE, (object_count, 2))
    phases = rng.uniform(0, 7, (object_count, 2))
    for index in count():
        stamp = index / 30
        centres = origins + 40 * np.sin(phases + stamp) + rng.normal(0, 0.5, origins.shape)
        centres = np.vstack([centres, rng.uniform(0, FRAME_SIZE, (clutter_count, 2))])
        scores = np.append(rng.uniform(0.6, 1, object_count), rng.uniform(0.1, 0.7, clutter_count))
        info = FrameInfo(*FRAME_SIZE, np.eye(3), (index - 1) / 30)
        detections = Detections(make_boxes(centres, np.full_like(centres, 8)), scores, stamp, info)
        if calibrated:
            tracker.attitude.add(stamp, (0, 0, 0, 1))
        start = time.perf_counter()
        tracker.update(detections)
        yield 1e3 * (time.perf_counter() - start)


def format_median_latency(detection_count: int, calibrated: bool) -> str:
    return f"{np.median(list(islice(measure_latencies(detection_count, calibrated), 30, 330))):.2f}"


def main() -> None:
    print_table(
        ("Detections", "Pixels only, ms", "With calibration and attitude, ms"),
        (
            (n, format_median_latency(n, False), format_median_latency(n, True))
            for n in (5, 50, 200, 500)
        ),
    )
    tracemalloc.start()
    latencies = measure_latencies(50, calibrated=True)
    for frame_count in (5000, 10_000):
        sum(islice(latencies, 5000))
        print(f"after {frame_count} frames: {tracemalloc.get_traced_memory()[0] / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
