"""Roads, water, smooth ground, poles and burnt-in text, drawn into a short sequence of patches."""

import math
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.sim.scenery import generate_fractal_noise

_PROFILE_STEP_PX = 0.25
_TEXTURE_SIDE, _TEXTURE_COUNT = 384, 24


@dataclass(eq=False)
class PatchSequence:
    """One spot at several times. Coordinates are patch pixels from the centre."""

    patches: np.ndarray  # (T, side, side) float32 gray levels; the first is the current one
    ages_s: np.ndarray  # (T,) how much earlier each patch is
    context: np.ndarray  # float32: a wider view of the current frame
    context_scale: float  # patch pixels per context pixel

    @property
    def centre(self) -> np.ndarray:
        return np.full(2, self.patches.shape[1] / 2)

    def get_layers(self) -> list[tuple[np.ndarray, np.ndarray, float]]:
        """Returns the patches and the context, each with its (2, H, W) coordinates and scale."""
        layers = (self.patches, 1.0), (self.context[None], self.context_scale)
        return [(stack, scale * _get_grid(stack.shape[1]), scale) for stack, scale in layers]


@dataclass(frozen=True)
class Road:
    heading: float  # radians, at the centre of the patch
    lane_width: float
    lane_offsets: np.ndarray  # lateral position of each lane's centre; one is 0

    def get_position(self, along: float, across: float) -> np.ndarray:
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return np.array([along * cos - across * sin, along * sin + across * cos])


@cache
def _get_grid(side: int) -> np.ndarray:
    return np.indices((side, side), np.float32)[::-1] + np.float32(0.5 - side / 2)


@cache
def _get_texture(index: int) -> np.ndarray:
    rng = np.random.default_rng(index)
    shape = _TEXTURE_SIDE, _TEXTURE_SIDE
    return generate_fractal_noise(rng, shape, 4 * 12 ** rng.random(), rng.uniform(0.55, 1.0))


def sample_textures(rng: Generator, count: int, side: int, squeeze: float = 1.0) -> np.ndarray:
    """Returns `count` crops of one unit-variance texture, `squeeze` times finer vertically."""
    texture, height = _get_texture(int(rng.integers(_TEXTURE_COUNT))), round(side * squeeze)
    corners = rng.integers((_TEXTURE_SIDE - height + 1, _TEXTURE_SIDE - side), size=(count, 2))
    crops = [texture[y : y + height, x : x + side] for y, x in corners]
    return np.array(
        [cv2.resize(crop, (side, side), interpolation=cv2.INTER_AREA) for crop in crops]
    )


