"""Average effects on the probabilities of classes, through a Gaussian process, and in a population of levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th


@pytest.fixture(scope="module")
def rows():
    rng, g = np.random.default_rng(0), np.arange(120) // 4
    x, site = rng.random(120), rng.choice(["a", "b"], 120)
    rank = np.digitize(2 * x + (site == "b") + rng.logistic(size=120), [0.5, 2])
    made = {"y": rng.normal(np.sin(3 * x), 0.2), "k": rng.poisson(np.exp(x + rng.normal(size=30)[g]))}
    return pd.DataFrame({"x": x, "site": site, "g": g, "rank": rank, "mode": np.array([*"pqr"])[rank], **made})


def test_effects_on_classes_match_statsmodels(rows):
    from statsmodels.api import MNLogit

    truth = MNLogit(rows["rank"], np.c_[np.ones(120), rows.x]).fit(disp=0).get_margeff()
    found = th.fit(rows, "mode ~ x", family="categorical").effect("x").to_frame()
    assert list(found.index) == ["x on p", "x on q", "x on r"]
    assert_allclose(found[["estimate", "se"]].T, [truth.margeff[0], truth.margeff_se[0]], rtol=1e-4)


def test_a_factor_moves_each_ordered_class_by_the_difference_of_its_predictions(rows):
    fit = th.fit(rows, "rank ~ x + site", family="ordinal")
    a, b = (fit.predict(rows.assign(site=each)).groupby("class").estimate.mean() for each in "ab")
    assert fit.effect("site").estimate == pytest.approx({f"site[b] on {k}": b[k] - a[k] for k in range(3)})


def test_the_slope_of_a_gaussian_process_is_that_of_kriging(rows):
    fit = th.fit(rows, "y ~ normal(gp(x), 0.2)", method="mle", fixed={"length_gp_x": 0.4, "sd_gp_x": 1})
    apart = rows.x.to_numpy()[:, None] - rows.x.to_numpy()
    kernel = np.exp(-((apart / 0.4) ** 2) / 2)
    across, own = (-apart / 0.16 * kernel).mean(0), ((1 - (apart / 0.4) ** 2) / 0.16 * kernel).mean()
    gain, found = np.linalg.solve(kernel + 0.04 * np.eye(120), across), fit.effect("x")
    assert_allclose([found.estimate, found.se], [gain @ rows.y, np.sqrt(own - gain @ across)], rtol=2e-3)


def test_a_process_with_no_slope_is_refused(rows):
    with pytest.raises(th.ModelError, match="no slope"):
        th.fit(rows, 'y ~ gp(x, kernel="exponential")', method="mle").effect("x")


def test_a_new_label_gives_the_effect_in_the_population(rows):
    fit = th.fit(rows, "k ~ x + (1 | g)", family="poisson", method="mle")
    a, b, sd = (fit.params[name] for name in ("coef[Intercept]", "coef[x]", "sd_g"))
    truth = b * np.exp(a + b * rows.x).mean() * stats.lognorm(sd).mean()
    assert fit.effect("x", at={"g": "new"}).estimate == pytest.approx(truth, rel=1e-4)
