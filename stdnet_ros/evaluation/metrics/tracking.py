"""Tracking metrics: HOTA, IDF1, id switches, encounters and false tracks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaincinv

from stdnet_ros.core.boxes import get_centres, get_sizes
from stdnet_ros.evaluation.metrics.matching import is_centre_inside
from stdnet_ros.io.annotations.types import GroundTruth

_MIN_RADIUS_PX = 10.0
_MIN_SIMILARITY = 0.5 - 1e-9
_HOTA_THRESHOLDS = np.arange(1, 20) / 20 - 1e-9
_MAX_STEP_S = 1.0  # the rest of a longer gap does not count as observed time


class TrackingFrame(NamedTuple):
    """One frame's objects and confirmed tracks, with their (objects, tracks) similarity."""

    time: float
    object_ids: Sequence[int]
    track_ids: Sequence[int]
    similarity: np.ndarray

    @classmethod
    def from_boxes(
        cls, time: float, truth: GroundTruth, boxes: np.ndarray, ids: Sequence[int]
    ) -> "TrackingFrame":
        """Similarity falls from 1 to 0 at a centre distance of the label's longer side."""
        radii = get_sizes(truth.boxes).max(1, keepdims=True).clip(min=_MIN_RADIUS_PX)
        distances = np.linalg.norm(get_centres(truth.boxes)[:, None] - get_centres(boxes), axis=-1)
        similarity = (1 - distances / radii).clip(min=0)
        is_ignored = is_centre_inside(truth.ignored_boxes, boxes)
        keep = (similarity >= _MIN_SIMILARITY).any(0) | ~is_ignored
        return cls(time, truth.track_ids, list(compress(ids, keep)), similarity[:, keep])

    def find_pairs(self, min_similarity: float = 0) -> Iterator[tuple[tuple, tuple[int, int]]]:
        """Yields the index and the (object id, track id) of each similarity above the minimum."""
        for row, column in np.argwhere(self.similarity > min_similarity).tolist():
            yield (row, column), (self.object_ids[row], self.track_ids[column])

    def assign_tracks(self, weights: np.ndarray) -> Iterator[tuple[tuple[int, int], float]]:
        """Yields the ids and similarity of the one-to-one pairs with the highest total weight."""
        for row, column in zip(*linear_sum_assignment(-weights), strict=True):
            if weights[row, column] > 0:
                yield (self.object_ids[row], self.track_ids[column]), self.similarity[row, column]


def _compute_hota_sums(frames: Sequence[TrackingFrame]) -> np.ndarray:
    """Returns the match count and the summed association score at each HOTA threshold."""
    object_counts = Counter(object_id for frame in frames for object_id in frame.object_ids)
    track_counts = Counter(track_id for frame in frames for track_id in frame.track_ids)
    overlaps: dict[tuple[int, int], float] = defaultdict(float)
    for frame in frames:
        similarity = frame.similarity
        union = similarity.sum(0) + similarity.sum(1, keepdims=True) - similarity
        for index, pair in frame.find_pairs():
            overlaps[pair] += similarity[index] / union[index]

    def compute_jaccard(pair: tuple[int, int], overlap: Any) -> Any:
        return overlap / (object_counts[pair[0]] + track_counts[pair[1]] - overlap)

    matches: dict[tuple, np.ndarray] = defaultdict(lambda: np.zeros(len(_HOTA_THRESHOLDS)))
    for frame in frames:
        weights = frame.similarity.copy()
        for index, pair in frame.find_pairs():
            weights[index] *= compute_jaccard(pair, overlaps[pair])
        for pair, pair_similarity in frame.assign_tracks(weights):
            matches[pair] += pair_similarity >= _HOTA_THRESHOLDS
    sums = [(count, count * compute_jaccard(pair, count)) for pair, count in matches.items()]
    return np.reshape(sums, (-1, 2, len(_HOTA_THRESHOLDS))).sum(0)


