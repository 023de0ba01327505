"""Labelled clips at 10 Hz, and the loop that runs a detector over them and scores it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from stdnet_ros import Detections, Detector, Track
from stdnet_ros.core.boxes import (
    contains_points,
    get_centres,
    to_opencv_homography,
    transform_points,
)
from stdnet_ros.evaluation.metrics.centre_ap import CentreAp
from stdnet_ros.io.sources import open_media
from stdnet_ros.sim.camera_motion import CameraMotion
from stdnet_ros.sim.export import load_photos
from stdnet_ros.sim.flight import Flight, FlightSettings
from stdnet_ros.sim.overflight import Overflight

SEED = 1000  # training uses seed 0
MAX_SHAKE_PX = 25  # per frame, at the image centre
LABEL_PADDING = np.array([-2, -2, 2, 2])  # an exact box can be one pixel thick


class LabelledFrame(NamedTuple):
    stamp: float
    image: np.ndarray
    ids: np.ndarray
    labels: np.ndarray


Clip = list[LabelledFrame]


def detect_clip(detector: Detector, frames: Iterable) -> Iterator[tuple[LabelledFrame, Detections]]:
    """Resets `detector`, then yields each frame (with `image` and `stamp`) and its detections."""
    detector.reset()
    for frame in frames:
        yield frame, detector.detect(frame.image, frame.stamp)


def score_detections(results: Iterable[tuple[LabelledFrame, Detections]]) -> CentreAp:
    metric = CentreAp()
    for frame, detections in results:
        metric.add_frame(detections.boxes, detections.scores, frame.labels)
    return metric


def score_clips(detector: Detector, clips: Iterable[Clip]) -> CentreAp:
    return score_detections(result for clip in clips for result in detect_clip(detector, clip))


def match_confirmed_tracks(labels: np.ndarray, tracks: list[Track]) -> tuple[list[int], np.ndarray]:
    """Returns the T confirmed ids, and an (L, T) mask of the labels that contain their centres."""
    confirmed = [track for track in tracks if track.confirmed]
    centres = get_centres(np.reshape([track.box for track in confirmed], (-1, 4)))
    return [track.id for track in confirmed], contains_points(labels, centres)


def load_clip(path: Path, shake_seed: int | None = None, every: int = 3) -> Clip:
    """Loads one in `every` frames of a video with MOT labels. `shake_seed` adds camera shake."""
    rows, motion, clip = np.loadtxt(path.with_suffix(".txt"), delimiter=",", ndmin=2), None, []
    for frame in open_media(path).read_frames(every=every):
        image, labels = frame.image, rows[rows[:, 0] == frame.number]
        origins, sizes = labels[:, None, 2:4] - 1, labels[:, None, 4:6]
        corners = origins + sizes * [[0, 0], [1, 0], [0, 1], [1, 1]]
        size, in_view = image.shape[1::-1], slice(None)
        if shake_seed is not None:
            motion = motion or _create_camera_shake(shake_seed, *size)
            homography = motion(frame.stamp)
            # The border is replicated, because a reflected one would add unlabelled aircraft.
            warp = to_opencv_homography(homography)
            image = cv2.warpPerspective(image, warp, size, borderMode=cv2.BORDER_REPLICATE)
            corners = transform_points(homography, corners)
        boxes = np.hstack([corners.min(1), corners.max(1)])
        if motion:
            in_view = contains_points(np.array([[0, 0, *size]]), get_centres(boxes))[0]
        ids = labels[in_view, 1].astype(int)
        clip.append(LabelledFrame(frame.stamp, image, ids, boxes[in_view]))
    return clip


def _create_camera_shake(seed: int, width: int, height: int) -> CameraMotion:
    """Returns a motion whose largest step at 10 Hz is about `MAX_SHAKE_PX`."""
    unit_motion = CameraMotion(np.random.default_rng(seed), 1, width, height)
    centre = np.array([width, height]) / 2
    path = [transform_points(unit_motion(index / 10), centre) for index in range(100)]
    max_step_px = np.linalg.norm(np.diff(path, axis=0), axis=1).max()
    return CameraMotion(np.random.default_rng(seed), MAX_SHAKE_PX / max_step_px, width, height)


def render_clip(flight: Flight) -> Clip:
    return [
        LabelledFrame(frame.stamp, frame.image, frame.ids, frame.boxes + LABEL_PADDING)
        for frame in flight
    ]


def generate_overflights(
    data_directory: Path, count: int = 32, seed: int = SEED, **settings: float
) -> Iterator[Overflight]:
    """Yields `count` flights over the validation photographs. `settings` are `FlightSettings`."""
    photos = load_photos([data_directory / "backgrounds/val"])
    settings = {"seconds": 3, "rate": 10, "aircraft": 4} | settings
    for index in range(count):
        yield Overflight(FlightSettings(seed=seed + index, **settings), photos)


def get_scenes(data_directory: Path) -> dict[str, Callable[[], Iterator[Clip]]]:
    """Returns, for the name of each scene, a function that yields its clips."""
    if not (paths := sorted((data_directory / "halmstad/val").glob("*.mp4"))):
        raise SystemExit(f"no clips in {data_directory / 'halmstad/val'}")
    return {
        "Visible": lambda: (load_clip(path) for path in paths if path.name.startswith("V_")),
        "Thermal": lambda: (load_clip(path) for path in paths if path.name.startswith("IR_")),
        "Swaying": lambda: (load_clip(path, seed) for seed, path in enumerate(paths)),
        "Ground": lambda: map(render_clip, generate_overflights(data_directory)),
    }
