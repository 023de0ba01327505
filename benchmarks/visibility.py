"""Measures whether the status leaves OK when the camera is blind, and only then.

faults: simulates each camera fault on real clips with a 14 px aircraft, in 8 and 12 bits.
clips:  the fraction of the frames of unaltered clips whose status is OK.
cost:   the CPU time of the checks for each 1280x720 frame.
"""

import argparse
import itertools
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from common import make_ping_pong, print_table

from stdnet_ros import Camera, Detections, Detector, Tracker
from stdnet_ros.core.boxes import get_centres
from stdnet_ros.core.image import LumaConverter
from stdnet_ros.core.types import FrameInfo
from stdnet_ros.core.visibility import VisibilityEstimator
from stdnet_ros.inference.frame_buffer import FrameBuffer
from stdnet_ros.io.sources import open_media
from stdnet_ros.sim.airframes import build_airplane
from stdnet_ros.sim.camera_faults import CAMERA_FAULTS, NO_FAULT, CameraFault, capture_frames
from stdnet_ros.sim.sprites import render_sprite, resample_sprite
from stdnet_ros.tracking.status import Cause, Level, Status
from stdnet_ros.tracking.view import ViewMonitor

FRAME_RATE, BIT_DEPTHS = 10, (8, 12)
ONSET_S, DURATION_S, RECOVERY_S, DEADLINE_S = 1.0, 2.5, 1.5, 1.5
VIEW_CAUSES = Cause.FROZEN | Cause.DARK | Cause.SATURATED


