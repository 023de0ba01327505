"""Simulates the faults that blind a camera, for tests and benchmarks of the status."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from stdnet_ros.sim.sensor import get_noise_pool


@dataclass(frozen=True)
class CameraFault:
    """Levels are in gray levels of an 8-bit image."""

    transform: Callable[[np.ndarray], np.ndarray] = lambda scene: scene
    noise: float = 1.5  # sigma
    has_clock: bool = False
    buffer_count: int = 0  # if positive, this many frames repeat in a cycle
    onset_s: float = 0.0  # the time in which `transform` fades in


def _fill_with(level: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda scene: np.full_like(scene, level)


def _cover_with(level: float, axis: int) -> Callable[[np.ndarray], np.ndarray]:
    def cover_scene(scene: np.ndarray) -> np.ndarray:
        opacity = np.clip(0.5 + (0.75 - np.linspace(0, 1, scene.shape[axis])) / 0.05, 0, 1)
        return scene + np.expand_dims(opacity, 1 - axis).astype(np.float32) * (level - scene)

    return cover_scene


def _add_glare(scene: np.ndarray) -> np.ndarray:
    height, width = scene.shape
    y, x = np.arange(height) - 0.3 * height, np.arange(width) - 0.5 * width
    bloom = np.outer(*(np.exp(-0.5 * (offsets / (0.25 * width)) ** 2) for offsets in (y, x)))
    return scene + 400 * bloom.astype(np.float32)


def _add_fog(scene: np.ndarray) -> np.ndarray:
    return 0.08 * scene + 0.92 * 190


NO_FAULT = CameraFault()
CAMERA_FAULTS = {
    "lens cap, sensor noise": CameraFault(_fill_with(18), noise=3),
    "lens cap, gain": CameraFault(_fill_with(45), noise=10),
    "lens cap, clock": CameraFault(_fill_with(8), has_clock=True),
    "white at 235": CameraFault(_fill_with(235)),
    "saturation": CameraFault(lambda scene: 20 * scene + 100, has_clock=True),
    "random noise": CameraFault(_fill_with(128), noise=60),
    "defocus": CameraFault(lambda scene: cv2.blur(cv2.blur(scene, (17, 17)), (17, 17))),
    "fog": CameraFault(_add_fog),
    "fog within 3 s": CameraFault(_add_fog, onset_s=3),
    "night": CameraFault(lambda scene: 0.06 * scene + 10, noise=4),
    "sun glare": CameraFault(_add_glare),
    "3/4 covered, dark": CameraFault(_cover_with(15, axis=1)),
    "3/4 covered, gray": CameraFault(_cover_with(70, axis=0)),
    "frozen, clock": CameraFault(has_clock=True, buffer_count=1),
    "two buffers": CameraFault(buffer_count=2),
}


def capture_frames(
    scenes: Iterable[np.ndarray],
    frame_rate: float,
    fault: CameraFault,
    interval_s: tuple[float, float],
    bit_depth: int = 8,
) -> Iterator[tuple[float, np.ndarray]]:
    """Yields the stamp and the image of each gray scene, with `fault` during `interval_s`.

    An image of more than 8 bits is uint16, with values below `2**bit_depth`.
    """
    rng, white = np.random.default_rng(0), 2**bit_depth - 1
    buffers: list[np.ndarray] = []
    for index, gray in enumerate(scenes):
        stamp, scene = index / frame_rate, gray.astype(np.float32)
        active = fault if interval_s[0] <= stamp < interval_s[1] else NO_FAULT
        strength = min((stamp - interval_s[0]) / active.onset_s, 1) if active.onset_s else 1
        scene += strength * (active.transform(scene) - scene)
        noise = get_noise_pool(scene.size)[rng.integers(2**20) :][: scene.size]
        counts = (scene + active.noise * noise.reshape(scene.shape)) * (white / 255)
        image = counts.clip(0, white).round().astype(np.uint8 if bit_depth == 8 else np.uint16)
        if len(buffers) < active.buffer_count:
            buffers.append(image)
        if active.buffer_count:
            image = buffers[index % len(buffers)].copy()
        if active.has_clock:
            text = np.zeros(image.shape, np.uint8)
            scale, origin = len(image) / 600, (len(image) // 30, len(image) // 12)
            cv2.putText(text, f"2027-01-01 12:00:{stamp:05.2f}", origin, 0, scale, (255,), 2)
            image[text > 127] = white
        yield stamp, image
