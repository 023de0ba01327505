"""Random 3D airframes made of convex parts. x is forward, y left and z up; the span is about 1."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator


class ConvexPart(NamedTuple):
    points: np.ndarray  # (N, 3); the part is their convex hull
    shade: float = 1.0  # relative contrast: 1 is the airframe's, 0 none and -1 the opposite sign
    opacity: float = 1.0


class Airframe(NamedTuple):
    parts: list[ConvexPart]
    class_name: str | None = None  # "airplane", "helicopter", "drone", "bird" or None for others


_Vector = tuple[float, float, float]
_HEIGHTS = np.linspace(-1, 1, 120)
_AZIMUTHS = np.arange(120) * np.pi * (3 - np.sqrt(5))
_RADII = np.sqrt(1 - _HEIGHTS**2)
_SPHERE = np.stack([_RADII * np.cos(_AZIMUTHS), _RADII * np.sin(_AZIMUTHS), _HEIGHTS], axis=1)
_CUBE = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)], float)


def make_ellipsoid(centre: _Vector, radii: _Vector) -> np.ndarray:
    return _SPHERE * radii + centre


def make_beam(root: _Vector, tip: _Vector, half_size: _Vector, taper: float = 1.0) -> np.ndarray:
    """Returns a box of `half_size` at `root`, swept to `taper` times that size at `tip`."""
    return np.vstack([_CUBE * half_size + root, _CUBE * half_size * taper + tip])


def _mirror_shapes(*shapes: np.ndarray) -> list[np.ndarray]:
    return [*shapes, *(shape * (1, -1, 1) for shape in shapes)]


def _shade_parts(rng: Generator, shapes: list[np.ndarray]) -> list[ConvexPart]:
    """Gives `shapes` a uniform shade, or random shades that can differ in sign."""
    shade_range = rng.choice([0.0, 0.3, 0.7, 1.8])
    return [ConvexPart(shape, 1 - shade_range * rng.random() ** 1.5) for shape in shapes]


def build_airplane(rng: Generator) -> Airframe:
    u = rng.uniform
    length, radius, chord = u(0.28, 0.58), u(0.03, 0.085), u(0.05, 0.11)
    sweep, wing_z, thickness = u(0, 0.28), u(-0.7, 0.9) * radius, u(0.008, 0.025)
    tail_x, fin_height = -0.85 * length, u(0.09, 0.2)
    tail_z = float(rng.choice([0.01, 0.01, fin_height]))
    wing_tip = 0.08 - sweep, 0.5, wing_z + u(0, 0.07)
    stabiliser_tip = tail_x - sweep / 3, u(0.12, 0.2), tail_z
    paired = [
        make_beam((0.08, 0, wing_z), wing_tip, (chord, 0, thickness), 0.55),
        make_beam((tail_x, 0, tail_z), stabiliser_tip, (0.04, 0, 0.008)),
    ]
    if rng.random() < 0.45:  # engines
        paired.append(make_ellipsoid((0.12, u(0.13, 0.2), wing_z - 0.03), (0.07, 0.03, 0.03)))
    if rng.random() < 0.35:  # landing gear
        wheel = 0.08, 0.09, -radius - 0.05
        paired.append(make_beam((0.08, 0.05, 0), wheel, (0.012, 0.008, 0.01)))
    fin_tip = tail_x - 0.04, 0, fin_height
    body = [
        make_ellipsoid((0, 0, 0), (length, radius, radius * u(1, 1.3))),
        make_ellipsoid((length / 2, 0, radius / 2), (length / 4, radius * 0.7, radius * 0.7)),
        make_beam((tail_x + 0.03, 0, 0), fin_tip, (0.07, thickness * 0.7, 0), 0.55),
    ]
    return Airframe(_shade_parts(rng, body + _mirror_shapes(*paired)), "airplane")


def build_flying_wing(rng: Generator) -> Airframe:
    u = rng.uniform
    wing_tip = -u(0, 0.35), 0.5, u(0, 0.06)
    wing = make_beam((0, 0, 0), wing_tip, (u(0.1, 0.3), 0, 0.025), u(0.1, 0.8))
    fuselage = make_ellipsoid((0.05, 0, 0), (u(0.1, 0.35), 0.06, 0.05))
    return Airframe(_shade_parts(rng, [*_mirror_shapes(wing), fuselage]), "airplane")


def build_multirotor(rng: Generator) -> Airframe:
    u = rng.uniform
    arm_count, thickness, radius = int(rng.choice([4, 4, 4, 6, 8])), u(0.012, 0.04), u(0.08, 0.2)
    shapes, rotors = [make_ellipsoid((0, 0, 0), (radius * u(1, 1.5), radius, u(0.05, 0.11)))], []
    if rng.random() < 0.6:  # gimbal
        shapes.append(make_ellipsoid((0.04, 0, -0.12), (0.05, 0.05, 0.06)))
    leg_style, arm_z, rotor_radius = rng.random(), u(0, 0.07), u(0.1, 0.2)
    opacity = np.float64(rng.choice([0, 0.15, 0.3, 1]))
    for angle in (np.arange(arm_count) + 0.5) * 2 * np.pi / arm_count:
        x, y = 0.4 * np.cos(angle), 0.4 * np.sin(angle)
        shapes.append(make_beam((0, 0, 0), (x, y, arm_z), (thickness,) * 3, 0.7))
        shapes.append(make_ellipsoid((x, y, arm_z + 0.02), (0.045, 0.045, 0.05)))
        if leg_style < 0.7:
            fraction, foot_z = (0.35, -0.22) if leg_style < 0.4 else (1.0, -0.1)
            foot = x * fraction * 1.1, y * fraction * 1.1, foot_z
            shapes.append(make_beam((x * fraction, y * fraction, 0), foot, (0.01, 0.01, 0.01)))
        if opacity:
            disc = make_ellipsoid((x, y, arm_z + 0.07), (rotor_radius, rotor_radius, 0.008))
            rotors.append(ConvexPart(disc, 1, opacity))
    return Airframe(_shade_parts(rng, shapes) + rotors, "drone")


def build_helicopter(rng: Generator) -> Airframe:
    u = rng.uniform
    height, rotor_phase = u(0.08, 0.13), u(0, np.pi)
    skid = make_beam((0.3, 0.09, -height - 0.04), (0, 0.09, -height - 0.04), (0.007,) * 3)
    shapes = [
        make_ellipsoid((0.15, 0, 0), (u(0.2, 0.3), u(0.07, 0.11), height)),
        make_ellipsoid((0.08, 0, height), (0.13, 0.05, 0.05)),
        make_beam((0, 0, 0.03), (-0.5, 0, 0.05), (0.03, 0.03, 0.035), 0.45),
        make_beam((-0.48, 0, 0), (-0.55, 0, u(0.12, 0.2)), (0.03, 0.008, 0.01)),
    ]
    blade_count, hub, opacity = int(rng.integers(2, 6)), (0.1, 0, height + 0.07), u(0.1, 0.8)
    parts = _shade_parts(rng, shapes + _mirror_shapes(skid))
    for angle in rotor_phase + np.arange(blade_count) * 2 * np.pi / blade_count:
        tip = 0.1 + np.cos(angle) / 2, np.sin(angle) / 2, hub[2] + 0.02
        parts.append(ConvexPart(make_beam(hub, tip, (0.012, 0.012, 0.004)), 1, opacity))
    return Airframe(parts, "helicopter")


def build_bird(rng: Generator) -> Airframe:
    u = rng.uniform
    inner_angle, half_size = u(-0.9, 1.2), (u(0.05, 0.11), 0.008, 0.014)
    outer_angle = inner_angle - u(-0.2, 0.9)
    wrist = 0.05, 0.24 * np.cos(inner_angle), 0.24 * np.sin(inner_angle)
    tip = -u(0, 0.18), wrist[1] + 0.28 * np.cos(outer_angle), wrist[2] + 0.28 * np.sin(outer_angle)
    wing = make_beam((0, 0, 0), wrist, half_size), make_beam(wrist, tip, half_size, 0.2)
    body = [
        make_ellipsoid((0, 0, 0), (u(0.14, 0.24), 0.05, 0.05)),
        make_ellipsoid((u(0.15, 0.24), 0, 0.01), (0.05, 0.03, 0.03)),
        make_beam((-u(0.22, 0.32), 0, 0), (-0.1, 0, 0), (0.01, u(0.03, 0.08), 0.012), 0.4),
    ]
    return Airframe(_shade_parts(rng, body + _mirror_shapes(*wing)), "bird")


def build_balloon(rng: Generator) -> Airframe:
    """Builds a balloon or an airship, which also represents any unresolved object."""
    u = rng.uniform
    half_width = float(rng.choice([0.5, u(0.2, 0.5)]))
    shapes = [make_ellipsoid((0, 0, 0), (0.5, half_width, u(0.15, 0.6)))]
    if rng.random() < 0.25:
        shapes.append(make_beam((0, 0, -0.1), (0, 0, -0.65), (0.2, 0.2, 0.02), 0.25))
    return Airframe(_shade_parts(rng, shapes))


def build_kite(rng: Generator) -> Airframe:
    """Builds upright bars and panels, whose frontal silhouettes are crosses and rectangles."""
    u = rng.uniform
    shapes = [_CUBE * (0.03, 0.5, rng.choice([u(0.03, 0.1), u(0.1, 0.5)]))]
    if rng.random() < 0.7:
        upright = _CUBE * (0.03, u(0.03, 0.12), u(0.12, 0.5))
        shapes.append(upright + np.array([0, rng.choice([0, u(-0.4, 0.4)]), rng.choice([0, 0.12])]))
    return Airframe(_shade_parts(rng, shapes))


_PROBABILITIES = {
    build_airplane: 0.32,
    build_multirotor: 0.2,
    build_bird: 0.16,
    build_helicopter: 0.1,
    build_balloon: 0.1,
    build_flying_wing: 0.06,
    build_kite: 0.06,
}


def sample_airframe(rng: Generator) -> Airframe:
    index = rng.choice(len(_PROBABILITIES), p=list(_PROBABILITIES.values()))
    return list(_PROBABILITIES)[index](rng)
