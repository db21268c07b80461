"""Pilot chains double the time of a posterior, so they run only where a second mode is possible."""

import contextlib

import numpy as np
import pytest

import thetahat as th
from thetahat.samplers import auto


@pytest.mark.parametrize(
    ("prior", "surveys"), [("halfnormal(2)", 0), ("exponential(1)", 0), ("uniform(0, 9)", 0), ("normal(0, 2)", 1)]
)
def test_a_non_centred_effect_is_surveyed_only_if_its_scale_may_change_sign(monkeypatch, prior, surveys):
    rng, calls = np.random.default_rng(0), []
    monkeypatch.setattr(auto, "survey", lambda target, plan: (calls.append(target) or plan, None))
    g = np.arange(60).repeat(4)
    data = {"g": g, "y": rng.normal(rng.normal(0, 1, 60)[g], 1)}
    model = f"y ~ normal(mu + tau*z[g], sd); z[g] ~ normal(0, 1); tau ~ {prior}"
    with contextlib.suppress(th.FitError):
        th.fit(data, model, method="mcmc", seed=1, draws=200)
    assert len(calls) == surveys
