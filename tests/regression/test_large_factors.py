"""A factor of many levels is never made into a dense design, and gives what one would."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.solvers.triangle import Indicators, triangular_factor


@pytest.mark.parametrize("seed", range(6))
def test_indicators_have_the_factor_of_their_dense_columns(seed):
    rng = np.random.default_rng(seed)
    coded = [Indicators(rng.integers(0, width - 1, 300), rng.normal(size=300), width) for width in (20, 31)]
    parts = [*coded, rng.normal(size=(1, 3, 300)), rng.normal(size=(1, 1, 300))]
    parts = [parts[i] for i in rng.permutation(4)[: 1 + seed]]
    dense, (factor,) = np.concatenate(parts, axis=1)[0], triangular_factor(parts)
    assert_allclose(factor.T @ factor, dense @ dense.T, atol=1e-11)
    assert not np.tril(factor, -1).any()


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_memory_does_not_grow_with_rows_times_levels(family):
    rng, rows, levels = np.random.default_rng(0), 60_000, 250
    data = {"g": rng.integers(0, levels, rows), "x": rng.normal(size=rows)}
    data["y"] = rng.poisson(np.exp(1 + 0.2 * data["x"]))
    tracemalloc.start()
    fit = th.fit(data, "y ~ x + C(g)", family=family, backend="numpy")
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert fit.status == "ok"
    assert most < 8 * rows * levels / 3


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_a_covariate_that_is_constant_within_levels_is_refused(family):
    rng = np.random.default_rng(1)
    g = rng.integers(0, 40, 900)
    data = {"g": g, "size": rng.normal(1000, 1, 40)[g], "y": rng.poisson(5, 900)}
    with pytest.raises(th.FitError, match="cannot identify"):
        th.fit(data, "y ~ size + C(g)", family=family)
