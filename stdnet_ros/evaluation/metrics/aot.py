"""The metrics of the Airborne Object Tracking challenge: EDR, HFAR and AFDR.

Its rules count frames at 10 Hz. They are stated here in seconds, so that they hold at any rate.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from stdnet_ros.core.boxes import compute_iou, get_centres, get_sizes, make_boxes
from stdnet_ros.io.annotations.types import GroundTruth

_MIN_AREA = 100  # px²; smaller boxes are dilated to it
_MIN_MATCH_IOU, _MAX_FALSE_IOU = 0.2, 0.02
_MAX_RANGE_M, _MAX_CLOSEST_RANGE_M, _MIN_DETECTION_RANGE_M = 700, 330, 300
_WINDOW_S = 3.0  # the shortest encounter; one track must match in half of such a window
_MAX_GAP_S = 0.3


class Observation(NamedTuple):
    """A planned aircraft within `_MAX_RANGE_M` in one frame."""

    object_id: int
    time: float
    range_m: float
    track_ids: list[int]  # that match it


class AotFrame(NamedTuple):
    time: float
    observations: list[Observation]
    false_track_ids: list[int]

    @classmethod
    def from_boxes(
        cls, time: float, truth: GroundTruth, boxes: np.ndarray, ids: Sequence[int]
    ) -> "AotFrame":
        """A track on any other object, or with an IoU between the two limits, is ignored."""
        iou = compute_extended_iou(truth.boxes, boxes)
        rows = zip(truth.track_ids, truth.ranges_m, iou >= _MIN_MATCH_IOU, strict=False)
        observations = [
            Observation(object_id, time, range_m, list(compress(ids, is_match)))
            for object_id, range_m, is_match in rows
            if range_m <= _MAX_RANGE_M
        ]
        return cls(time, observations, list(compress(ids, (iou < _MAX_FALSE_IOU).all(0))))


def compute_extended_iou(labels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Returns (L, D) IoUs. For a label under `_MIN_AREA`, both boxes are dilated to that area."""
    is_small = get_sizes(labels).prod(1, keepdims=True) < _MIN_AREA
    dilated_iou = compute_iou(_dilate_boxes(labels), _dilate_boxes(boxes))
    return np.where(is_small, dilated_iou, compute_iou(labels, boxes))


def _dilate_boxes(boxes: np.ndarray) -> np.ndarray:
    sizes = get_sizes(boxes).clip(min=1e-6)
    scales = np.sqrt(_MIN_AREA / sizes.prod(1, keepdims=True)).clip(min=1)
    return make_boxes(get_centres(boxes), sizes * scales)


def compute_aot_metrics(clips: Sequence[Sequence[AotFrame]]) -> dict[str, Any]:
    """Pools the clips that have at least two frames."""
    clips = [clip for clip in clips if len(clip) > 1]
    periods = [float(np.median(np.diff([frame.time for frame in clip]))) for clip in clips]
    if not clips or min(periods) <= 0:
        return {}
    hours, outcomes, false_track_count = 0.0, [], 0
    for clip, period in zip(clips, periods, strict=True):
        hours += len(clip) * period / 3600
        outcomes += [_is_detected(rows, period) for rows in _find_valid_encounters(clip, period)]
        false_track_count += len({track_id for f in clip for track_id in f.false_track_ids})
    frames = [frame for clip in clips for frame in clip]
    hits = [bool(row.track_ids) for frame in frames for row in frame.observations]
    return {
        "aot_encounters": len(outcomes),
        "aot_edr": sum(outcomes) / len(outcomes) if outcomes else None,
        "aot_hfar": false_track_count / hours,
        "aot_afdr": sum(hits) / len(hits) if hits else None,
        "aot_fppi": sum(len(frame.false_track_ids) for frame in frames) / len(frames),
    }


def _find_valid_encounters(clip: Sequence[AotFrame], period: float) -> Iterator[list[Observation]]:
    encounters: dict[int, list[list[Observation]]] = defaultdict(list)
    for row in (row for frame in clip for row in frame.observations):
        runs = encounters[row.object_id]
        if not runs or row.time - runs[-1][-1].time > _MAX_GAP_S + 1.5 * period:
            runs.append([])
        runs[-1].append(row)
    for rows in (rows for runs in encounters.values() for rows in runs):
        is_close = min(row.range_m for row in rows) <= _MAX_CLOSEST_RANGE_M
        if is_close and len(rows) >= round(_WINDOW_S / period):
            yield rows


def _is_detected(encounter: list[Observation], period: float) -> bool:
    """Whether one track fills half a window before the range limit, or in the first window."""
    match_times: dict[int, list[float]] = defaultdict(list)
    window_s, is_too_near = _WINDOW_S - period / 2, False
    required_count = max((round(_WINDOW_S / period) + 1) // 2, 1)
    for row in encounter:
        is_too_near |= row.range_m < _MIN_DETECTION_RANGE_M
        if is_too_near and row.time - encounter[0].time > window_s:
            break
        for track_id in row.track_ids:
            (times := match_times[track_id]).append(row.time)
            if len(times) >= required_count and row.time - times[-required_count] < window_s:
                return True
    return False
