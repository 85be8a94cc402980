"""Tests of the estimators, including simulations of interval coverage and false positive rate."""

import numpy as np
import pytest
from scipy import stats

from hintmix.reports.statistics import adjust_holm, average_estimates, estimate_mean

SIMULATION_COUNT = 1000


def simulate_comparison(rng, *, seed_count, row_count, pool_size, true_difference, seed_noise):
    """Estimate the difference between two simulated methods with binary row scores.

    Each seed tests `row_count` rows sampled from `pool_size`. Rows differ in difficulty and in
    which method they favor, and each seed shifts the difference by up to `seed_noise`. A method's
    results on one row are correlated across seeds.
    """
    base_accuracy = rng.uniform(0.35, 0.65, pool_size)
    row_effects = rng.uniform(-0.15, 0.15, pool_size)
    shared_draws = rng.random((2, pool_size))
    samples = {}
    for seed in range(seed_count):
        row_indices = rng.permutation(pool_size)[:row_count]
        is_shared = rng.random((2, pool_size)) < 0.6
        draws = np.where(is_shared, shared_draws, rng.random((2, pool_size)))
        advantage = true_difference + row_effects + rng.uniform(-seed_noise, seed_noise)
        first_scores = (draws[0] < base_accuracy + advantage).astype(float)
        second_scores = (draws[1] < base_accuracy).astype(float)
        differences = first_scores - second_scores
        samples[seed] = [(index, differences[index]) for index in row_indices.tolist()]
    return estimate_mean(samples)


@pytest.mark.parametrize(
    ("seed_count", "row_count", "pool_size", "seed_noise"),
    [
        (1, 100, 100, 0),
        (1, 20, 20, 0),
        (3, 100, 100, 0),
        (3, 100, 100, 0.1),
        (5, 100, 100, 0.15),
        (3, 60, 300, 0.1),
        (4, 60, 3000, 0.05),
    ],
)
def test_estimate_mean_interval_has_nominal_coverage(seed_count, row_count, pool_size, seed_noise):
    rng = np.random.default_rng(0)
    intervals = [
        simulate_comparison(
            rng,
            seed_count=seed_count,
            row_count=row_count,
            pool_size=pool_size,
            true_difference=0.05,
            seed_noise=seed_noise,
        ).interval
        for _ in range(SIMULATION_COUNT)
    ]
    coverage = np.mean([low < 5 < high for low, high in intervals])
    assert 0.925 < coverage < 0.985


def test_average_estimates_has_nominal_false_positive_rate():
    rng = np.random.default_rng(0)

    def simulate_task():
        return simulate_comparison(
            rng, seed_count=3, row_count=40, pool_size=40, true_difference=0, seed_noise=0.1
        )

    averages = [
        average_estimates([simulate_task() for _ in range(5)]) for _ in range(SIMULATION_COUNT)
    ]
    false_positive_rate = np.mean([average.p_value < 0.05 for average in averages])
    assert 0.025 < false_positive_rate < 0.075


def test_estimate_mean_approximates_paired_t_test_with_one_seed():
    differences = np.random.default_rng(0).uniform(-0.9, 1, 400)
    actual = estimate_mean({0: list(enumerate(differences))})
    expected = stats.ttest_1samp(100 * differences, 0)
    assert actual.interval == pytest.approx(expected.confidence_interval(), abs=0.03)
    assert actual.p_value == pytest.approx(expected.pvalue, abs=0.005)


def test_estimate_mean_is_unchanged_by_duplicate_seeds_or_rows():
    rows = [(index, float(index % 3 == 0)) for index in range(30)]
    expected = estimate_mean({0: rows})
    assert estimate_mean({0: rows, 1: rows, 2: rows}) == pytest.approx(expected)
    assert estimate_mean({0: rows * 4}) == pytest.approx(expected)


def test_estimate_mean_interval_includes_zero_for_three_identical_values():
    assert estimate_mean({0: [(0, 1.0), (1, 1.0), (2, 1.0)]}).interval[0] < 0


def test_adjust_holm_returns_adjusted_p_values_in_input_order():
    assert adjust_holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert adjust_holm([]) == []
