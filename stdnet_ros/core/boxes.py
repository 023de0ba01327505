"""Box geometry. A box is x1 y1 x2 y2 in pixels, with (0, 0) at the image's top-left corner."""

import numpy as np


def get_centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_sizes(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def make_boxes(centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.concatenate([centre - size / 2, centre + size / 2], axis=-1)


def contains_points(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns an (N, M) mask of whether each of N `boxes` contains each of M `points`."""
    x, y = points.T
    x1, y1, x2, y2 = boxes.T[..., None]
    return (x1 <= x) & (x <= x2) & (y1 <= y) & (y <= y2)


def compute_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the (N, M) areas that N `first` and M `second` boxes share."""
    low = np.maximum(first[:, None, :2], second[:, :2])
    high = np.minimum(first[:, None, 2:], second[:, 2:])
    return (high - low).clip(min=0).prod(-1)


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the (N, M) intersection over union of N `first` and M `second` boxes."""
    intersection = compute_intersections(first, second)
    union = get_sizes(first).prod(-1)[:, None] + get_sizes(second).prod(-1) - intersection
    return intersection / np.maximum(union, 1e-12)


def transform_points(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Maps (..., 2) points through a 3x3 homography."""
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


def make_scaling(scale: float, x: float = 0.0, y: float = 0.0) -> np.ndarray:
    """Returns the homography that scales about the origin and then shifts by (x, y)."""
    return np.array([[scale, 0, x], [0, scale, y], [0, 0, 1.0]])


_TO_INDEX, _FROM_INDEX = make_scaling(1, -0.5, -0.5), make_scaling(1, 0.5, 0.5)


def to_opencv_homography(homography: np.ndarray) -> np.ndarray:
    """Converts `homography` to OpenCV's coordinates, whose origin is the first pixel's centre."""
    return _TO_INDEX @ homography @ _FROM_INDEX
