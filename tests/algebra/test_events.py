"""Small vectors and matrices of expressions, unrolled into scalar kernels."""

import numpy as np
import pytest
from scipy import stats

from thetahat.algebra.axes import length, sum_over
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.events import correlation_factor, event
from thetahat.algebra.expr import as_expr, data, exp, log, sqrt, symbol
from thetahat.kernel.choice import make_kernel

PARTIALS = event([[1, 0, 0], [symbol("r10"), 1, 0], [symbol("r20"), symbol("r21"), 1]])
UNKNOWNS = symbol("r10"), symbol("r20"), symbol("r21")
POINT = np.array([[[0.3, -0.6, 0.8]]])


def correlations():
    factor = correlation_factor(PARTIALS, sqrt)
    values = {each: POINT[:, :, [i]] for i, each in enumerate(UNKNOWNS)}
    return np.reshape([x.item() for x in evaluate_all(map(as_expr, (factor @ factor.T).flat), values)], (3, 3))


def test_partial_correlations_give_the_matrix_that_has_them():
    matrix = correlations()
    precision = np.linalg.inv(matrix)
    assert [*matrix.diagonal(), *matrix[0, 1:]] == pytest.approx([1, 1, 1, 0.3, -0.6])
    assert -precision[1, 2] / np.sqrt(precision[1, 1] * precision[2, 2]) == pytest.approx(0.8)


def test_a_function_applies_to_each_element():
    vector = event(UNKNOWNS)
    assert list(exp(vector) * UNKNOWNS[0]) == [exp(each) * UNKNOWNS[0] for each in UNKNOWNS]


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_multivariate_normal_is_a_scalar_kernel(backend):
    sample, row = np.random.default_rng(0).normal(size=(50, 3)), event(data(name, "rows") for name in "uvw")
    factor, z = correlation_factor(PARTIALS, sqrt), np.zeros(3, dtype=object)
    for i in range(3):
        z[i] = (row[i] - factor[i] @ z) / factor[i, i]
    density = sum_over("rows", -0.5 * (z @ z) - log(factor.diagonal()).sum() - 1.5 * np.log(2 * np.pi))
    values = {length("rows"): np.full((1, 1, 1), 50.0)} | dict(zip(row, sample.T[:, None, None], strict=True))
    found = make_kernel(density, UNKNOWNS, values, 0, backend).value(POINT)
    assert found.item() == pytest.approx(stats.multivariate_normal(cov=correlations()).logpdf(sample).sum())
