"""Answers on public data that R's packages or statsmodels give."""

import numpy as np
import pytest

import thetahat as th
from thetahat.inference.averaging import averaged
from thetahat.inference.questions.question import Question


@pytest.fixture
def real(shared):
    return lambda name, *model, **options: th.fit(shared / "real" / f"{name}.csv", *model, **options)


def test_survival_and_reliability(real):
    fit, groups = (
        real("bc", "survival(recyrs, censrec) ~ group", family="gengamma"),
        {"group": ["Good", "Medium", "Poor"]},
    )
    assert fit.expect("min(x, 5)", at=groups, kind="wald").estimate == pytest.approx(
        [4.40878, 3.65897, 2.76284], rel=1e-4
    )
    assert fit.hazard(1, at=groups).estimate == pytest.approx([0.030136, 0.148674, 0.366815], rel=1e-3)
    assert real("colon", "survival(yrs, status) ~ gompertz_hazard").aic == pytest.approx(2584.06, abs=0.005)
    modes = "first_of(mode_1=weibull, mode_2=weibull, cause=failure_mode)"
    unit = real("shock", f'survival(distance, failure_mode != "censored") ~ {modes}')
    assert unit.quantile(0.1).estimate == pytest.approx(13_615, abs=0.5)


def test_surveys_panels_and_effects(real):
    panel = real("petersen", "y ~ x", method="least_squares")
    assert panel.summary(cluster=["firm", "year"])["se"].iloc[1] == pytest.approx(0.053558, abs=5e-7)
    assert real("apistrat", "api00 ~ ell + meals + mobility", weights="pw").se["coef[ell]"] == pytest.approx(0.396181)
    effect = real("birthwt", "low ~ age + lwt + smoke + C(race)", family="bernoulli").effect("smoke")
    assert (effect.estimate, effect.se) == pytest.approx((0.209743, 0.072519), abs=1e-6)


def test_extremes(real):
    rain = real("fort", "genpareto", threshold=0.395, time="date", decluster="1d")
    assert (rain.n, rain.return_level(100).estimate) == pytest.approx((891, 5.42), abs=0.005)
    assert real("danish", "genpareto", threshold=10).expect(above=0.99).estimate == pytest.approx(58.24, abs=0.005)


def test_an_average_of_six_laws(shared):
    # The published mixture is a local maximum. The higher ones have a narrow component, which the bounds keep out.
    mixture = "mixture(w, lognormal(m1, s1), lognormal(m2, s2)); require s1 > 0.5; require s2 > 0.5"
    families = ["gamma", "weibull", "lognormal", "loglogistic", "frechet", mixture]
    ranking = th.rank(shared / "real" / "boron.csv", families)
    # The published weights are those of plain AICc, with no penalty for a component of eight values.
    odds = np.exp(-ranking.table["aicc"].to_numpy() / 2)
    weights = odds / odds.sum()
    assert weights == pytest.approx([0.357, 0.357, 0.177, 0.066, 0.013, 0.03], abs=1e-3)
    found = averaged(list(ranking.solutions.values()), dict(enumerate(weights)), Question("quantile", 0.05))
    assert found.estimate == pytest.approx(1.26, abs=0.005)
