"""A camera model: lens blur, sharpening, sensor noise and JPEG compression."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator


@cache
def get_noise_pool(size: int) -> np.ndarray:
    """Returns cached Gaussian samples: sampling for each frame would dominate the render time."""
    return np.random.default_rng(0).standard_normal(size + 2**20, np.float32)


@dataclass(frozen=True)
class Sensor:
    blur: float = 0.0  # sigma of the lens blur, in pixels
    sharpening: float = 0.0  # gain of the unsharp mask
    noise: float = 0.0  # sigma, in gray levels
    quality: int | None = None  # JPEG quality, or None for no compression
    grain: float = 0.0  # sigma of the noise's spatial correlation, in pixels

    @classmethod
    def sample_random(cls, rng: Generator, severity: float = 1.0) -> "Sensor":
        """Returns a random sensor, whose blur, noise and compression scale with `severity`."""
        blur, sharpen, noise, compress = rng.random(4)
        return cls(
            blur=rng.uniform(0.4, 0.5 + 0.6 * severity) if blur < 0.45 * severity else 0.0,
            sharpening=rng.uniform(0.3, 1.5) if sharpen < 0.15 else 0.0,
            noise=severity * 0.5 * 16 ** rng.random() if noise < 0.7 else 0.0,
            quality=int(100 - rng.uniform(5, 55) * severity) if compress < 0.3 else None,
            grain=rng.uniform(0.5, 1.1) if noise < 0.25 else 0.0,
        )

    def capture_frame(self, rng: Generator, scene: np.ndarray) -> np.ndarray:
        """Returns the uint8 image of a gray or BGR `scene`."""
        image = scene.astype(np.float32, copy=False)
        if self.blur:
            image = cv2.GaussianBlur(image, (5, 5), self.blur)
        if self.sharpening:
            low_pass = cv2.GaussianBlur(image, (7, 7), 1.4)
            image = cv2.addWeighted(image, 1 + self.sharpening, low_pass, -self.sharpening, 0)
        offset = rng.integers(2**20)
        noise = get_noise_pool(image.size)[offset : offset + image.size].reshape(image.shape)
        if self.grain:
            noise = cv2.GaussianBlur(noise, (5, 5), self.grain) * (3.4 * self.grain)
        frame = cv2.addWeighted(image, 1, noise, self.noise, 0, dtype=cv2.CV_8U)
        if self.quality is None:
            return frame
        _, encoded = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, self.quality])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))