def _count_identity_matches(frames: Sequence[TrackingFrame]) -> int:
    """Returns IDTP: the most matches possible if each object keeps one track throughout."""
    pairs = [pair for frame in frames for _, pair in frame.find_pairs(_MIN_SIMILARITY)]
    if not pairs:
        return 0
    rows, columns = (np.unique(ids, return_inverse=True)[1] for ids in zip(*pairs, strict=True))
    counts = np.zeros((rows.max() + 1, columns.max() + 1), int)
    np.add.at(counts, (rows, columns), 1)
    return int(counts[linear_sum_assignment(-counts)].sum())


def _find_clear_matches(frames: Sequence[TrackingFrame]) -> Iterator[tuple[float, int, int]]:
    """Yields CLEAR MOT's (time, object id, track id). A pair persists while it still matches."""
    assigned: dict[int, int] = {}
    for frame in (frame for frame in frames if frame.similarity.size):
        persists = np.equal.outer([assigned.get(n, -1) for n in frame.object_ids], frame.track_ids)
        weights = (1000 * persists + frame.similarity) * (frame.similarity >= _MIN_SIMILARITY)
        assigned = dict(pair for pair, _ in frame.assign_tracks(weights))
        yield from ((frame.time, *pair) for pair in assigned.items())


def find_false_tracks(frames: Sequence[TrackingFrame]) -> set[int]:
    """Returns the ids of the tracks that never match a label."""
    matched = {pair[1] for frame in frames for _, pair in frame.find_pairs(_MIN_SIMILARITY)}
    return {track_id for frame in frames for track_id in frame.track_ids} - matched


def compute_rate_bound(count: int, hours: float) -> float:
    """Returns the 95% upper confidence bound of a Poisson rate: 3 / `hours` for a count of 0."""
    return float(gammaincinv(count + 1, 0.95) / hours)


def compute_tracking_metrics(clips: Sequence[Sequence[TrackingFrame]]) -> dict[str, Any]:
    """Pools all clips. If the labels have no ids, only false tracks are counted."""
    intervals = [np.diff([frame.time for frame in clip]).clip(0, _MAX_STEP_S) for clip in clips]
    hours = sum(steps.sum() + np.median(steps) for steps in intervals if len(steps)) / 3600
    if not hours:
        return {}
    false_count = sum(len(find_false_tracks(clip)) for clip in clips)
    metrics: dict[str, Any] = {
        "false_tracks": false_count,
        "false_tracks_per_hour": float(false_count / hours),
        "false_tracks_per_hour_bound": compute_rate_bound(false_count, hours),
    }
    ids = [object_id for clip in clips for frame in clip for object_id in frame.object_ids]
    if not ids or min(ids) < 0:
        return metrics
    box_count = len(ids) + sum(len(frame.track_ids) for clip in clips for frame in clip)
    match_counts, association = np.sum([_compute_hota_sums(clip) for clip in clips], axis=0)
    delays, encounter_count, switch_count = [], 0, 0
    for clip in clips:
        start_times = {n: frame.time for frame in reversed(clip) for n in frame.object_ids}
        last_tracks: dict[int, int] = {}
        for time, object_id, track_id in _find_clear_matches(clip):
            if object_id not in last_tracks:
                delays.append(time - start_times[object_id])
            switch_count += last_tracks.get(object_id, track_id) != track_id
            last_tracks[object_id] = track_id
        encounter_count += len(start_times)
    return metrics | {
        "hota": float(np.sqrt(association / (box_count - match_counts)).mean()),
        "idf1": 2 * sum(map(_count_identity_matches, clips)) / box_count,
        "id_switches": int(switch_count),
        "encounters": encounter_count,
        "encounters_tracked": len(delays) / encounter_count,
        "confirmation_delay": float(np.median(delays)) if delays else None,
        "confirmation_delay_worst": max(delays, default=None),
    }