def get_aircraft_centre(index: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.array([0.4 * shape[1] + index, 0.25 * shape[0]])


def load_scenes(path: Path, frame_count: int = 80) -> list[np.ndarray]:
    """Returns gray frames at `FRAME_RATE`, with an aircraft that moves 1 px in each."""
    sprite = render_sprite(build_airplane(np.random.default_rng(0)), np.array([0.3, 0.5, 0.1]))
    frames = itertools.islice(open_media(path).read_frames(rate=FRAME_RATE), frame_count)
    images = itertools.cycle(make_ping_pong([LumaConverter()(frame.image) for frame in frames]))
    scenes = [image.astype(np.float32) for image in itertools.islice(images, frame_count)]
    for index, scene in enumerate(scenes):
        centre = get_aircraft_centre(index, scene.shape)
        patch = resample_sprite(sprite, centre, 14 / sprite.size[0], scene.shape)
        patch.composite_onto(scene, -60 if scene[patch.window].mean() > 90 else 60)
    return scenes


def track_detections(
    frames: Iterable[Detections], has_level_attitude: bool = False
) -> Iterator[Status]:
    tracker = Tracker()
    for detections in frames:
        tracker.clock = lambda stamp=detections.stamp: stamp
        if has_level_attitude:
            info = detections.info
            tracker.camera = tracker.camera or Camera.pinhole(info.width, info.height, 60)
            tracker.attitude.add(detections.stamp, (0, 0, 0, 1))
        tracker.update(detections)
        yield tracker.status()


def detect_frames(detector: Detector, frames: Iterable[tuple[float, np.ndarray]]) -> list:
    detector.reset()
    return [detector.detect(image, stamp) for stamp, image in frames]


def has_aircraft(index: int, detections: Detections) -> bool:
    centre = get_aircraft_centre(index, (detections.info.height, detections.info.width))
    distances = np.linalg.norm(get_centres(detections.boxes) - centre, axis=1)
    return bool(((distances < 5) & (detections.scores >= 0.5)).any())


def run_fault(detector: Detector, scenes: list, fault: CameraFault, bit_depth: int) -> list[float]:
    """Returns the detection rate, the seconds to leave OK and to recover, and two flags.

    The flags say whether a fault from the first frame is reported, without and with attitude.
    """
    start, end = (round(FRAME_RATE * (ONSET_S + fault.onset_s + s)) for s in (0, DURATION_S))
    count, interval_s = end + round(FRAME_RATE * RECOVERY_S), (ONSET_S, end / FRAME_RATE)
    frames = capture_frames(scenes[:count], FRAME_RATE, fault, interval_s, bit_depth)
    detections = detect_frames(detector, frames)
    is_ok = [not status.causes & VIEW_CAUSES for status in track_detections(detections)]
    reported = max((index + 1 for index in range(start, end) if is_ok[index]), default=start)
    recovered = max((index + 1 for index in range(end, count) if not is_ok[index]), default=end)
    hits = [has_aircraft(index, detections[index]) for index in range(start, end)]
    initial_scenes = scenes[: round(FRAME_RATE * DEADLINE_S) + 1]
    frames = capture_frames(initial_scenes, FRAME_RATE, fault, (-math.inf, math.inf), bit_depth)
    detections = detect_frames(detector, frames)
    statuses = [list(track_detections(detections, flag))[-1] for flag in (False, True)]
    return [
        float(np.mean(hits)),
        (reported - start) / FRAME_RATE if reported < end else math.inf,
        (recovered - end) / FRAME_RATE if recovered < count else math.inf,
        *(bool(status.causes & VIEW_CAUSES) for status in statuses),
    ]


def measure_faults(detector: Detector, paths: list[Path]) -> None:
    clips = [load_scenes(path) for path in paths]

    def format_row(name: str, fault: CameraFault) -> list[str]:
        runs = itertools.product(clips, BIT_DEPTHS)
        results = np.array([run_fault(detector, scenes, fault, depth) for scenes, depth in runs])
        rate, delay, recovery, *initial = results.T
        is_reported = delay <= DEADLINE_S
        return [
            name,
            f"{rate.mean():.0%}",
            f"{is_reported.sum()}/{len(results)}",
            f"{delay[is_reported].max():.1f} s" if is_reported.any() else "",
            f"{recovery.max():.1f} s",
            *(f"{flags.sum():.0f}/{len(results)}" for flags in initial),
        ]

    header = ["Fault", "Aircraft detected", "Reported", "Longest delay", "Longest recovery"]
    header += ["Reported from start-up", "With level attitude"]
    print_table(header, itertools.starmap(format_row, {"none": NO_FAULT, **CAMERA_FAULTS}.items()))


def measure_clips(detector: Detector, paths: list[Path], max_rate: float) -> None:
    """Prints a row for each clip that has a frame that is not OK, and the total."""

    def generate_rows() -> Iterator[list[object]]:
        ok_total = usable_total = frame_total = 0
        for path in paths:
            rate = 10 if path.name in ("wakeboard5", "person11") else 30
            source = open_media(path, rate).read_frames(rate=max_rate)
            frames = ((frame.stamp, frame.image) for frame in source)
            statuses = list(track_detections(detect_frames(detector, frames)))
            reasons = Counter(s.reason.split(" in ")[0] for s in statuses if s.level != Level.OK)
            ok_count = len(statuses) - sum(reasons.values())
            usable_count = sum(not status.causes & VIEW_CAUSES for status in statuses)
            ok_total, usable_total = ok_total + ok_count, usable_total + usable_count
            frame_total += len(statuses)
            if reasons:
                yield [path.stem, len(statuses), usable_count, ok_count, *reasons.most_common(1)[0]]
        fractions = (f"{count / frame_total:.2%}" for count in (usable_total, ok_total))
        yield [f"All {len(paths)}", frame_total, *fractions, "", ""]

    header = ["Clip", "Frames", "View usable", "OK", "Most frequent reason", "Its frames"]
    print_table(header, generate_rows())


def measure_cost(paths: list[Path]) -> None:
    """Times the checks after each frame's conversion, in the cache state that it leaves."""
    scenes = [cv2.resize(scene, (1280, 720)) for scene in load_scenes(paths[0])]
    camera, rotation = Camera.pinhole(1280, 720, 60), np.eye(3)

    def format_row(bit_depth: int, frame_rate: int) -> list[object]:
        buffer, estimator = FrameBuffer(1280, 720), VisibilityEstimator(1280, 720)
        monitor, durations = ViewMonitor(), []
        sequence = 2 * make_ping_pong(scenes)
        for stamp, image in capture_frames(sequence, frame_rate, NO_FAULT, (0, 0), bit_depth):
            aligned = buffer.add_frame(image, stamp, np.empty((0, 4)))
            levels, start = aligned.frames[0].levels, time.thread_time()
            health, grid = estimator.update(
                image, stamp, levels, 1.0, aligned.homography, aligned.health
            )
            monitor.add_frame(stamp, FrameInfo(health=health, visibility=grid), camera, rotation)
            durations.append(1e3 * (time.thread_time() - start))
        times = np.mean(durations), np.percentile(durations, 99)
        return [bit_depth, frame_rate, *(f"{value:.2f} ms" for value in times)]

    rows = itertools.starmap(format_row, itertools.product(BIT_DEPTHS, (30, 10)))
    print_table(["Bits", "Frames/s", "Mean", "99th percentile"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measurement", choices=("faults", "clips", "cost"))
    parser.add_argument("paths", nargs="+", type=Path, help="videos or frame directories")
    parser.add_argument("--rate", type=float, default=0, help="for clips: the maximum frames/s")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    if arguments.measurement == "faults":
        measure_faults(Detector(threads=1), arguments.paths)
    elif arguments.measurement == "clips":
        measure_clips(Detector(threads=1), arguments.paths, arguments.rate)
    else:
        measure_cost(arguments.paths)


if __name__ == "__main__":
    main()
