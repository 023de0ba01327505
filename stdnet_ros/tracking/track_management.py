"""The `distance` link: birth, update, confirmation, re-identification and deletion of tracks.

It is a causal Viterbi pass in which each survivor is a track with a Kalman filter. Unlike the
paper's link, it does not require a box to overlap a box of the previous frame.
"""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from stdnet_ros.core.boxes import get_centres, get_sizes
from stdnet_ros.core.types import Detections
from stdnet_ros.tracking import ego_motion
from stdnet_ros.tracking.association import LOG_SIZE_SIGMA, Matches, match_detections
from stdnet_ros.tracking.ego_motion import CameraMotion
from stdnet_ros.tracking.settings import TrackerSettings
from stdnet_ros.tracking.track import (
    State,
    Track,
    compute_class_decay,
    extend_tubelet,
    get_sightings,
)
from stdnet_ros.tracking.track_table import TrackTable

# Motion model. A larger object is nearer, so it moves faster in the image.
_SPEED_PER_SIZE = 2.0  # 1/s
_ACCELERATION_PER_SIZE = 5.0  # 1/s^2
_CAMERA_ACCELERATION = 300.0  # px/s^2, added where the camera's motion is unknown
# Clutter model: a moving average of the summed scores of a frame's unmatched detections.
_MIN_CLUTTER = 0.1
_CLUTTER_PRIOR_FRAMES, _CLUTTER_WINDOW_FRAMES = 4, 30
_MIN_IMAGE_SIZE = 320.0, 240.0
# Confirmation
_FALSE_TRACKS_PER_FRAME = 2e-4  # from random clutter; determines the evidence that confirms
_MAX_EVIDENCE = 14.0  # prevents an old track from always winning against a better match
_MISS_EVIDENCE, _MISS_INTERVAL_S = math.log(0.25), 0.1
_MIN_CONFIRMED_AGE_S = 0.15  # at a high frame rate, a flicker lasts several frames
_MAX_GROUND_SCORE = 0.5  # a track that is more likely on the ground stays tentative
# Re-identification
_RELIABLE_MATCH_SIGMAS = 2.0  # a more distant match, or one after a miss, may be to clutter
_REIDENTIFICATION_SIGMAS = 4.0
# Deletion
_MAX_FRAME_INTERVAL_S = 1.0  # up to this, a low frame rate does not delete tracks
_TENTATIVE_COAST_S = 0.25
_MAX_POSITION_SIGMA, _MIN_COAST_S = 60.0, 0.6  # the limit in pixels applies after that time
_TIME_TOLERANCE_S = 1e-6


