"""The `overlap` link of STDnet-bST (section 4): Viterbi over the last frames, by score and IoU."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from stdnet_ros.core.boxes import compute_iou
from stdnet_ros.core.types import Detections
from stdnet_ros.tracking.settings import TrackerSettings
from stdnet_ros.tracking.track import (
    State,
    Track,
    compute_class_decay,
    extend_tubelet,
    get_sightings,
)


def compute_link_scores(previous: Detections, current: Detections) -> np.ndarray:
    """Returns equation 3 for each pair of detections, as an (N, M) array."""
    return previous.scores[:, None] + current.scores + compute_iou(previous.boxes, current.boxes)


def find_best_path(links: list[np.ndarray]) -> list[int] | None:
    """Returns each frame's detection index on the best path (equation 4), or None without one."""
    if not all(link.size for link in links):
        return None
    best, pointers = np.zeros(len(links[0])), []
    for link in links:
        totals = best[:, None] + link
        pointers.append(totals.argmax(0))
        best = totals.max(0)
    if best.max() == -np.inf:
        return None
    path = [int(best.argmax())]
    for pointer in reversed(pointers):
        path.insert(0, int(pointer[path[0]]))
    return path


def iter_disjoint_paths(links: list[np.ndarray]) -> Iterator[list[int]]:
    """Yields disjoint paths that end in the last frame, ordered by length and then by score."""
    links = [link.copy() for link in links]
    while links:
        if (path := find_best_path(links)) is None:
            del links[0]
            continue
        for link, (row, column) in zip(links, pairwise(path), strict=True):
            link[row] = link[:, column] = -np.inf
        yield path


def rescore_detections(detections: Detections, tracks: list[Track]) -> Detections:
    """Returns STDnet-bST's output: `detections` with the scores of their `tracks`, best first."""
    tracks = sorted(tracks, key=lambda track: -track.score)
    return replace(
        detections,
        boxes=np.reshape([track.box for track in tracks], (-1, 4)),
        scores=np.array([track.score for track in tracks]),
        class_ids=tuple(track.class_id for track in tracks) if detections.class_ids else (),
        class_scores=None,
    )


class ViterbiLinker:
    """Returns each detection as a track, rescored by equation 5.

    The paper has no ids. Here a detection takes the id of its predecessor if their boxes overlap.
    """

    def __init__(self, settings: TrackerSettings, ids: Iterator[int]) -> None:
        self.settings, self._ids = settings, ids
        self._frames: deque[Detections] = deque(maxlen=settings.window)
        self._tracks: list[Track] = []

    def update(self, detections: Detections, interval: float, motion: object) -> list[Track]:
        self._frames.append(detections)
        scores, parents = detections.scores.tolist(), {}
        links = [compute_link_scores(*pair) for pair in pairwise(self._frames)]
        for path in iter_disjoint_paths(links):
            if len(path) == self.settings.window:
                nodes = zip(self._frames, path, strict=True)
                scores[path[-1]] = float(np.mean([frame.scores[index] for frame, index in nodes]))
            predecessor = self._tracks[path[-2]]
            if compute_iou(predecessor.box[None], detections.boxes[path[-1], None]).any():
                parents[path[-1]] = predecessor
        min_score = self.settings.resolve_thresholds(detections.info.thresholds).confirm_score
        self._tracks = []
        for index, sighting in enumerate(get_sightings(detections)):
            parent, score = parents.get(index), scores[index]
            tubelet = extend_tubelet(parent.tubelet if parent else (), sighting)
            eligible = len(tubelet) >= self.settings.confirm_hits and score >= min_score
            state = (
                State.CONFIRMED if eligible or (parent and parent.confirmed) else State.TENTATIVE
            )
            track_id, age = (parent.id, parent.age + interval) if parent else (next(self._ids), 0.0)
            box = np.array(sighting.box)
            track = Track(track_id, state, box, score, age, 0.0, tubelet)
            if detections.class_scores is not None:
                earlier = np.multiply(
                    (parent or track).class_evidence, compute_class_decay(interval)
                )
                track.class_evidence = (earlier + detections.class_scores[index]).tolist()
            self._tracks.append(track)
        return self._tracks