def draw_road(rng: Generator, sequence: PatchSequence, heading: float, lane_width: float) -> Road:
    """Draws a straight or curved road that has a lane through the centre."""
    lane_count = int(rng.choice([1, 2, 2, 3, 4, 4, 6, 8]))
    offsets = np.arange(lane_count, dtype=float)
    median_width = float(rng.choice([0.0, rng.uniform(0.3, 2)])) * (lane_count >= 4)
    offsets[lane_count // 2 :] += median_width
    offsets = (offsets - rng.choice(offsets)) * lane_width
    edges = offsets[[0, -1]] + np.array([-1, 1]) * lane_width * rng.uniform(0.5, 1.3, 2)
    across = np.arange(
        edges[0] - 2 * lane_width - 12, edges[1] + 2 * lane_width + 12, _PROFILE_STEP_PX
    )

    def get_band(centre: float, width: float) -> np.ndarray:
        return np.abs(across - centre) <= max(width, _PROFILE_STEP_PX) / 2

    asphalt = float(np.clip(sequence.patches[0].mean() + rng.normal(10, 45), 15, 230))
    tone, dashes = np.full(len(across), asphalt), np.zeros(len(across))
    opacity = get_band(edges.mean(), edges[1] - edges[0])
    paint, line_width = rng.choice([0, 1, 1, 1]) * rng.uniform(15, 110), 0.06 * lane_width
    for offset in offsets:
        tone += get_band(offset, 0.5 * lane_width) * rng.normal(0, 3)  # wear
        if offset != offsets[0]:
            dashes += paint * get_band(offset - lane_width / 2, line_width)
    for edge in offsets[0] - lane_width / 2, offsets[-1] + lane_width / 2:
        tone += paint * get_band(edge, line_width) * (rng.random() < 0.7)
    verges = [(edge, rng.uniform(0.1, 1.2)) for edge in edges if rng.random() < 0.6]
    if median_width:
        verges.append((offsets[lane_count // 2 - 1 : lane_count // 2 + 1].mean(), median_width))
    for centre, width in verges:
        band = get_band(centre, width * lane_width)
        tone[band], opacity[band] = asphalt + rng.normal(0, 45), True
    profile = np.array([opacity, opacity * tone, dashes], np.float32)

    curvature = rng.choice([0, 0, 1]) * rng.normal(0, 0.003)
    period, phase, retained = lane_width * rng.uniform(1.5, 4), rng.random(), rng.uniform(0, 0.2)
    cos, sin = math.cos(heading), math.sin(heading)
    for stack, (x, y), scale in sequence.get_layers():
        along = x * cos + y * sin
        lateral = y * cos - x * sin + float(curvature) * along**2
        indices = ((lateral - float(across[0])) / _PROFILE_STEP_PX).astype(int)
        blurred = cv2.blur(profile, (round(scale / _PROFILE_STEP_PX), 1))
        alpha, colour, dash = blurred.take(indices, 1, mode="clip")
        colour += dash * ((along / period + phase) % 1 < 0.45)
        stack += colour - alpha * (stack - retained * (stack - stack.mean()))
    return Road(heading, lane_width, offsets)


def draw_surface(rng: Generator, sequence: PatchSequence, is_water: bool) -> None:
    """Covers the centre with water, whose ripples change over time, or with smooth ground."""
    angle = rng.normal(np.pi / 2, 0.15) if rng.random() < 0.7 else rng.uniform(0, 2 * np.pi)
    boundary = 8 * 50 ** rng.random() ** 0.7
    level = float(np.clip(sequence.context[:4].mean() * rng.uniform(0.3, 1.05), 15, 210))
    amplitude, squeeze = 0.9 * 10 ** rng.random() ** 1.4, rng.uniform(1, 4) if is_water else 1
    gradient = rng.normal(0, 0.06)
    for stack, (x, y), scale in sequence.get_layers():
        depth = x * math.cos(angle) + y * math.sin(angle)
        textures = sample_textures(rng, len(stack), stack.shape[1], squeeze)
        memory = np.exp(-sequence.ages_s[: len(stack), None, None] * is_water * rng.uniform(0.3, 5))
        textures = memory * textures[0] + np.sqrt(1 - memory**2) * textures
        surface = level + gradient * depth + amplitude * textures
        stack += ((depth + boundary) / scale + 0.5).clip(0, 1) * (surface - stack)


def draw_streak(
    sequence: PatchSequence,
    heading: float,
    width: float,
    length: float,
    contrast: float | np.ndarray,
    velocity: np.ndarray,
    spread: float = 0.0,
) -> None:
    """Draws a pole, a wake or a contrail from the centre along `heading`; `velocity` is in px/s."""
    cos, sin = math.cos(heading), math.sin(heading)
    for stack, (x, y), scale in sequence.get_layers():
        for image, (dx, dy) in zip(
            stack, np.outer(sequence.ages_s, velocity).tolist(), strict=False
        ):
            along, across = (x + dx) * cos + (y + dy) * sin, (y + dy) * cos - (x + dx) * sin
            half_width = width / 2 + spread * along.clip(min=0)
            coverage = ((half_width - np.abs(across)) / scale + 0.5).clip(0, 2 * half_width / scale)
            extent = (along / 2).clip(0, 1) * (4 - 4 * along / length).clip(0, 1)
            image += coverage.clip(max=1) * extent * (contrast if scale == 1 else np.mean(contrast))


def draw_text(
    rng: Generator, sequence: PatchSequence, offset: np.ndarray, velocity: np.ndarray
) -> None:
    """Draws a line of telemetry with a character at `offset` from the centre."""
    characters = rng.choice(list("0123456789:.-+ ALTGPSREC"), rng.integers(3, 16))
    font, size, tone = int(rng.choice([0, 1, 2])), rng.uniform(0.3, 0.9), int(rng.choice([10, 250]))
    before = "".join(characters[: rng.integers(1, len(characters) + 1)])
    (width, height), _ = cv2.getTextSize(before, font, size, 1)
    origin = sequence.centre + offset + (0.4 * height - width, height / 2)
    for patch, age in zip(sequence.patches, sequence.ages_s, strict=True):
        canvas = patch.clip(0, 255).astype(np.uint8)
        position = (origin - age * velocity).round().astype(int).tolist()
        patch[:] = cv2.putText(
            canvas, "".join(characters), position, font, size, tone, 1, cv2.LINE_AA
        )
