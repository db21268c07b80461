"""Series that are searched side by side get the results of their single fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import thetahat as th

X = np.linspace(0.5, 12, 40)
MODELS = {
    "curve": ("y ~ normal(a*exp(-k*x) + c, sd)", {}, lambda rng, s: rng.normal(5 * s * np.exp(-X / s / 2) + 1, 0.1)),
    "wave": ("y ~ normal(a*sin(w*x + p), sd)", {}, lambda rng, s: rng.normal(2 * np.sin(s * X + 1), 0.3)),
    "counts": ("y ~ poisson(top*x/(half + x))", {}, lambda rng, s: rng.poisson(80 * X / (s + X))),
    "formula": ("y ~ x", {"family": "student_t"}, lambda rng, s: s * X + rng.standard_t(2, 40)),
    "breakpoint": (
        "y ~ normal(a + b*max(x - knot, 0), sd)",
        {},
        lambda rng, s: rng.normal(1 + np.maximum(X - 2 * s, 0), 0.2),
    ),
    "threshold": (
        "y ~ genpareto",
        {"threshold": 1},
        lambda rng, s: rng.permutation(np.r_[1 + s * rng.pareto(4, 30), X[:10] / 4]),
    ),
    "lag": (
        "y ~ normal(c + phi*lag(y), sd)",
        {},
        lambda rng, s: signal.lfilter([1], [1, -s / 5], rng.normal(1, 1, 40)),
    ),
    "recursion": (
        "y ~ normal(b*stock, sd); stock = cos(3*x) + keep*lag(stock); initial(stock) = 0",
        {},
        lambda rng, s: rng.normal(signal.lfilter([3], [1, -s / 5], np.r_[0, np.cos(3 * X[1:])]), 0.2),
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_batch_equals_its_single_fits(kind):
    (text, options, simulate), rng = MODELS[kind], np.random.default_rng(0)
    series = {f"s{i}": pd.DataFrame({"x": X, "y": simulate(rng, s)}) for i, s in enumerate([1, 1.7, 2.5, 3.2, 4])}
    frame = pd.concat([rows.assign(site=label) for label, rows in series.items()], ignore_index=True)
    fits = th.fit(frame, text, by="site", threads=1, **options)
    for label, rows in series.items():
        together, alone = fits[label], th.fit(rows, text, **options)
        assert (together.status, together.loglik) == (alone.status, pytest.approx(alone.loglik, abs=1e-6))
        assert dict(together.params) == pytest.approx(dict(alone.params), rel=1e-4, abs=1e-6)
        assert dict(together.se) == pytest.approx(dict(alone.se), rel=1e-3, nan_ok=True)
