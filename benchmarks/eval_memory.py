"""Measures the peak memory of `stdnet eval` on a long labelled video with stored detections."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from stdnet_ros.io.annotations.mot import format_label_row, format_result_row
from stdnet_ros.io.video_writer import open_video_writer

RATE, WIDTH, HEIGHT = 30, 128, 96
ENCOUNTER_FRAME_COUNT = 600


def write_flight(directory: Path, frame_count: int, detection_count: int) -> None:
    """One aircraft is always in view. The other detections are weak and at random positions."""
    rng, image = np.random.default_rng(0), np.full((HEIGHT, WIDTH, 3), 128, np.uint8)
    with (
        open_video_writer(directory / "flight.mp4", RATE) as write,
        (directory / "flight.txt").open("w") as labels,
        (directory / "stored.txt").open("w") as detections,
    ):
        for index in range(frame_count):
            encounter, phase = divmod(index, ENCOUNTER_FRAME_COUNT)
            box = np.array([10, 40, 18, 46]) + phase / 6 * np.array([1, 0, 1, 0])
            write(image)
            labels.write(format_label_row(index + 1, encounter, box))
            detections.write(format_result_row(index + 1, -1, box + rng.normal(0, 0.3, 4), 0.9))
            for x, y, score in rng.uniform(0.05, [WIDTH, HEIGHT, 0.1], (detection_count - 1, 3)):
                clutter = np.array([x, y, x + 4, y + 4])
                detections.write(format_result_row(index + 1, -1, clutter, score))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="Duration at 30 Hz.")
    parser.add_argument("--detections", type=int, default=10, help="Detections per frame.")
    arguments = parser.parse_args()
    frame_count = round(arguments.minutes * 60 * RATE)
    with tempfile.TemporaryDirectory() as name:
        write_flight(directory := Path(name), frame_count, arguments.detections)
        command = [sys.executable, "-m", "stdnet_ros", "eval", directory / "flight.mp4"]
        command += ["--detections", directory / "stored.txt", "--out", directory / "out"]
        subprocess.run(command, check=True)
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    print(f"{frame_count} frames: peak resident memory {peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
