"""A batch of constant-velocity Kalman filters."""

from dataclasses import dataclass

import numpy as np

from stdnet_ros.tracking.table import Table

NOISE_INTERVAL_S = 0.1
"""The interval over which process and measurement noise are specified."""


@dataclass(eq=False)
class KalmanFilters(Table):
    """N filters. `value` and `rate` are (N, D); the (N,) variances apply to all D axes."""

    value: np.ndarray
    rate: np.ndarray
    variance: np.ndarray
    covariance: np.ndarray
    rate_variance: np.ndarray

    @classmethod
    def create_zeros(cls, count: int, axis_count: int) -> "KalmanFilters":
        return cls(*np.zeros((2, count, axis_count)), *np.zeros((3, count)))

    def predict(self, interval: float, acceleration_sigma: np.ndarray) -> None:
        """Advances by `interval` seconds, with white-noise acceleration."""
        noise = NOISE_INTERVAL_S * interval * acceleration_sigma**2
        self.value += interval * self.rate
        self.variance += interval * (
            2 * self.covariance + interval * (self.rate_variance + noise / 3)
        )
        self.covariance += interval * (self.rate_variance + noise / 2)
        self.rate_variance += noise

    def update(self, innovation: np.ndarray, noise_variance: np.ndarray) -> None:
        """Applies one measurement per filter. An infinite `noise_variance` means no measurement."""
        innovation_variance = self.variance + noise_variance
        gain, rate_gain = self.variance / innovation_variance, self.covariance / innovation_variance
        self.value += gain[:, None] * innovation
        self.rate += rate_gain[:, None] * innovation
        self.rate_variance -= rate_gain * self.covariance
        self.covariance *= 1 - gain
        self.variance *= 1 - gain
