"""Restricted likelihood and tests of terms, against the classical analysis of variance and dense matrices."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import optimize, stats

import thetahat as th
from thetahat.cli import main

SPLIT = "y ~ dose*kind + (1 | block/kind)"


@pytest.fixture(scope="module")
def yields():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 2, (5, 1, 1)) + rng.normal(0, 1.5, (5, 3, 1)) + rng.normal(0.5 * np.arange(4), 1, (5, 3, 4))
    block, kind, dose = np.indices(y.shape).reshape(3, -1)
    return y, pd.DataFrame(
        {"y": y.ravel(), "block": block, "kind": np.take([*"abc"], kind), "dose": np.take([*"wxyz"], dose)}
    )


def squares(y, kept):
    """Return the sum of squares of the interaction of the kept axes of a balanced table, and its degrees of freedom."""
    for axis in range(3):
        y = y - y.mean(axis, keepdims=True) if axis in kept else y.mean(axis, keepdims=True) + 0 * y
    return np.array([np.square(y).sum(), np.prod([y.shape[axis] - 1 for axis in kept])])


def test_a_balanced_split_plot_has_its_classical_analysis(yields):
    y, frame = yields
    fit, plots, within = (
        th.fit(frame, SPLIT, method="reml"),
        squares(y, (0, 1)),
        squares(y, (0, 2)) + squares(y, (0, 1, 2)),
    )
    noise, between, blocks = (np.divide(*each) for each in (within, plots, squares(y, (0,))))
    variances = [fit.params[name] ** 2 for name in ("scale", "sd_block_kind", "sd_block")]
    assert variances == pytest.approx([noise, (between - noise) / 4, (blocks - between) / 12], rel=1e-5)
    for term, kept, error in [("kind", (1,), plots), ("dose", (2,), within), ("dose:kind", (1, 2), within)]:
        total, df = squares(y, kept)
        ratio = total / df / np.divide(*error)
        expected = [df, error[1], ratio, stats.f.sf(ratio, df, error[1])]
        assert list(fit.anova().loc[term]) == pytest.approx(expected, rel=1e-3)


def test_the_intervals_of_a_balanced_design_are_students(yields):
    y, frame = yields
    fit = th.fit(frame, "y ~ 1 + (1 | block)", method="reml")
    expected = stats.ttest_1samp(y.mean((1, 2)), 0).confidence_interval()
    for name, factor in [("coef[Intercept]", 1), ("3*coef[Intercept]", 3)]:
        assert (fit.interval(name).lower, fit.interval(name).upper) == pytest.approx(
            factor * np.array(expected), rel=1e-4
        )


def test_an_unbalanced_model_with_slopes_and_unequal_noise():
    rng = np.random.default_rng(1)
    g, x = rng.integers(9, size=80), rng.normal(size=80)
    y = rng.normal(rng.normal(0, 2, 9)[g] + rng.normal(1, 1, 9)[g] * x, np.exp(0.4 * x))
    design, same = np.column_stack([np.ones(80), x]), g[:, None] == g

    def solved(s, t, c, k):
        precision = np.linalg.inv(same * (s**2 + t**2 * np.outer(x, x)) + np.diag(np.exp(2 * (c + k * x))))
        covariance = np.linalg.inv(design.T @ precision @ design)
        errors = y - design @ (best := covariance @ design.T @ precision @ y)
        volume = np.linalg.slogdet(precision)[1] + np.linalg.slogdet(covariance)[1] - 78 * np.log(2 * np.pi)
        return (volume - errors @ precision @ errors) / 2, best, covariance

    found = optimize.minimize(lambda p: -solved(*p)[0], [2, 1, 0, 0.4], options={"gtol": 1e-6})
    model = "y ~ normal(u[g] + v[g]*x, exp(c + k*x)); u[g] ~ normal(a, s); v[g] ~ normal(b, t)"
    fit, (loglik, best, covariance) = th.fit({"g": g, "x": x, "y": y}, model, method="reml"), solved(*found.x)
    assert [fit.loglik, *map(fit.params.get, "stckab")] == pytest.approx([loglik, *found.x, *best], abs=1e-4)
    assert [fit.se["a"], fit.se["b"]] == pytest.approx(np.sqrt(covariance.diagonal()), rel=1e-4)


def test_with_no_effects_it_is_least_squares(yields):
    restricted, least = (th.fit(yields[1].iloc[3:], "y ~ dose*kind", method=each) for each in ("reml", "least_squares"))
    assert restricted.params == pytest.approx(least.params, abs=1e-6)
    pd.testing.assert_frame_equal(restricted.anova(), least.anova(), rtol=1e-3, check_dtype=False)


def test_a_term_is_tested_without_those_that_contain_it(yields):
    frame = yields[1].iloc[7:].assign(x=lambda rows: 1000 + np.sin(rows.index))
    fits = {text: th.fit(frame, f"y ~ {text}", method="least_squares") for text in ("x", "kind + x", "kind*x")}
    (fewer, both, _), variance = (
        (each.statistics["deviance"] for each in fits.values()),
        fits["kind*x"].params["scale"] ** 2,
    )
    assert fits["kind*x"].anova().loc["kind", "F"] == pytest.approx((fewer - both) / 2 / variance, rel=1e-5)


def test_a_count_model_has_chi_square_tests(yields):
    frame = yields[1].assign(y=np.round(np.exp(yields[1].y / 4)))
    fit = th.fit(frame, "y ~ kind + block", family="poisson")
    assert list(fit.anova().columns) == ["df", "chi2", "p"]
    assert fit.anova().loc["block", "p"] == pytest.approx(fit.summary().loc["coef[block]", "p"])


def test_a_variance_of_zero_leaves_the_pooled_test(yields):
    frame = yields[1].assign(y=lambda rows: rows.y - rows.groupby("block").y.transform("mean"))
    fit = th.fit(frame, "y ~ dose + (1 | block)", method="reml")
    assert (fit.status, fit.params["sd_block"]) == ("boundary", 0)
    assert list(fit.anova().loc["dose"]) == pytest.approx(
        list(th.fit(frame, "y ~ dose", method="least_squares").anova().loc["dose"]), rel=1e-3
    )


def test_batches_saved_fits_and_the_command_line_agree(yields, tmp_path):
    frame, expected = yields[1], th.fit(yields[1], SPLIT, method="reml")
    fits = th.fit(
        pd.concat([frame.assign(site=1), frame.assign(site=2, y=frame.y**2)]), SPLIT, method="reml", by="site"
    )
    for fit in (fits[1], th.load(expected.save(tmp_path / "fit"))):
        pd.testing.assert_frame_equal(fit.anova(), expected.anova(), rtol=1e-3)
        pd.testing.assert_frame_equal(fit.summary(kind="wald"), expected.summary(kind="wald"), rtol=1e-3, atol=1e-4)
    frame.to_csv(tmp_path / "yields.csv", index=False)
    command = ["fit", str(tmp_path / "yields.csv"), SPLIT, "--method", "reml", "--anova"]
    assert "dose:kind" in CliRunner().invoke(main, command).output.partition("Each term")[2]
    rows = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)["anova"]
    assert [row["F"] for row in rows] == pytest.approx(list(expected.anova()["F"]))


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("y ~ kind + (1 | block)", {"family": "student_t"}, "normal errors"),
        ("y ~ normal(exp(m + u[block]), s); u[block] ~ normal(0, t)", {}, "linear in the effects"),
        ("y ~ normal(m, 1)", {}, "no variance"),
    ],
)
def test_other_models_are_refused(yields, model, options, words):
    with pytest.raises(th.ModelError, match=words):
        th.fit(yields[1], model, method="reml", **options)


@pytest.mark.parametrize(
    ("model", "method", "words"), [("y ~ normal", "mle", "formula"), ("y ~ kind", "map", "no priors")]
)
def test_other_fits_have_no_tests_of_terms(yields, model, method, words):
    with pytest.raises(th.ModelError, match=words):
        th.fit(yields[1], model, method=method).anova()


def test_published_values_for_sleep_deprivation(shared):
    fit = th.fit(shared / "real" / "sleepstudy.csv", "Reaction ~ Days + (Days | Subject)", method="reml")
    found = fit.se["coef[Intercept]"], fit.se["coef[Days]"], fit.params["sd_Subject"], fit.params["scale"], fit.loglik
    assert found == pytest.approx((6.824597, 1.545790, 24.7407, 25.5918, -871.8141), abs=1e-3)
