"""Kernels are printed for the width of the processor's registers. These are as narrow as Arm's, on any machine."""

import subprocess
import sys

SCRIPT = """
import numpy as np, pytest
from scipy import stats
from thetahat.kernel.compiled import cache

real, cache.processor = cache.processor, lambda: ("apple-m1", "")
from thetahat.kernel.compiled.data import LANES
cache.processor = real
assert LANES == 8

import thetahat as th

rng = np.random.default_rng(0)
lives = rng.gamma(3, 2, 45)
data = {"t": np.minimum(lives, 8), "failed": lives < 8}
fit = th.fit(data, "survival(t, failed) ~ gamma", backend="numba")
shape, _, scale = stats.gamma.fit(stats.CensoredData.right_censored(data["t"], lives >= 8), floc=0)
assert fit.params == pytest.approx({"shape": shape, "scale": scale}, rel=1e-3)

t = np.linspace(0, 5, 21)
data = {"t": t, "y": 3 * np.exp(-0.7 * t) + rng.normal(0, 0.05, 21)}
solved = th.fit(data, "d(u)/d(t) = -k*u^p; initial(u) = a; y ~ normal(u, sd)", fixed={"p": 1})
assert solved.params == pytest.approx(th.fit(data, "y ~ normal(a*exp(-k*t), sd)").params, rel=1e-4)
"""


def test_a_special_function_and_a_solver_on_two_doubles_a_register():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
