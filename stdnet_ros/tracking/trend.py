"""Batched quadratic fits, which separate smooth motion from short-term rotation."""

from typing import NamedTuple

import numpy as np

_REGULARISATION = 1e-9 * np.eye(3)  # for a series of fewer than three samples


class Trend(NamedTuple):
    """The quadratic fits of B series of W samples and C channels."""

    coefficients: np.ndarray  # (B, 3, C): of 1, t and t^2
    covariance: np.ndarray  # (B, 3, 3): of the coefficients, if the weights are inverse variances
    residuals: np.ndarray  # (B, W, C): 0 where the weight is 0


def fit_trend(times: np.ndarray, weights: np.ndarray, values: np.ndarray) -> Trend:
    """Fits (B, W, C) `values` at (W,) `times` by least squares with (B, W) `weights`."""
    basis = times[:, None] ** (0, 1, 2)
    weighted_basis = basis.T * weights[:, None]
    covariance = np.linalg.inv(weighted_basis @ basis + _REGULARISATION)
    coefficients = covariance @ (weighted_basis @ values)
    residuals = (values - basis @ coefficients) * (weights > 0)[..., None]
    return Trend(coefficients, covariance, residuals)
