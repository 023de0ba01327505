"""Data association: gating, log-likelihood ratios and one-to-one assignment."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from stdnet_ros.tracking.track_table import TrackTable

LOG_SIZE_SIGMA = 0.5
"""Standard deviation of the log of a box's longer side between frames."""

_GATE_SIGMAS = 7.0
_POSITION_DOF = 4.0  # of Student's t distribution: birds and gusts are not Gaussian
_SIZE_DOF = 4.0
_MIN_SCORE = 0.02  # bounds the log of a detection's score
_CLUTTER_SIZE_PX = 32.0  # clutter becomes rare at box sizes beyond this
_EVIDENCE_WEIGHT = 0.3  # of a track's history, when tracks compete for a detection


class Matches(NamedTuple):
    rows: np.ndarray  # indices of tracks
    columns: np.ndarray  # indices of detections, all distinct
    log_ratios: np.ndarray  # log-likelihood ratios of object against clutter
    branch_count: int  # the number of trailing matches that are alternative hypotheses


def match_detections(
    tracks: TrackTable,
    centres: np.ndarray,
    sizes: np.ndarray,
    scores: np.ndarray,
    can_start: np.ndarray,
    clutter_density: float,
) -> Matches:
    """Assigns detections to predicted tracks. `clutter_density` is per square pixel.

    An unassigned detection in the mask `can_start` keeps its best match to a tentative track as a
    branch. Later frames decide between the hypotheses, so no published id has to change.
    """
    variances = tracks.filter.variance + tracks.measurement_sigma**2
    squared_distances = cdist(tracks.filter.value, centres, "sqeuclidean")
    in_gate = squared_distances < _GATE_SIGMAS**2 * variances[:, None]
    rows, columns = np.divmod(np.flatnonzero(in_gate), len(centres))  # 2-D nonzero is far slower
    variances, track_sizes = variances[rows], tracks.size[rows]
    densities = clutter_density / (1 + track_sizes / _CLUTTER_SIZE_PX) ** 2
    position_errors = squared_distances[rows, columns] / variances
    size_errors = (np.log(sizes[columns] / track_sizes) / LOG_SIZE_SIGMA) ** 2
    log_ratios = (
        np.log(np.maximum(scores[columns], _MIN_SCORE) / (2 * np.pi * variances * densities))
        - (_POSITION_DOF / 2 + 1) * np.log1p(position_errors / _POSITION_DOF)
        - _SIZE_DOF / 2 * np.log1p(size_errors / _SIZE_DOF)
    )
    likely = log_ratios > 0
    rows, columns, log_ratios = rows[likely], columns[likely], log_ratios[likely]
    weights = log_ratios + _EVIDENCE_WEIGHT * np.maximum(tracks.evidence[rows], 0)
    assigned = np.flatnonzero(_solve_assignment(rows, columns, weights))

    unassigned = can_start.copy()
    unassigned[columns[assigned]] = False
    branches = np.flatnonzero(unassigned[columns] & ~tracks.confirmed[rows])
    if len(branches):
        branches = branches[np.argsort(-weights[branches], kind="stable")]
        branches = branches[np.unique(columns[branches], return_index=True)[1]]
    selected = np.concatenate([assigned, branches])
    return Matches(rows[selected], columns[selected], log_ratios[selected], len(branches))


def _solve_assignment(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the mask of the pairs that share no row or column and have the maximum weight."""
    assigned = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    if not assigned.all():
        contested = np.flatnonzero(~assigned)
        rows, columns = rows[contested], columns[contested]
        rows, columns = np.unique(rows).searchsorted(rows), np.unique(columns).searchsorted(columns)
        matrix = np.zeros((rows.max() + 1, columns.max() + 1))
        matrix[rows, columns] = weights[contested]
        solution = np.zeros(matrix.shape, bool)
        solution[linear_sum_assignment(matrix, maximize=True)] = True
        assigned[contested] = solution[rows, columns]
    return assigned
