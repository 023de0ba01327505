"""Procedural backgrounds in three layers: sky, land and structures. `horizon` is a row index."""

import cv2
import numpy as np
from numpy.random import Generator

Shape = tuple[int, int]  # height, width
_SHIFT = 3  # fractional bits of the coordinates in OpenCV's drawing functions


def generate_fractal_noise(
    rng: Generator, shape: tuple[int, ...], cell_px: float, persistence: float
) -> np.ndarray:
    """Returns unit-variance noise. Octaves halve from `cell_px`, each scaled by `persistence`."""
    noise, weight = np.zeros((2, 2), np.float32), 1.0
    while True:
        rows, columns = (max(2, round(side / cell_px)) for side in shape)
        noise = cv2.resize(noise, (columns, rows), interpolation=cv2.INTER_CUBIC)
        noise += weight * rng.standard_normal((rows, columns), np.float32)
        cell_px, weight = cell_px / 2, weight * persistence
        if cell_px < 1.5:
            noise = cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC)
            return (noise - noise.mean()) / noise.std()


def generate_layers(
    rng: Generator, shape: Shape, horizon: float, photo: np.ndarray | None = None
) -> list[np.ndarray]:
    """Returns the sky (BGR), the land (BGRA) and the structures (premultiplied BGRA)."""
    sky, land = _generate_sky(rng, shape), _generate_land(rng, shape, horizon, photo)
    return [sky, land, _generate_structures(rng, shape, horizon)]


def blend_layers(sky: np.ndarray, *layers: np.ndarray) -> np.ndarray:
    """Alpha-blends the land and, if given, the structures over `sky`. Returns BGR."""
    image = sky
    for layer, is_premultiplied in zip(layers, (False, True), strict=False):
        alpha = cv2.cvtColor(cv2.extractChannel(layer, 3), cv2.COLOR_GRAY2BGR)
        colour = cv2.cvtColor(layer, cv2.COLOR_BGRA2BGR)
        if not is_premultiplied:
            colour = cv2.multiply(colour, alpha, scale=1 / 255)
        image = cv2.add(colour, cv2.multiply(image, cv2.bitwise_not(alpha), scale=1 / 255))
    return image


def generate_landscape(
    rng: Generator, shape: Shape, horizon: float, photo: np.ndarray | None = None
) -> np.ndarray:
    """Returns all three layers as one BGR image."""
    return blend_layers(*generate_layers(rng, shape, horizon, photo))


def _generate_sky(rng: Generator, shape: Shape) -> np.ndarray:
    zenith = np.array([215, 150, 100]) * rng.uniform(0.6, 1.15)
    haze = np.array([230, 215, 205]) * rng.uniform(0.7, 1.08)
    gradient = np.linspace(zenith, haze, shape[0], dtype=np.float32)[:, None]
    stretched_shape = round(shape[0] * rng.uniform(1, 3)), shape[1]  # clouds are foreshortened
    cell_px, persistence = rng.uniform(60, 320), rng.uniform(0.45, 0.68)
    fields = [generate_fractal_noise(rng, stretched_shape, cell_px, persistence) for _ in range(2)]
    density, light = (cv2.resize(f, shape[::-1], interpolation=cv2.INTER_AREA) for f in fields)
    cover = ((density - rng.uniform(-0.8, 2.2)) * rng.uniform(0.4, 2.2)).clip(0, 1)[..., None]
    cloud = rng.choice([120, 190, 235, 235]) + rng.uniform(4, 20) * light[..., None]
    return _to_uint8(gradient + cover * cover * (3 - 2 * cover) * (cloud - gradient))


def _generate_land(
    rng: Generator, shape: Shape, horizon: float, photo: np.ndarray | None
) -> np.ndarray:
    height, width = shape
    ridge = generate_fractal_noise(rng, (2, width), 400, rng.uniform(0.35, 0.7))[0]
    rows = np.arange(height, dtype=np.float32)[:, None]
    below_ridge = rows - horizon - ridge * rng.uniform(1, height / 25)
    if photo is None:
        ground = _generate_fields(rng, shape, horizon)
    else:
        ground = cv2.resize(photo, (width, height), interpolation=cv2.INTER_AREA)
    haze = rng.uniform(0, 0.7) * np.exp(-below_ridge.clip(min=0) / (0.12 * height))[..., None]
    colour = ground + haze * (np.array([200, 185, 175], np.float32) - ground)
    return np.dstack([_to_uint8(colour), _to_uint8(255 * (below_ridge / 1.5 + 0.5))])


def _generate_structures(rng: Generator, shape: Shape, horizon: float) -> np.ndarray:
    """Returns trees, masts and buildings, whose tips are hard negatives."""
    height, width = shape
    canvas = np.zeros((height, width, 4), np.uint8)
    for draw, count_limit in ((_draw_building, 7), (_draw_mast, 9), (_draw_tree, 10)):
        for _ in range(rng.integers(count_limit) if rng.random() < 0.7 else 0):
            base = np.array([rng.uniform(0, width), horizon + rng.uniform(0.08, 0.25) * height])
            level = rng.uniform(15, 110) if draw is _draw_tree or rng.random() < 0.7 else 235
            draw(rng, canvas, base, rng.uniform(0.12, 0.36) * height, (level, level, level, 255))
    return canvas


def _to_uint8(image: np.ndarray) -> np.ndarray:
    return image.clip(0, 255).astype(np.uint8)


def _to_fixed_point(points: np.ndarray) -> np.ndarray:
    return (points * 2**_SHIFT).astype(np.int32)


