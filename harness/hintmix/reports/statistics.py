"""Mean estimates whose confidence intervals include sampling variance across rows and seeds."""

from collections.abc import Hashable, Mapping, Sequence
from math import sqrt
from statistics import fmean
from typing import NamedTuple

import numpy as np

SamplesBySeed = Mapping[int, Sequence[tuple[Hashable, float]]]
"""Maps each seed to one `(key, value)` pair per row, with `value` in [-1, 1].

Rows with the same key form one cluster, and count as one observation.
"""


class Estimate(NamedTuple):
    """A mean in percentage points, from -100 to 100, and the variance of that mean."""

    mean: float
    variance: float
    degrees_of_freedom: float

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval from Student's t distribution, clipped to [-100, 100]."""
        from scipy.special import stdtrit

        margin = float(stdtrit(self.degrees_of_freedom, 0.975)) * sqrt(self.variance)
        return max(-100, self.mean - margin), min(100, self.mean + margin)

    @property
    def p_value(self) -> float:
        """The two-sided p-value for the null hypothesis that the true mean is zero."""
        from scipy.special import stdtr

        return 2 * float(stdtr(self.degrees_of_freedom, -abs(self.mean) / sqrt(self.variance)))


class _VarianceComponent(NamedTuple):
    variance: float
    degrees_of_freedom: float


def estimate_mean(samples: SamplesBySeed) -> Estimate:
    """Estimate the mean over seeds of the mean over rows.

    With one seed, the variance is the sampling variance of the rows. Several seeds may share all,
    some or none of their rows: the variance of the per-seed means covers everything that changes
    between seeds, and the covariance that shared rows induce between seeds is added to it.
    """
    seed_count = len(samples)
    mean = fmean(fmean(value for _, value in rows) for rows in samples.values())
    residuals = _sum_residuals_by_cluster(samples, mean)
    cluster_count = residuals.shape[1]
    row_dof = max(1, cluster_count - 1)
    row_variance = float((residuals.sum(axis=0) ** 2).sum()) * cluster_count / row_dof
    # Equivalent to one pseudo-observation that disagrees with the others. Without it, a few
    # identical values would give an interval of zero width.
    variance_floor = 1 / cluster_count**2
    if seed_count == 1:
        row_component = _VarianceComponent(row_variance + variance_floor, row_dof)
        return _combine_variances(100 * mean, [row_component])

    seed_variance = seed_count * float(residuals.sum(axis=1).var(ddof=1))
    # The part of `row_variance` that `seed_variance` also contains.
    overlap_variance = seed_count * float(residuals.var(axis=0, ddof=1).sum())
    shared_variance = max(0, row_variance - overlap_variance) + variance_floor
    row_component = _VarianceComponent(shared_variance, row_dof)
    seed_component = _VarianceComponent(seed_variance, seed_count - 1)
    # With few seeds, `seed_variance` can be near zero by coincidence, which would overstate the
    # degrees of freedom. Compute them with `overlap_variance` as its lower bound.
    bounded_component = _VarianceComponent(max(seed_variance, overlap_variance), seed_count - 1)
    conservative = _combine_variances(0, [row_component, bounded_component])
    estimate = _combine_variances(100 * mean, [row_component, seed_component])
    return estimate._replace(degrees_of_freedom=conservative.degrees_of_freedom)


def _sum_residuals_by_cluster(samples: SamplesBySeed, mean: float) -> np.ndarray:
    """Return each (seed, cluster)'s contribution to the error of `mean`, as a matrix."""
    index_by_key: dict[Hashable, int] = {}
    cluster_indices = [
        [index_by_key.setdefault(key, len(index_by_key)) for key, _ in rows]
        for rows in samples.values()
    ]
    residuals = np.zeros((len(samples), len(index_by_key)))
    for seed_index, rows in enumerate(samples.values()):
        row_residuals = (np.array([value for _, value in rows]) - mean) / (len(rows) * len(samples))
        np.add.at(residuals[seed_index], cluster_indices[seed_index], row_residuals)
    return residuals


def _combine_variances(
    mean: float, components: Sequence[_VarianceComponent], scale: float = 100
) -> Estimate:
    """Sum independent variances, with Welch-Satterthwaite degrees of freedom.

    `scale` multiplies the standard error, but not `mean`.
    """
    total_variance = sum(component.variance for component in components)
    denominator = sum(variance**2 / dof for variance, dof in components)
    return Estimate(mean, total_variance * scale**2, total_variance**2 / denominator)


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Average independent per-task `estimates`.

    Tasks are fixed effects, so the interval does not generalize to other tasks.
    """
    components = [
        _VarianceComponent(estimate.variance, estimate.degrees_of_freedom) for estimate in estimates
    ]
    mean = fmean(estimate.mean for estimate in estimates)
    return _combine_variances(mean, components, scale=1 / len(estimates))


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's correction, which controls the family-wise error rate, to `p_values`."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(scaled))
    return adjusted.tolist()
