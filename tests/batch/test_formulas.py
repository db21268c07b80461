"""Formulas are solved side by side, and still give each series what a single fit would."""

import numpy as np
import pandas as pd
import pytest
from batch.panels import assert_as_alone

import thetahat as th


@pytest.fixture(scope="module")
def frame():
    """Two lengths. Gauge 1 lacks the baseline level, 2 has collinear columns, and in 3 the outcomes are separated."""
    rng, gauge = np.random.default_rng(0), np.repeat(range(7), [42] * 5 + [30] * 2)
    x, z, site = *rng.normal(size=(2, len(gauge))), np.resize(list("abc"), len(gauge))
    site[(gauge == 1) & (site == "a")] = "b"
    return pd.DataFrame(
        {
            "gauge": gauge,
            "x": x,
            "z": np.where(gauge == 2, 2 * x, z),
            "site": site,
            "hours": (hours := rng.uniform(1, 3, len(x))),
            "y": rng.normal(x + (site == "b")),
            "events": rng.poisson(hours * np.exp(0.3 * x)),
            "yes": np.where(gauge == 3, x > 0, rng.logistic(x) > 0) * 1,
        }
    )


@pytest.mark.parametrize(
    ("model", "options", "failing"),
    [
        ("y ~ x*site + z", {}, [2]),
        ('y ~ C(site, ref="a")', {}, [1]),
        ("y ~ poly(x, 2) + scale(hours)", {}, []),
        ("events ~ bs(x, df=4) + center(hours):site", {"family": "poisson"}, []),
        ("y ~ x + site", {"fixed": {"coef[x]": 1}}, []),
        ("events ~ x + site + offset(log(hours))", {"family": "poisson"}, []),
        ("yes ~ x", {"family": "bernoulli", "link": "probit"}, [3]),
    ],
)
def test_each_series_has_its_own_design(frame, model, options, failing):
    assert list(assert_as_alone(frame, model, **options).failures) == failing


@pytest.mark.parametrize(("missing", "failing"), [("error", [0, 4]), ("drop", [])])
def test_a_missing_covariate_is_its_own_series_affair(frame, missing, failing):
    gappy = frame.assign(x=frame["x"].mask(frame.index == 3), site=frame["site"].mask(frame.index == 170))
    assert list(assert_as_alone(gappy, "y ~ x + site", missing=missing).failures) == failing


def test_stacked_results_answer_as_single_fits_once_saved(frame, tmp_path):
    model, at = "events ~ x + site + offset(log(hours))", {"x": 0.5, "site": "c", "hours": 2}
    fits = th.load(th.fit(frame, model, by="gauge", family="poisson").save(tmp_path / "fits"))
    assert [len(set(part.stack)) for part in fits.batch.solved] == [3]  # One for each length, and gauge 1.
    means, slopes = fits.expect(at=at), fits.interval("coef[x]")
    for gauge in (1, 4, 6):
        alone = th.fit(frame[frame["gauge"] == gauge], model, family="poisson")
        assert list(means.loc[gauge, ["lower", "upper"]]) == pytest.approx(list(alone.expect(at=at)), rel=1e-4)
        assert list(slopes.loc[gauge, ["lower", "upper"]]) == pytest.approx(list(alone.interval("coef[x]")), abs=1e-4)
        pd.testing.assert_frame_equal(fits[gauge].predict(), alone.predict(), rtol=1e-4)


def test_the_blocks_of_a_large_factor_show_one_prior(frame):
    many = frame.assign(plot=[f"p{i % 20}" for i in range(len(frame))])
    fits = th.fit(many, "y ~ plot + x", by="gauge", method="map", priors={"coef": "normal(0, 1)"})
    assert fits.model.count("coef ~") == 1
    assert "priors for coef and scale," in th.fit(many, "y ~ plot + x", by="gauge", method="map").notes[-1]


@pytest.mark.parametrize("basis", ["center(x)", "scale(x)", "poly(x, 2)", "cr(x, df=3)"])
def test_a_basis_is_stacked_and_yet_each_series_own(frame, basis):
    fits = th.fit(frame, f"y ~ {basis}", by="gauge")
    assert [len(set(part.stack)) for part in fits.batch.solved] == [2]
    means = fits.expect(at={"x": 0.5})
    for gauge in (0, 5):
        alone = th.fit(frame[frame["gauge"] == gauge], f"y ~ {basis}")
        assert fits[gauge].params == pytest.approx(alone.params)
        assert means.loc[gauge, "estimate"] == pytest.approx(alone.expect(at={"x": 0.5}).estimate)
