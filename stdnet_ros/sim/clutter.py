"""Procedural gray ground textures. `shape` is (height, width) throughout."""

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.sim.scenery import Shape, generate_fractal_noise


def generate_clutter(rng: Generator, shape: Shape, photo: np.ndarray | None = None) -> np.ndarray:
    """Returns a uint8 patchwork of one or two textures: foliage, a town or the gray `photo`."""

    def sample_texture() -> np.ndarray:
        random_value = rng.random()
        if photo is not None and random_value < 0.35:
            return _crop_high_contrast(rng, shape, photo)
        return generate_town(rng, shape) if random_value < 0.68 else generate_foliage(rng, shape)

    image = sample_texture()
    if rng.random() < 0.55:
        mask = generate_fractal_noise(rng, shape, rng.uniform(80, 300), rng.uniform(0.3, 0.7)) > 0
        image = np.where(mask, image, sample_texture())
    if rng.random() < 0.5:
        image = _add_rocks(rng, image)
    return cv2.GaussianBlur(image, (5, 5), rng.uniform(0.3, 0.8)).clip(0, 255).astype(np.uint8)


def generate_foliage(rng: Generator, shape: Shape) -> np.ndarray:
    """Returns five layers of leaves, each of which casts a shadow on the layers below."""
    crowns = generate_fractal_noise(rng, shape, rng.uniform(30, 150), 0.6)
    image, leaf_px = 50 + 12 * crowns, 2.5 * 5 ** rng.random()
    shadow_offset, sigma = tuple(rng.integers(-3, 4, 2)), rng.uniform(15, 50)
    for level in np.sort(rng.normal(rng.uniform(80, 160), sigma, 5)).tolist():
        cell_px = leaf_px * rng.uniform(1, 4)
        leaves = generate_fractal_noise(rng, shape, cell_px, rng.uniform(0.6, 1.1))
        mask = leaves + rng.uniform(0.2, 0.9) * crowns > rng.uniform(0, 1.3)
        image[np.roll(mask, shadow_offset, (0, 1))] *= rng.uniform(0.5, 0.95)
        image = np.where(mask, level + 0.4 * sigma * (crowns + leaves - 1), image)
    return image


def generate_town(rng: Generator, shape: Shape) -> np.ndarray:
    """Returns streets, parked cars and buildings with windows, in a nadir or oblique view."""
    height, width = 2 * shape[0], 2 * shape[1]  # supersampled, for anti-aliasing
    canvas, unit = np.full((height, width), rng.uniform(50, 150), np.float32), 4 ** rng.random() * 2
    shadow_x, shadow_y = (rng.normal(size=2) * unit).astype(int)

    def fill_rectangle(x: float, y: float, size: list[float], level: float) -> np.ndarray:
        x1, y1, x2, y2 = (max(int(edge), 0) for edge in (x, y, x + size[0], y + size[1]))
        canvas[y1:y2, x1:x2] = level
        return canvas[y1:y2, x1:x2]

    for x, y in rng.uniform(0, (width, height), (int(14_000 / unit**1.7), 2)).tolist():
        style, level = rng.random(), rng.uniform(20, 245)
        size = (unit * (3 * 9 ** rng.random(2) if style < 0.55 else rng.uniform(1, 5, 2))).tolist()
        if style < 0.012:  # a horizontal or vertical street
            if rng.random() < 0.5:
                fill_rectangle(0, y, [width, 4 * unit], level)
            else:
                fill_rectangle(x, 0, [4 * unit, height], level)
            continue
        fill_rectangle(x + shadow_x, y + shadow_y, size, 0.25 * level)
        roof = fill_rectangle(x, y, size, level)
        if style < 0.25:  # windows
            rows, columns = (
                np.arange(side) / (unit * rng.uniform(1.5, 5)) % 1 > rng.uniform(0, 0.7)
                for side in roof.shape
            )
            roof[np.ix_(rows, columns)] = rng.uniform(10, 240)
        elif style < 0.4:  # a pitched roof
            roof[: len(roof) // 2] *= rng.uniform(0.5, 0.9)
    angle = rng.normal(0, 4) if rng.random() < 0.5 else rng.uniform(0, 90)
    warp = np.vstack([cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1), [0, 0, 1]])
    warp[2, 1] = -rng.choice([0, 0.4]) * rng.random() / height
    canvas = cv2.warpPerspective(canvas, warp, (width, height), borderMode=cv2.BORDER_REFLECT)
    image = cv2.resize(canvas, shape[::-1], interpolation=cv2.INTER_AREA)
    image = 120 + (image - 120) * rng.uniform(0.4, 1)
    return image + rng.uniform(1, 9) * generate_fractal_noise(rng, shape, 30, rng.uniform(0.7, 1))


def generate_waves(rng: Generator, shape: Shape) -> np.ndarray:
    """Returns the surface slopes of water in a nadir or oblique view, with unit variance."""
    stretched_shape = round(shape[0] * rng.uniform(1, 4)), shape[1]
    slopes = generate_fractal_noise(rng, stretched_shape, rng.uniform(4, 24), rng.uniform(0.6, 1.1))
    slopes = cv2.resize(slopes, shape[::-1], interpolation=cv2.INTER_AREA)
    return slopes / slopes.std()


def _crop_high_contrast(rng: Generator, shape: Shape, photo: np.ndarray) -> np.ndarray:
    """Returns a downscaled, rotated crop of `photo`, with its local contrast amplified."""
    scale = rng.uniform(0.3, 1) if photo.shape[1] > 2 * shape[1] else rng.uniform(0.6, 1)
    resized = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    warp = cv2.getRotationMatrix2D(rng.uniform(0, resized.shape[::-1]), rng.uniform(0, 360), 1)
    crop = cv2.warpAffine(
        resized, warp, shape[::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    ).astype(np.float32)
    low_pass = cv2.blur(crop, (41, 41))
    gain = np.clip(rng.uniform(10, 40) / max((crop - low_pass).std(), 1), 1, 4).item()
    return 0.5 * low_pass + rng.uniform(40, 90) + gain * (crop - low_pass)


def _add_rocks(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Adds rocks or bushes of the size of a distant aircraft, and their shadows."""
    heights = generate_fractal_noise(rng, image.shape, rng.uniform(8, 30), rng.uniform(0.3, 0.7))
    mask = heights > rng.uniform(2.1, 3)
    image[np.roll(mask, tuple(rng.integers(-2, 3, 2)), (0, 1))] *= rng.uniform(0.3, 0.8)
    return np.where(mask, rng.uniform(20, 220) + 30 * (heights - 2.5), image)