def _draw_line(canvas: np.ndarray, points: list, colour: tuple, thickness: float = 1) -> None:
    path = [_to_fixed_point(np.array(points))]
    cv2.polylines(canvas, path, False, colour, max(1, round(thickness)), cv2.LINE_AA, _SHIFT)


def _draw_rectangle(canvas: np.ndarray, corner: np.ndarray, size: tuple, colour: tuple) -> None:
    outline = corner + np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size
    cv2.fillConvexPoly(canvas, _to_fixed_point(outline), colour, cv2.LINE_AA, _SHIFT)


def _generate_fields(rng: Generator, shape: Shape, horizon: float) -> np.ndarray:
    (height, width), top = shape, max(horizon, 0)
    base_colour = np.array([70, 110, 95]) * rng.uniform(0.5, 1.4)
    ground = np.full((height, width, 3), base_colour, np.uint8)

    def sample_point_and_scale() -> tuple[np.ndarray, float]:
        fraction = rng.random() ** 1.5
        return np.array([rng.uniform(0, width), top + fraction * (height - top)]), 0.15 + fraction

    for _ in range(90):  # fields
        point, scale = sample_point_and_scale()
        vertices = _to_fixed_point(point + rng.normal(size=(5, 2)) * (110, 28) * scale)
        colour = base_colour * rng.uniform(0.6, 1.5) + rng.normal(0, 7, 3)
        cv2.fillConvexPoly(ground, cv2.convexHull(vertices), colour.tolist(), cv2.LINE_AA, _SHIFT)
    for _ in range(rng.integers(8)):  # roads
        points = [sample_point_and_scale()[0] for _ in range(3)]
        _draw_line(ground, points, (rng.uniform(50, 190),) * 3, rng.uniform(1, 4))
    for _ in range(rng.choice([0, 60, 400, 2500])):  # houses and their shadows
        point, scale = sample_point_and_scale()
        size = rng.uniform(4, 26) * scale, rng.uniform(3, 12) * scale
        _draw_rectangle(ground, point + 0.3 * size[1], size, (35, 35, 35))
        _draw_rectangle(ground, point, size, (rng.uniform(40, 235),) * 3)
    texture = generate_fractal_noise(rng, shape, 40, rng.uniform(0.7, 1.05)) * rng.uniform(2, 16)
    return ground + texture[..., None]


def _draw_building(
    rng: Generator, canvas: np.ndarray, base: np.ndarray, height: float, colour: tuple
) -> None:
    width, pitch = rng.uniform(0.3, 1.4) * height, rng.uniform(7, 22)
    roof = base - (0, 0.8 * height)
    _draw_rectangle(canvas, roof, (width, 0.8 * height), colour)
    window_size, window_colour = (pitch * 0.45, pitch * 0.4), (*(rng.uniform(10, 240),) * 3, 255)
    for x in np.arange(4, width - pitch, pitch):
        for y in np.arange(5, 0.8 * height - pitch, pitch):
            if rng.random() < 0.7:
                _draw_rectangle(canvas, roof + np.array([x, y]), window_size, window_colour)
    _draw_mast(rng, canvas, roof + np.array([rng.uniform(0, width), 0]), height / 5, colour)


def _draw_mast(
    rng: Generator, canvas: np.ndarray, base: np.ndarray, height: float, colour: tuple
) -> None:
    top = base + np.array([rng.normal(0, 0.02), -1]) * height
    _draw_line(canvas, [base, top], colour, int(rng.choice([1, 1, 2, 3])))
    style, arm = rng.integers(5), np.array([rng.uniform(3, 14), 0])
    if style == 0:  # a lamp
        corner = top - arm * rng.choice([0, 0.5, 1])
        _draw_rectangle(canvas, corner, (arm[0], rng.uniform(1, 5)), colour)
    elif style == 1:  # a pylon
        for middle in top + np.outer(rng.uniform(0, 0.2 * height, 3), (0, 1)):
            _draw_line(canvas, [middle - arm, middle + arm], colour)
        _draw_line(canvas, [base - arm, top, base + arm], colour)
    elif style == 2:  # a wind turbine
        for angle in rng.uniform(0, 2.1) + np.arange(3) * 2.094:
            blade = np.array([np.cos(angle), np.sin(angle)]) * height / 4
            _draw_line(canvas, [top, top + blade], colour)
    elif style == 3:  # a wire across the whole image
        x = np.linspace(-1, 1, 40)[:, None] * canvas.shape[1]
        _draw_line(canvas, list(top + x * (1, 0) + np.abs(x) * (0, rng.uniform(0, 0.1))), colour)


def _draw_tree(
    rng: Generator, canvas: np.ndarray, base: np.ndarray, height: float, colour: tuple
) -> None:
    has_leaves, branches = rng.random() < 0.5, [(base, -np.pi / 2, 0.33 * height, 5)]
    while branches:
        start, angle, length, depth = branches.pop()
        end = start + length * np.array([np.cos(angle), np.sin(angle)])
        _draw_line(canvas, [start, end], colour, depth * height / 220)
        if depth:
            forks = angle + rng.normal(0, 0.45, rng.integers(2, 4))
            branches += [(end, fork, length * rng.uniform(0.55, 0.85), depth - 1) for fork in forks]
        elif has_leaves:
            leaf_colour = (*(colour[0] * rng.uniform(0.6, 1.3) * np.array([0.7, 1.1, 0.8])), 255)
            _draw_line(canvas, [end, end + rng.normal(0, 2, 2)], leaf_colour, rng.uniform(1, 5))
