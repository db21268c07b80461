"""The default bins of least squares follow the sample."""

import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th


def fit(x, model, **keywords):
    return th.fit(x, model, method="least_squares", seed=0, **keywords)


def test_small_samples_are_not_fitted_by_a_spike():
    samples = np.random.default_rng(0).normal(size=(100, 15))
    ratios = fit(samples, "normal", axis=1).params["scale"] / samples.std(1)
    assert ratios.between(1 / 3, 3).all()
    assert ratios.median() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("n", [60, 1000, 20_000])
@pytest.mark.parametrize(
    ("family", "truth", "spoil"),
    [
        ("lognormal", stats.lognorm(2), np.asarray),
        ("cauchy", stats.cauchy(), np.asarray),
        ("weibull", stats.weibull_min(0.6), np.asarray),
        ("normal", stats.norm(), lambda x: np.r_[x[:-1], 1e6]),
        ("normal", stats.norm(), np.round),
        ("geometric", stats.geom(0.002, loc=-1), np.asarray),
    ],
)
def test_tails_poles_outliers_and_rounding(family, truth, spoil, n):
    found = fit(spoil(truth.ppf((np.arange(n) + 0.5) / n)), family).to_scipy()
    x = truth.ppf(np.linspace(0.01, 0.99, 50))
    # The values are the truth's quantiles, so the error is bias. It is held to half a standard error of the median.
    assert np.abs(found.cdf(x) - truth.cdf(x)).max() < 0.25 / np.sqrt(n)


def test_the_estimate_is_the_least_square_on_bins_of_equal_frequency():
    x = np.sort(np.random.default_rng(1).gumbel(5, 2, 12))
    edges = np.r_[-np.inf, (x[1:-1:2] + x[2::2]) / 2, np.inf]
    best = optimize.least_squares(lambda p: np.diff(stats.gumbel_r.cdf(edges, *p)) - 1 / 6, [5, 2], gtol=1e-14)
    found = fit(x, "gumbel")
    assert list(found.params.values()) == pytest.approx(best.x, rel=1e-4)
    assert found.diagnostics["bins"] == 6


def test_each_series_of_a_batch_chooses_as_it_would_alone():
    smooth = stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    samples = np.array([smooth, smooth.round(), np.r_[smooth[1:], 500.0], (3 * smooth).round()])
    fits = fit(samples, "normal", axis=1)
    assert [each.diagnostics["equal_widths"] for each in fits.values()] == [True, False, False, False]
    for x, each in zip(samples, fits.values(), strict=True):
        assert each.params == pytest.approx(fit(x, "normal").params, abs=1e-5)


def test_frequencies_count_as_repeated_rows():
    values, counts = np.arange(1.0, 31), 1 + np.arange(30) % 7
    counted = fit({"x": values, "k": counts}, "x ~ gamma", counts="k")
    assert counted.params == pytest.approx(fit(np.repeat(values, counts), "gamma").params, rel=1e-5)


def test_the_bootstrap_keeps_the_classical_bins_of_its_fit():
    x = stats.invgamma(3).rvs(1000, random_state=1)
    assert fit(x, "invgamma").se == fit(x, "invgamma", bins=200).se
