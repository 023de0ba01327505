"""Operations on a patch sequence: augmentation, parallax, and compositing of moving objects."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from stdnet_ros.inference.tubelets import CONTEXT_SCALE, PATCH_SIZE, VIEW_SIZE
from stdnet_ros.sim.ground_objects import make_shadow
from stdnet_ros.sim.sprites import Sprite, resample_sprite
from stdnet_ros.sim.surfaces import PatchSequence
from stdnet_ros.training.data.augment import sample_log_uniform, sample_tone_curve
from stdnet_ros.training.verifier.mining import MinedPatch

_PARALLAX_SIGMAS = 0.3, 3.0, 15.0, 60.0  # px/s
_PARALLAX_PROBABILITIES = 0.45, 0.3, 0.18, 0.07
_NO_REFERENCE_PROBABILITY = 0.08
_SHORT_HISTORY_PROBABILITY = 0.16
_INVERSION_PROBABILITY = 0.08
_DARKENING_PROBABILITY = 0.12
_FREE_ROTATION_PROBABILITY = 0.15


@dataclass(frozen=True)
class Motion:
    position: np.ndarray  # in the current patch, from its centre
    velocity: np.ndarray  # px/s, relative to the ground
    growth: float = 0.0  # the inverse of the time to contact, in 1/s


def make_direction(heading: float) -> np.ndarray:
    return np.array([math.cos(heading), math.sin(heading)])


def create_sequence(rng: Generator, mined: MinedPatch, offset: float = 0.0) -> PatchSequence:
    """Returns a flipped, rotated and tone-mapped crop, `offset` pixels off the patch's centre.

    The references of a still are copies of it.
    """
    angle, zoom = 0.0, 1.0
    if rng.random() < 0.5:  # otherwise the crop is not resampled, and stays as sharp as in flight
        is_free = rng.random() < _FREE_ROTATION_PROBABILITY
        angle, zoom = rng.uniform(0, 360) if is_free else rng.normal(0, 8), rng.uniform(0.85, 1.2)
    linear = cv2.getRotationMatrix2D((0, 0), angle, zoom)[:, :2] * (rng.choice([-1, 1]), 1)
    shift = (offset * make_direction(rng.uniform(0, 7)) + rng.normal(0, 0.5, 2)).round()
    curve = sample_tone_curve(rng)
    if rng.random() < _INVERSION_PROBABILITY:
        curve = 255 - curve
    if rng.random() < _DARKENING_PROBABILITY:
        curve = 255 * (curve / 255) ** np.float32(rng.uniform(1.5, 3.5))

    def warp_image(image: np.ndarray, side: int, source_shift: np.ndarray) -> np.ndarray:
        translation = (side - 1) / 2 - linear @ ((len(image) - 1) / 2 + source_shift)
        affine = np.column_stack([linear, translation])
        return cv2.LUT(
            cv2.warpAffine(image, affine, (side, side), borderMode=cv2.BORDER_REPLICATE), curve
        )

    patches, ages = [warp_image(patch, PATCH_SIZE, shift) for patch in mined.patches], mined.ages_s
    context = warp_image(mined.context, VIEW_SIZE, shift / CONTEXT_SCALE)
    if len(patches) == 1:
        patches, ages = (
            patches * 3,
            np.array([0, rng.uniform(0.085, 0.14), rng.uniform(0.55, 0.95)]),
        )
    draw = rng.random()
    order = [0, 1, 2] if draw > _SHORT_HISTORY_PROBABILITY else [0, 1, 1]
    if draw < _NO_REFERENCE_PROBABILITY:
        order = [0, 0, 0]
    elif draw < 2 * _SHORT_HISTORY_PROBABILITY and len(mined.patches) == 1:
        order, ages[2] = [0, 1, 2], rng.uniform(0.2, 0.55)
    return PatchSequence(np.array(patches)[order], ages[order], context, CONTEXT_SCALE)


def add_parallax(rng: Generator, sequence: PatchSequence) -> None:
    """Displaces the references in proportion to their age, as one layer or as two."""

    def displace_references(velocity: np.ndarray) -> list[np.ndarray]:
        shear = rng.normal(0, 0.004 * np.abs(velocity).max() + 0.002, (2, 2))
        rate = np.column_stack([shear, velocity - shear @ sequence.centre])
        return [
            cv2.warpAffine(
                patch, np.eye(2, 3) + age * rate, patch.shape, borderMode=cv2.BORDER_REFLECT
            )
            for patch, age in zip(sequence.patches[1:], sequence.ages_s[1:], strict=True)
        ]

    velocity = rng.normal(0, rng.choice(_PARALLAX_SIGMAS, p=_PARALLAX_PROBABILITIES), 2)
    references = np.array(displace_references(velocity))
    if rng.random() < 0.2:
        depth = cv2.resize(
            rng.normal(size=(4, 4)), (PATCH_SIZE,) * 2, interpolation=cv2.INTER_CUBIC
        )
        references = np.where(
            depth > 0.3, displace_references(velocity + rng.normal(0, 5, 2)), references
        )
    exposure = 1 + rng.normal(0, 0.03) * sequence.ages_s[1:, None, None]
    sequence.patches[1:] = references * exposure


def measure_background(sequence: PatchSequence, size: float) -> tuple[float, float]:
    """Returns the mean and the standard deviation around an object of `size` at the centre."""
    start, stop = round(PATCH_SIZE / 2 - size / 2 - 3), round(PATCH_SIZE / 2 + size / 2 + 3)
    mean, sigma = cv2.meanStdDev(sequence.patches[0, start:stop, start:stop])
    return min(max(mean.item(), 0), 255), sigma.item()


def sample_contrast(rng: Generator, level: float, minimum: float, maximum: float) -> float:
    """Returns a signed contrast, which is more often toward the side that has headroom."""
    sign = 1 if rng.random() < 0.08 + 0.84 * (1 - level / 255) ** 1.2 else -1
    if (255 - level if sign > 0 else level) < minimum:
        sign = -sign
    return sign * sample_log_uniform(rng, minimum, max(maximum, 1.3 * minimum))


def composite_object(
    sequence: PatchSequence,
    sprites: list[Sprite],
    size: float,
    motion: Motion,
    contrast: float,
    blur: float = 0.0,
    shadow_offset: np.ndarray | None = None,
) -> None:
    """Draws an object of `size` pixels along `motion`. `sprites` may have one per patch."""
    level = None
    shadow = None if shadow_offset is None else make_shadow(sprites[0], shadow_offset)
    for index, (patch, age) in enumerate(zip(sequence.patches, sequence.ages_s, strict=True)):
        sprite = sprites[index % len(sprites) if age else 0]
        scale = size / sprite.size.max() / max(1 + motion.growth * age, 0.5)
        centre = sequence.centre + motion.position - age * motion.velocity
        if not (resampled := resample_sprite(sprite, centre, scale, patch.shape)):
            continue
        before = patch.copy()
        level = float(patch[resampled.window].mean()) if level is None else level
        if shadow and (darkened := resample_sprite(shadow, centre, scale, patch.shape)):
            patch[darkened.window] *= 1 - 0.65 * darkened.layers[..., 0]
        resampled.composite_onto(patch, contrast, level)
        if blur:
            patch[:] = before + cv2.GaussianBlur(patch - before, (5, 5), blur)


def add_light(
    sequence: PatchSequence, motion: Motion, sigmas: np.ndarray, heading: float, peak: float
) -> None:
    """Adds an elliptical glow, with `sigmas` along and across `heading`."""
    (_, grid, _), _ = sequence.get_layers()
    axes = (
        np.array([make_direction(heading), make_direction(heading + np.pi / 2)]) / sigmas[:, None]
    )
    for patch, age in zip(sequence.patches, sequence.ages_s, strict=True):
        offsets = grid.transpose(1, 2, 0) - (motion.position - age * motion.velocity)
        patch += peak * np.exp(-0.5 * np.square(offsets @ axes.T).sum(2))


def get_principal_axis(sequence: PatchSequence, size: float) -> tuple[float, float]:
    """Returns the heading and the elongation of the blob at the centre of the current patch."""
    half = round(0.6 * size) + 1
    window = sequence.patches[0, PATCH_SIZE // 2 - half :, PATCH_SIZE // 2 - half :][
        : 2 * half, : 2 * half
    ]
    deviation = np.abs(window - np.median(window))
    moments = cv2.moments((deviation - 0.35 * deviation.max()).clip(min=0) + 1e-6)
    covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
    variances, axes = np.linalg.eigh(covariance / moments["m00"] + 0.3 * np.eye(2))
    return math.atan2(axes[1, 1], axes[0, 1]), math.sqrt(variances[1] / variances[0])


def animate_centre(sequence: PatchSequence, size: float, velocity: np.ndarray) -> None:
    """Makes the real object at the centre of a still move; the ground ahead of it fills its gap."""
    current = sequence.patches[0]
    mask = np.zeros_like(current)
    cv2.circle(mask, (PATCH_SIZE // 2,) * 2, round(0.6 * size + 1.5), 1, -1)
    mask = cv2.blur(mask, (3, 3))

    def shift_image(image: np.ndarray, shift: np.ndarray) -> np.ndarray:
        affine = np.column_stack([np.eye(2), shift])
        return cv2.warpAffine(image, affine, image.shape, borderMode=cv2.BORDER_REPLICATE)

    ahead = -velocity / np.hypot(*velocity) * (1.3 * size + 3)
    ground = current + mask * (shift_image(current, ahead.round()) - current)
    for patch, age in zip(sequence.patches[1:], sequence.ages_s[1:], strict=True):
        if age:
            patch[:] = ground + shift_image(current - ground, -age * velocity)
