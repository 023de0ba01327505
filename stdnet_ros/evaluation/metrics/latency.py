"""Measures the latency and memory use of `Detector.detect`."""

import itertools
import resource
import sys
import time
from collections.abc import Iterator, Sequence

import numpy as np

from stdnet_ros.inference.detector import Detector

WARM_UP_CALLS = 10


def measure_latencies(
    detector: Detector, images: Sequence[np.ndarray], rate: float
) -> Iterator[float]:
    """Yields milliseconds per call forever. `images` play forward and backward, without a cut."""
    detector.prepare(*images[0].shape[1::-1])
    for index, image in enumerate(itertools.cycle([*images, *images[-2:0:-1]])):
        start = time.perf_counter()
        detector.detect(image, index / rate)
        if index >= WARM_UP_CALLS:
            yield 1e3 * (time.perf_counter() - start)


def get_peak_rss_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
