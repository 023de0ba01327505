"""Hard-negative mining: the locations of false positives are cropped again."""

from collections import deque

import numpy as np
from numpy.random import Generator

from stdnet_ros.core.boxes import transform_points
from stdnet_ros.training.data.types import Batch, CropLocation

_MIN_SCORE = 0.25
_CAPACITY = 30_000
_LOCATIONS_PER_DRAW = 50  # so that a small pool is not overfitted


class HardNegativePool:
    def __init__(self) -> None:
        self.locations: deque[CropLocation] = deque(maxlen=_CAPACITY)

    def add_false_positives(self, batch: Batch, rows: np.ndarray) -> None:
        """Stores each crop's strongest false positive, from (N, 4) crop index, x, y and score.

        Mined crops are skipped: a missing label never becomes easy, and would fill the pool.
        """
        rows = rows[(rows[:, 3] > _MIN_SCORE) & (rows[:, 0] >= batch.mined_count)]
        strongest = {int(row[0]): row[1:3] for row in rows[rows[:, 3].argsort()]}
        for index, point in strongest.items():
            x, y = transform_points(batch.to_source[index], point).tolist()
            self.locations.append(batch.locations[index]._replace(x=x, y=y))

    def sample_locations(self, rng: Generator, max_count: int) -> list[CropLocation]:
        count = min(max_count, len(self.locations) // _LOCATIONS_PER_DRAW)
        return [self.locations[i] for i in rng.integers(max(len(self.locations), 1), size=count)]
