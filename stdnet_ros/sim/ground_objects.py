"""Sprites of vehicles, people and boats, from the renderer that also draws the aircraft."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.sim.airframes import Airframe, ConvexPart, make_beam, make_ellipsoid
from stdnet_ros.sim.sprites import Sprite, get_mask_box, render_sprite

_SPRITE_SIZE_PX = 56


def _make_box(x: tuple[float, float], half_width: float, z: tuple[float, float]) -> np.ndarray:
    return np.array([[a, b, c] for a in x for b in (-half_width, half_width) for c in z])


def build_vehicle(rng: Generator) -> Airframe:
    """Builds a car, a truck or a two-wheeler, one unit long."""
    u, variant = rng.uniform, rng.random()
    glass, roof = u(-1, 0.8), u(0.7, 1.1)
    if variant < 0.72:
        half_width, rear, front = u(0.18, 0.24), u(-0.45, -0.2), u(0.12, 0.28)
        parts = [
            ConvexPart(_make_box((-0.5, 0.5), half_width, (0, 0.17))),
            ConvexPart(_make_box((rear, front), 0.9 * half_width, (0.17, 0.28)), glass),
            ConvexPart(
                _make_box((rear + 0.1, front - 0.14), 0.85 * half_width, (0.29, 0.31)), roof
            ),
        ]
    elif variant < 0.88:
        half_width = u(0.1, 0.18)
        parts = [
            ConvexPart(_make_box((-0.5, 0.26), half_width, (0, 2.4 * half_width))),
            ConvexPart(_make_box((0.29, 0.5), half_width, (0, 2 * half_width)), u(-0.8, 1)),
        ]
    else:
        parts = [
            ConvexPart(make_ellipsoid((0, 0, 0.15), (0.5, 0.1, 0.18))),
            ConvexPart(make_ellipsoid((-0.05, 0, 0.5), (0.15, 0.18, 0.3)), u(-0.8, 1)),
        ]
    return Airframe(parts)


def build_person(rng: Generator) -> Airframe:
    """Builds a standing, walking or leaning person, one unit tall."""
    u = rng.uniform
    stride, lean, legs, shirt = u(0, 0.22), u(-0.05, 0.2), u(-0.5, 1), u(0.3, 1)
    parts = [
        ConvexPart(make_beam((0, 0, 0.5), (lean, 0, 0.8), (0.07, u(0.09, 0.13), 0.03)), shirt),
        ConvexPart(make_ellipsoid((1.2 * lean, 0, 0.92), (0.07, 0.06, 0.08)), u(-0.5, 1)),
    ]
    for side in (-1, 1):
        foot = side * stride, side * u(0.04, 0.14), 0.02
        hand = lean - side * stride + u(0, 0.15), side * u(0.14, 0.26), u(0.45, 0.7)
        parts.append(ConvexPart(make_beam((0, side * 0.05, 0.5), foot, (0.05,) * 3, 0.7), legs))
        parts.append(ConvexPart(make_beam((lean, side * 0.13, 0.78), hand, (0.03,) * 3), shirt))
    return Airframe(parts)


def build_boat(rng: Generator) -> Airframe:
    """Builds a hull with a cabin, one unit long."""
    u = rng.uniform
    half_width, stern = u(0.12, 0.2), u(-0.4, -0.1)
    hull = np.vstack([_make_box((-0.5, 0.15), half_width, (0, 0.12)), [[0.5, 0, 0.16]]])
    cabin = _make_box((stern, stern + u(0.15, 0.45)), 0.7 * half_width, (0.13, u(0.16, 0.35)))
    return Airframe([ConvexPart(hull), ConvexPart(cabin, u(-1, 1))])


def render_ground_sprite(
    rng: Generator, build: Callable[[Generator], Airframe], heading: float, elevation: float
) -> Sprite:
    """Renders an object seen from `elevation` radians above the horizon.

    It points along `heading`, in radians from the image's x axis toward its y axis.
    """
    yaw = math.atan2(math.cos(heading) * math.sin(elevation), math.sin(heading))
    return render_sprite(
        build(rng), np.array([yaw, elevation, 0]), _SPRITE_SIZE_PX, rng.choice([0, 0, 0.3]).item()
    )


def make_shadow(sprite: Sprite, offset: np.ndarray) -> Sprite:
    """Returns the silhouette of `sprite`, swept along `offset`, a fraction of its size."""
    shift = offset * sprite.size.max()
    margin = math.ceil(np.abs(shift).max())
    opacity = cv2.copyMakeBorder(sprite.layers[..., 0], *(margin,) * 4, cv2.BORDER_CONSTANT)
    swept = opacity
    for fraction in (0.33, 0.67, 1):
        swept = np.maximum(swept, np.roll(opacity, (fraction * shift[::-1]).astype(int), (0, 1)))
    return Sprite(np.dstack([swept, swept]), get_mask_box(opacity > 0.5))
