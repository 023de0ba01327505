"""The verifier's input: crops around one candidate, at three scales and from three frames.

Training and inference both call `sample_patches` and `make_views`, so they see the same crops.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from stdnet_ros.core.boxes import get_centres, get_sizes, make_scaling, to_opencv_homography
from stdnet_ros.inference.frame_buffer import AlignedFrames, ImagePyramid

VIEW_SIZE = 32
PATCH_SIZE = 3 * VIEW_SIZE
CONTEXT_SCALE = 12  # patch pixels per context pixel
MAX_OBJECT_SIZE = 20.0  # patch pixels; a larger candidate is downscaled to this size
VIEWS_SHAPE = (7, VIEW_SIZE, VIEW_SIZE)

_RING_OFFSETS = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]
_RING = np.array(_RING_OFFSETS, np.float32) * 14 + PATCH_SIZE / 4  # in the half-size patch
_FLOW_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.03
_MIN_FLOW_INLIERS = 4
_FLOW_TOLERANCE_PX = 1.0
_DETAIL = np.s_[VIEW_SIZE : 2 * VIEW_SIZE, VIEW_SIZE : 2 * VIEW_SIZE]


def select_frames(aligned: AlignedFrames) -> tuple[ImagePyramid, ...]:
    """Returns the current, the reference and the key frame; only the first if none is aligned."""
    current, reference = aligned.frames[0], aligned.frames[-1]
    return (current,) if reference is current else (current, reference, aligned.keyframe)


def get_patch_scale(box: np.ndarray) -> float:
    """Returns the source pixels per patch pixel for a candidate `box`."""
    return max(float(get_sizes(box).max()) / MAX_OBJECT_SIZE, 1.0)


def sample_window(frame: ImagePyramid, centre: np.ndarray, scale: float, side: int) -> np.ndarray:
    """Returns `side` x `side` pixels of `scale` source pixels each, around a current `centre`."""
    octave = min(max(math.floor(math.log2(scale) + 0.01), 0), len(frame.levels) - 1)
    to_window = make_scaling(1 / scale, *(side / 2 - centre / scale))
    homography = to_window @ frame.to_current @ make_scaling(2**octave)
    return cv2.warpPerspective(
        frame.levels[octave],
        to_opencv_homography(homography),
        (side, side),
        borderMode=cv2.BORDER_REPLICATE,
    )


def sample_patches(
    frames: Sequence[ImagePyramid], box: np.ndarray, margin: float = 1.0
) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns a patch around `box` from each frame, and the wide context from the first.

    `margin` enlarges the patches and the context, for augmentation.
    """
    centre, scale = get_centres(box).round(), get_patch_scale(box)  # whole pixels do not blur
    patches = [sample_window(frame, centre, scale, round(margin * PATCH_SIZE)) for frame in frames]
    context = sample_window(frames[0], centre, scale * CONTEXT_SCALE, round(margin * VIEW_SIZE))
    return patches, context


def make_views(patches: Sequence[np.ndarray], context: np.ndarray) -> np.ndarray:
    """Returns `VIEWS_SHAPE` bytes: the centre of each patch, each whole patch, and `context`.

    `patches` are from the current frame and two reference frames. The references are first shifted
    so that the candidate's surroundings coincide, which removes most of the ground's parallax.
    Without references, their views are 0.
    """
    views = np.zeros(VIEWS_SHAPE, np.uint8)
    current = _halve_patch(patches[0])
    for index, patch in enumerate(patches):
        if index and (shift := _estimate_local_shift(current, _halve_patch(patch))) is not None:
            affine = np.array([[1, 0, -shift[0]], [0, 1, -shift[1]]])
            patch = cv2.warpAffine(patch, affine, patch.shape, borderMode=cv2.BORDER_REPLICATE)
        views[index] = patch[_DETAIL]
        cv2.resize(patch, VIEWS_SHAPE[1:], views[3 + index], interpolation=cv2.INTER_AREA)
    views[6] = context
    return views


def _halve_patch(patch: np.ndarray) -> np.ndarray:
    return cv2.resize(patch, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _estimate_local_shift(current: np.ndarray, reference: np.ndarray) -> np.ndarray | None:
    """Returns the flow, in patch pixels, on which a ring of points around the candidate agrees."""
    moved, tracked, _ = cv2.calcOpticalFlowPyrLK(
        current,
        reference,
        _RING,
        _RING.copy(),
        winSize=(12, 12),
        maxLevel=1,
        criteria=_FLOW_CRITERIA,
        minEigThreshold=2e-4,
    )
    flows = 2 * (moved - _RING)[tracked.ravel() > 0]
    if len(flows) < _MIN_FLOW_INLIERS:
        return None
    agreement = np.abs(flows[:, None] - flows).max(2) < _FLOW_TOLERANCE_PX
    inliers = agreement[agreement.sum(1).argmax()]
    return flows[inliers].mean(0) if inliers.sum() >= _MIN_FLOW_INLIERS else None
