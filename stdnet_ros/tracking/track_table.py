"""The internal state of the tracks of the `distance` link."""

from dataclasses import dataclass

import numpy as np

from stdnet_ros.core.boxes import get_centres
from stdnet_ros.core.types import SCORED_CLASSES
from stdnet_ros.tracking.kalman import KalmanFilters
from stdnet_ros.tracking.table import Table
from stdnet_ros.tracking.track import TUBELET_LENGTH


@dataclass(eq=False)
class TrackTable(Table):
    """One row per track. Times are in seconds, and positions are (N, 2) pixels."""

    id: np.ndarray
    start_time: np.ndarray
    update_time: np.ndarray
    hit_count: np.ndarray
    miss_count: np.ndarray  # consecutive frames without a detection
    confirmed: np.ndarray
    evidence: np.ndarray  # log-likelihood ratio of object against clutter
    scores: np.ndarray  # (N, TUBELET_LENGTH), newest first
    class_evidence: np.ndarray  # (N, 5), as in Track
    tubelet: np.ndarray  # objects: tuples of Sighting, oldest first
    size: np.ndarray  # smoothed longer side of the box
    box: np.ndarray  # (N, 4): the last detection
    filter: KalmanFilters  # position in the image; the rate includes `flow`
    checkpoint: KalmanFilters  # `filter` without the matches since the last reliable one
    checkpoint_time: np.ndarray
    flow: np.ndarray  # image velocity due to camera motion; NaN if unknown
    anchor: np.ndarray  # where the track last moved in the image
    background_shift: np.ndarray  # displacement of the background since then
    static_position: np.ndarray  # where a static object would be; NaN if unknown
    camera_fixed: np.ndarray  # objects: True, False, or None if unknown

    @classmethod
    def from_boxes(cls, boxes: np.ndarray, sizes: np.ndarray, time: float) -> "TrackTable":
        """Creates tentative tracks with one hit. The caller sets ids, filters and tubelets."""
        count = len(boxes)
        return cls(
            id=np.zeros(count, int),
            start_time=np.full(count, time),
            update_time=np.full(count, time),
            hit_count=np.ones(count, int),
            miss_count=np.zeros(count, int),
            confirmed=np.zeros(count, bool),
            evidence=np.zeros(count),
            scores=np.zeros((count, TUBELET_LENGTH)),
            class_evidence=np.zeros((count, len(SCORED_CLASSES))),
            tubelet=np.empty(count, object),
            size=sizes,
            box=boxes,
            filter=KalmanFilters.create_zeros(count, 2),
            checkpoint=KalmanFilters.create_zeros(count, 2),
            checkpoint_time=np.zeros(count),
            flow=np.zeros((count, 2)),
            anchor=get_centres(boxes),
            background_shift=np.zeros((count, 2)),
            static_position=np.full((count, 2), np.nan),
            camera_fixed=np.full(count, None),
        )

    def __len__(self) -> int:
        return len(self.id)

    @property
    def measurement_sigma(self) -> np.ndarray:
        """Pixels. It exceeds a detection's own error, because wing beats move the centre."""
        return 1.0 + 0.08 * self.size
