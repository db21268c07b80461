"""Random slopes on factors and on columns far from zero."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import thetahat as th


def panel(seed, slope_sd):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(15), 8), np.tile(np.arange(8.0), 15)
    y = 1 + 0.3 * x + rng.normal(size=15)[g] + rng.normal(size=15)[g] * (x - 3.5) * slope_sd + rng.normal(size=120)
    return pd.DataFrame({"y": y, "x": x, "g": g, "year": x + 2000, "far": x + 1e5})


def test_a_factor_as_a_slope_agrees_with_statsmodels_however_it_is_coded():
    rng = np.random.default_rng(1)
    site, arm = rng.integers(0, 30, 500), rng.integers(0, 3, 500)
    y = (rng.normal(size=(30, 3)) + rng.normal(size=(30, 1)))[site, arm] + rng.normal(size=500)
    data = pd.DataFrame({"y": y, "site": site, "code": arm, "arm": np.array(["a", 'b "2"', "c-1"])[arm]})
    peer = smf.mixedlm("y ~ arm", data, groups="site", re_formula="arm").fit(reml=False)
    fits = [th.fit(data, f"y ~ arm + ({slopes} | site)", method="mle") for slopes in ("arm", "0 + arm", "C(code, 2)")]
    assert_allclose([fit.loglik for fit in fits], peer.llf, atol=1e-3)
    assert_allclose(fits[0].params["sd_site_arm_c_1"] ** 2, peer.cov_re.iloc[2, 2], rtol=5e-3)
    assert "sd_site_arm_c_1" not in th.fit(data, "y ~ (arm | site)", method="mle", where="code < 2").params


def test_centring_a_slope_still_reports_the_effects_at_zero():
    data = panel(2, 0.4)
    centred = th.fit(data, "y ~ year + (year | g)", method="mle")
    raw = th.fit(data, "y ~ year + (year | g); named = sd_g", method="mle")
    assert "sd_g_centred" in centred.params.keys() - raw.params.keys()
    for name in raw.params.keys() - {"named"}:
        assert_allclose([centred.params[name], centred.se[name]], [raw.params[name], raw.se[name]], rtol=2e-3)


@pytest.mark.parametrize("model", ["y ~ far + (far | g)", "y ~ far + (far | g); named = sd_g"])
def test_a_correlation_of_one_is_a_boundary_at_any_origin(model):
    data = panel(0, 0.05)
    near, far = th.fit(data, "y ~ x + (x | g)", method="mle"), th.fit(data, model, method="mle")
    assert near.status == far.status == "boundary"
    assert_allclose(far.loglik, near.loglik, atol=1e-4)


def test_the_posterior_of_a_slope_on_calendar_years_is_that_on_centred_years():
    data = panel(2, 0.4).assign(x=lambda data: data.x - 4)
    near, far = (th.fit(data, f"y ~ x + ({column} | g)", seed=1) for column in ("x", "year"))
    error = np.hypot(near.diagnostics["mcse"]["sd_g_x"], far.diagnostics["mcse"]["sd_g_year"])
    assert abs(near.params["sd_g_x"] - far.params["sd_g_year"]) < 4 * error


def test_a_slope_refuses_a_level_that_the_fit_never_saw():
    data = panel(2, 0.4).assign(arm=lambda data: np.where(data.x > 3, "late", "early"))
    with pytest.raises(th.DataError, match="never saw 'other'"):
        th.fit(data, "y ~ x + (arm | g)", method="mle").predict({"x": 1, "g": 1, "arm": "other"})