class TrackManager:
    def __init__(self, settings: TrackerSettings, ids: Iterator[int]) -> None:
        self.settings, self._ids = settings, ids
        self._tracks = TrackTable.from_boxes(np.empty((0, 4)), np.empty(0), 0.0)
        self._time, self._clutter_frame_count = 0.0, _CLUTTER_PRIOR_FRAMES
        self._clutter = _MIN_CLUTTER
        self._image_size = np.array(_MIN_IMAGE_SIZE)  # grows to contain all detections

    def update(self, detections: Detections, interval: float, motion: CameraMotion) -> list[Track]:
        """Processes a frame that is `interval` seconds after the previous one."""
        self._time += interval
        self._delete_lost_tracks()
        self._predict_tracks(interval, motion)

        boxes, scores, info = detections.boxes, detections.scores, detections.info
        centres, sizes = get_centres(boxes), np.maximum(*get_sizes(boxes).T).clip(min=1)
        self._image_size = np.vstack([self._image_size, (info.width, info.height), centres]).max(0)
        thresholds = self.settings.resolve_thresholds(info.thresholds)
        can_start = scores >= thresholds.start_score
        clutter_density = self._clutter / self._image_size.prod()
        matches = match_detections(self._tracks, centres, sizes, scores, can_start, clutter_density)
        clutter = scores.sum() - scores[matches.columns].sum() + _MIN_CLUTTER
        self._clutter_frame_count = min(self._clutter_frame_count + 1, _CLUTTER_WINDOW_FRAMES)
        self._clutter += (clutter - self._clutter) / self._clutter_frame_count

        if count := matches.branch_count:  # each alternative hypothesis gets a copy of its track
            matches.rows[-count:] = self._add_tracks(self._tracks.take(matches.rows[-count:]))
        self._update_tracks(matches, boxes, sizes, interval)
        can_start[matches.columns] = False
        new_columns = np.flatnonzero(can_start)
        new_rows = self._start_tracks(boxes[new_columns], sizes[new_columns])
        rows, columns = np.append(matches.rows, new_rows), np.append(matches.columns, new_columns)
        self._record_detections(rows, columns, detections)
        self._confirm_tracks(motion, thresholds.confirm_score, thresholds.still_odds)
        return self._export_tracks()

    def _delete_lost_tracks(self) -> None:
        tracks = self._tracks
        elapsed = self._time - tracks.update_time - _TIME_TOLERANCE_S
        accurate = (elapsed <= _MIN_COAST_S) | (tracks.filter.variance < _MAX_POSITION_SIGMA**2)
        can_coast = np.where(
            tracks.confirmed,
            (elapsed <= self.settings.max_coast) & (tracks.evidence > 0) & accurate,
            elapsed <= _TENTATIVE_COAST_S,
        )
        within_miss_limit = tracks.miss_count <= np.where(tracks.confirmed, 0, 1)
        self._keep_tracks(can_coast | (within_miss_limit & (elapsed <= _MAX_FRAME_INTERVAL_S)))

    def _predict_tracks(self, interval: float, motion: CameraMotion) -> None:
        if tracks := self._tracks:
            ego_motion.compensate_motion(tracks, motion, interval)
            acceleration = self.settings.acceleration + _ACCELERATION_PER_SIZE * tracks.size
            acceleration[np.isnan(tracks.flow[:, 0])] += _CAMERA_ACCELERATION
            tracks.filter.predict(interval, acceleration)
            tracks.checkpoint.predict(interval, acceleration)
            tracks.class_evidence *= compute_class_decay(interval)

    def _update_tracks(
        self, matches: Matches, boxes: np.ndarray, sizes: np.ndarray, interval: float
    ) -> None:
        tracks, rows = self._tracks, matches.rows
        tracks.box[rows], tracks.update_time[rows] = boxes[matches.columns], self._time
        follows_hit = tracks.miss_count == 0
        tracks.hit_count[rows] += 1
        tracks.miss_count += 1
        tracks.miss_count[rows] = 0
        detected = tracks.miss_count == 0

        centres, sigmas = get_centres(tracks.box), tracks.measurement_sigma
        innovation = centres - tracks.filter.value
        max_distances = _RELIABLE_MATCH_SIGMAS * np.sqrt(tracks.filter.variance + sigmas**2)
        reliable = detected & follows_hit & (np.hypot(*innovation.T) < max_distances)
        tracks.filter.update(innovation, np.where(detected, sigmas**2, np.inf))
        self._save_checkpoints(np.flatnonzero(reliable))
        ego_motion.update_camera_fixed(tracks, centres, sigmas)
        tracks.size[rows] = np.sqrt(tracks.size[rows] * sizes[matches.columns])

        # Coasting uses up a confirmed track's evidence, so clutter cannot sustain it indefinitely.
        coast_evidence = -_MAX_EVIDENCE * interval / (self.settings.max_coast + interval)
        miss_evidence = _MISS_EVIDENCE * min(interval / _MISS_INTERVAL_S, 1)
        change = np.where(tracks.confirmed, coast_evidence, miss_evidence)
        change[rows] = matches.log_ratios
        tracks.evidence = np.minimum(tracks.evidence + change, _MAX_EVIDENCE)

    def _start_tracks(self, boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Starts a track for each box, and returns their rows."""
        if not len(boxes):
            return np.empty(0, int)
        tracks = TrackTable.from_boxes(boxes, sizes, self._time)
        tracks.filter.value, tracks.filter.variance = tracks.anchor, tracks.measurement_sigma**2
        tracks.filter.rate_variance = (self.settings.speed + _SPEED_PER_SIZE * sizes) ** 2
        tracks.tubelet.fill(())
        return self._add_tracks(tracks)

    def _add_tracks(self, tracks: TrackTable) -> np.ndarray:
        """Appends `tracks` with new ids, and returns their rows."""
        tracks.id[:] = list(islice(self._ids, len(tracks)))
        self._tracks.append_rows(tracks)
        return np.arange(len(self._tracks) - len(tracks), len(self._tracks))

    def _record_detections(
        self, rows: np.ndarray, columns: np.ndarray, detections: Detections
    ) -> None:
        """Adds the detections at `columns` to the histories of the tracks at `rows`."""
        scores, tubelets = self._tracks.scores, self._tracks.tubelet
        scores[rows, 1:], scores[rows, 0] = scores[rows, :-1], detections.scores[columns]
        if detections.class_scores is not None:
            self._tracks.class_evidence[rows] += detections.class_scores[columns]
        sightings = get_sightings(detections)
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
            tubelets[row] = extend_tubelet(tubelets[row], sightings[column])

    def _confirm_tracks(self, motion: CameraMotion, min_score: float, still_odds: float) -> None:
        """Confirms tracks. One that continues a lost track replaces it and takes over its id."""
        tracks, min_hits = self._tracks, self.settings.confirm_hits
        eligible = (tracks.hit_count >= min_hits) & (tracks.miss_count == 0) & ~tracks.confirmed
        if not eligible.any():
            return
        ratios = ego_motion.compute_odds_ratios(tracks, motion, still_odds)
        eligible &= self._get_mean_scores() >= min_score * ratios / (1 + min_score * (ratios - 1))
        eligible &= tracks.class_evidence[:, -1] <= _MAX_GROUND_SCORE * tracks.class_evidence.sum(1)
        if min_hits > 1:
            min_evidence = min(math.log(self._clutter / _FALSE_TRACKS_PER_FRAME), _MAX_EVIDENCE - 1)
            eligible &= tracks.evidence >= min_evidence
            eligible &= self._time - tracks.start_time >= _MIN_CONFIRMED_AGE_S
        kept = np.ones(len(tracks), bool)
        for row in np.flatnonzero(eligible).tolist():
            if (lost := self._find_lost_track(row, kept)) is not None:
                tracks.id[row], tracks.start_time[row] = tracks.id[lost], tracks.start_time[lost]
                kept[lost] = False
            tracks.confirmed[row], tracks.evidence[row] = True, _MAX_EVIDENCE
            self._save_checkpoints(row)
        self._keep_tracks(kept)

    def _find_lost_track(self, row: int, available: np.ndarray) -> int | None:
        """Returns the coasting track whose checkpoint best predicts the track at `row`, if any."""
        tracks = self._tracks
        gaps = tracks.start_time[row] - tracks.checkpoint_time
        coasting = available & tracks.confirmed & (tracks.miss_count > 0)
        rows = np.flatnonzero(coasting & (gaps > 0) & (gaps <= self.settings.max_coast))
        errors = np.hypot(*(tracks.checkpoint.value[rows] - tracks.filter.value[row]).T) ** 2
        errors /= tracks.checkpoint.variance[rows] + tracks.measurement_sigma[row] ** 2
        errors += (np.log(tracks.size[rows] / tracks.size[row]) / LOG_SIZE_SIGMA) ** 2
        return int(rows[errors.argmin()]) if (errors < _REIDENTIFICATION_SIGMAS**2).any() else None

    def _save_checkpoints(self, rows: np.ndarray | int) -> None:
        self._tracks.checkpoint.copy_rows(self._tracks.filter, rows)
        self._tracks.checkpoint_time[rows] = self._time

    def _keep_tracks(self, mask: np.ndarray) -> None:
        if not mask.all():
            self._tracks = self._tracks.take(np.flatnonzero(mask))

    def _get_mean_scores(self) -> np.ndarray:
        tracks, window = self._tracks, self.settings.window
        return tracks.scores[:, :window].sum(1) / np.minimum(tracks.hit_count, window)

    def _export_tracks(self) -> list[Track]:
        tracks = self._tracks
        missed = tracks.miss_count > 0
        shifts = np.where(missed[:, None], tracks.filter.value - get_centres(tracks.box), 0)
        states = [
            (State.COASTING if is_missed else State.CONFIRMED) if confirmed else State.TENTATIVE
            for confirmed, is_missed in zip(tracks.confirmed.tolist(), missed.tolist(), strict=True)
        ]
        columns = (  # in the order of the fields of Track
            tracks.id.tolist(),
            states,
            tracks.box + np.hstack([shifts, shifts]),
            self._get_mean_scores().tolist(),
            (self._time - tracks.start_time).tolist(),
            (self._time - tracks.update_time).tolist(),
            tracks.tubelet.tolist(),
            np.where(missed, np.sqrt(tracks.filter.variance), 0).tolist(),
            tracks.camera_fixed.tolist(),
            tracks.class_evidence.tolist(),
        )
        return list(map(Track, *columns))
