"""Real video at 10 Hz: clips without aircraft, clips with aircraft, and composites of the two."""

from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from scenes import LABEL_PADDING, SEED, Clip, LabelledFrame, load_clip

from stdnet_ros.io.sources import open_media
from stdnet_ros.sim.export import load_photos
from stdnet_ros.sim.sensor import Sensor
from stdnet_ros.sim.sprites import resample_sprite, sample_sprite

RATE_HZ = 10
# The frame rate of each evaluation clip, which is a directory of frames or a video.
EVALUATION_CLIPS = {
    "wakeboard5": 10,
    "person11": 10,
    "S0310": 30,
    "S1301": 30,
    "MountainBike6": 30,
    "Gull2": 30,
    "Surfing06": 30,
    "drone.mp4": 25,
}
HOVER_START_S, HOVER_END_S, HOVER_START_PX = 12.0, 3.0, 4.0  # times to impact
_COMPOSITE_SIZE_PX, _COMPOSITE_COUNT, _COMPOSITE_DURATION_S = 8, 3, 4
_NO_IDS, _NO_LABELS = np.empty(0, int), np.empty((0, 4))


def load_negative_clip(path: Path, frame_rate: float = 30) -> Clip:
    """Loads a clip without aircraft. A NAME.txt beside it may give a bird's x,y,w,h per frame."""
    label_path, clip = path.with_suffix(".txt"), []
    has_bird = label_path.exists() and label_path.stat().st_size > 0
    rows = np.loadtxt(label_path, delimiter=",") if has_bird else None
    for frame in open_media(path, frame_rate).read_frames(rate=RATE_HZ):
        ids, labels = _NO_IDS, _NO_LABELS
        if rows is not None:
            x, y, width, height = rows[frame.number - 1]
            ids, labels = np.array([0]), np.array([[x, y, x + width, y + height]])
        clip.append(LabelledFrame(frame.stamp, frame.image, ids, labels))
    return clip


def _sample_contrast(rng: np.random.Generator, image: np.ndarray, centre: np.ndarray) -> float:
    level = cv2.getRectSubPix(image, (9, 9), centre.tolist()).mean()
    return rng.uniform(50, 100) * (1 if level < 115 else -1)


def composite_aircraft(clip: Clip, seed: int) -> Clip:
    """Adds 8 px aircraft that cross the image at 20 to 100 px/s, and recompresses each frame."""
    rng, size = np.random.default_rng(seed), np.array(clip[0].image.shape[1::-1])
    composited, aircraft = [], []
    for index, frame in enumerate(clip):
        flight_index, step = divmod(index, _COMPOSITE_DURATION_S * RATE_HZ)
        if not step:
            aircraft, start_stamp = [], frame.stamp
            while len(aircraft) < _COMPOSITE_COUNT:
                start, heading = rng.uniform(0.05, 0.95, 2) * size, rng.uniform(0, 2 * np.pi)
                velocity = rng.uniform(20, 100) * np.array([np.cos(heading), np.sin(heading)])
                if (np.abs((start + velocity * _COMPOSITE_DURATION_S) / size - 0.5) < 0.47).all():
                    contrast = _sample_contrast(rng, frame.image, start)
                    aircraft.append((sample_sprite(rng), start, velocity, contrast))
        image, boxes = frame.image.astype(np.float32), []
        for sprite, start, velocity, contrast in aircraft:
            centre = start + velocity * (frame.stamp - start_stamp)
            scale = _COMPOSITE_SIZE_PX / sprite.size.max()
            patch = resample_sprite(sprite, centre, scale, image.shape)
            patch.composite_onto(image, contrast)
            boxes.append(patch.box + LABEL_PADDING)
        ids = 1 + _COMPOSITE_COUNT * flight_index + np.arange(_COMPOSITE_COUNT)
        image = Sensor(quality=85).capture_frame(rng, image)
        labels = np.vstack([boxes, frame.labels])
        composited.append(LabelledFrame(frame.stamp, image, np.append(ids, frame.ids), labels))
    return composited


def render_hovering_collision(photo: np.ndarray, seed: int) -> Clip:
    """An aircraft grows at a constant bearing over static ground, until 3 s before impact."""
    rng, size = np.random.default_rng(seed), np.minimum((640, 480), photo.shape[1::-1])
    luma, sprite = cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY), sample_sprite(rng)
    origin, centre = (
        rng.uniform(size / 2, luma.shape[::-1] - size / 2 + 1),
        rng.uniform(0.2, 0.8, 2) * size,
    )
    contrast = _sample_contrast(rng, luma, origin - size / 2 + centre)
    sensor, phases, clip = Sensor(noise=1.5, quality=90), rng.uniform(0, 7, 2), []
    for stamp in np.arange((HOVER_START_S - HOVER_END_S) * RATE_HZ + 1) / RATE_HZ:
        drift = 3 * np.sin(stamp * np.array([1.1, 0.8]) + phases)  # of the camera, in pixels
        image = cv2.getRectSubPix(
            luma, size.tolist(), (origin + drift).tolist(), patchType=cv2.CV_32F
        )
        scale = HOVER_START_PX * HOVER_START_S / (HOVER_START_S - stamp) / sprite.size.max()
        patch = resample_sprite(sprite, centre - drift, scale, image.shape)
        patch.composite_onto(image, contrast)
        label = patch.box[None] + LABEL_PADDING
        clip.append(LabelledFrame(stamp, sensor.capture_frame(rng, image), np.array([1]), label))
    return clip


def get_real_scenes(
    data_directory: Path, clip_directory: Path, stride: int = 1
) -> dict[str, Callable[[], Iterator[tuple[str, Clip]]]]:
    """Returns, for each scene, a function that yields named clips. `stride` thins halmstad/val."""

    def list_videos(pattern: str) -> list[Path]:
        if not (paths := sorted(data_directory.glob(pattern))):
            raise SystemExit(f"nothing matches {data_directory / pattern}")
        return paths

    def load_evaluation_clips() -> Iterator[tuple[str, Clip]]:
        for name, frame_rate in EVALUATION_CLIPS.items():
            yield name, load_negative_clip(clip_directory / name, frame_rate)

    def load_labelled(
        pattern: str, step: int = 1, sways: bool = False
    ) -> Iterator[tuple[str, Clip]]:
        for index, path in enumerate(list_videos(pattern)[::step]):
            yield path.stem, load_clip(path, index if sways else None)

    def render_hovering() -> Iterator[tuple[str, Clip]]:
        photos = load_photos(
            [data_directory / f"{name}/val" for name in ("backgrounds", "aerial_stills")]
        )
        for index, photo in enumerate(islice(cycle(photos), 50)):
            yield str(index), render_hovering_collision(photo, SEED + index)

    return {
        "evaluation clips": load_evaluation_clips,
        "negative_video": lambda: (
            (path.stem, load_negative_clip(path))
            for path in list_videos("negative_video/val/*.mp4")
        ),
        "composites": lambda: (
            (name, composite_aircraft(clip, SEED + index))
            for index, (name, clip) in enumerate(load_evaluation_clips())
        ),
        "chase": lambda: load_labelled("chase/val/*.mp4"),
        "anti_uav": lambda: load_labelled("anti_uav/val/*.mp4"),
        "halmstad visible": lambda: load_labelled("halmstad/val/V_*.mp4", stride),
        "halmstad thermal": lambda: load_labelled("halmstad/val/IR_*.mp4", stride),
        "halmstad swaying": lambda: load_labelled("halmstad/val/*.mp4", stride, sways=True),
        "hovering": render_hovering,
    }
