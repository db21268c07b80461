"""Penalised smooths, against dense smoothing splines, their own truth, and published values."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import interpolate, optimize, stats

import thetahat as th
from thetahat.cli import main


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 300))
    wave, site = np.sin(6 * x), rng.choice([*"abc"], 300)
    y = rng.normal(wave, 0.3)
    return pd.DataFrame({"x": x, "z": z, "site": site, "wave": wave, "y": y, "n": rng.poisson(np.exp(1 + wave))})


def spline(x, k):
    """Return the natural cubic splines through each knot, and the integrals of their second derivatives' products."""
    knots = np.quantile(np.unique(x), np.linspace(0, 1, k))
    basis = interpolate.CubicSpline(knots, np.eye(k), bc_type="natural")
    nodes, weights = np.polynomial.legendre.leggauss(2)
    halves = np.diff(knots)[:, None] / 2
    second = basis((knots[:-1, None] + halves * (1 + nodes)).ravel(), 2)
    return basis(x), second.T * (halves * weights).ravel() @ second


def restricted(x, y, k):
    """Return the fitted values and the edf at the lowest REML criterion on a grid, and how many minima that has."""
    design, penalty = spline(x, k)

    def solved(log_weight):
        matrix = design.T @ design + np.exp(log_weight) * penalty
        hat = design @ np.linalg.solve(matrix, design.T)
        criterion = (len(y) - 2) * np.log(y @ (y - hat @ y)) + np.linalg.slogdet(matrix)[1] - (k - 2) * log_weight
        return criterion, hat @ y, hat.trace() - 1

    grid = np.arange(-16, 8, 0.5)
    heights = np.array([solved(each)[0] for each in grid])
    ends = grid[heights.argmin()] + np.array([-0.5, 0.5])
    best = optimize.minimize_scalar(lambda each: solved(each)[0], bounds=ends).x
    return *solved(best)[1:], np.count_nonzero(np.diff(np.sign(np.diff(heights, append=np.inf))) > 0)


def test_a_normal_smooth_is_the_spline_with_the_highest_restricted_likelihood(rows):
    fit, (fitted, edf, _) = th.fit(rows, "y ~ s(x, k=15)", method="reml"), restricted(rows.x.values, rows.y.values, 15)
    assert fit.predict().estimate.to_numpy() == pytest.approx(fitted, abs=1e-4)
    assert fit.statistics["edf s(x)"] == pytest.approx(edf, abs=1e-3)
    assert f"edf {edf:.2f}, k = 15, p " in repr(fit) and "roup effects" not in repr(fit)


def test_the_higher_of_two_maxima_is_found_from_either():
    x, rivals = np.linspace(0, 1, 100), 0
    for ripple in np.linspace(0.5, 1.2, 8):
        y = np.random.default_rng(0).normal(4 * x**2 + ripple * np.sin(36 * x))
        _, edf, minima = restricted(x, y, 20)
        rivals += minima > 1
        for start in (None, {"sd_smooth_x": 0.01}, {"sd_smooth_x": 30.0}):
            fit = th.fit({"x": x, "y": y}, "y ~ s(x, k=20)", method="reml", start=start)
            assert fit.statistics["edf s(x)"] == pytest.approx(edf, abs=0.02)
    assert rivals >= 3


def test_a_poisson_smooth_solves_its_penalised_score_equations(rows):
    fit = th.fit(rows, "n ~ s(x, k=8)", family="poisson", method="reml")
    (design, penalty), mean = spline(rows.x.values, 8), fit.predict().estimate.to_numpy()
    score, pull = design.T @ (rows.n - mean), penalty @ np.linalg.lstsq(design, np.log(mean))[0]
    weight, information = score @ pull / (pull @ pull), design.T * mean @ design
    assert score == pytest.approx(weight * pull, abs=1e-4)
    edf = np.linalg.solve(information + weight * penalty, information).trace() - 1
    assert fit.statistics["edf s(x)"] == pytest.approx(edf, abs=0.02)


def test_straight_lines_are_an_ordinary_result_with_the_tests_of_a_regression(rows):
    # The noise has no part along either basis, so both variances are zero.
    bases = np.hstack([spline(rows[name].values, 10)[0] for name in "xz"])
    noise = rows.y - bases @ np.linalg.lstsq(bases, rows.y)[0]
    frame = rows.assign(y=noise + 0.1 * rows.x + rows.z)
    fit, plain = th.fit(frame, "y ~ s(x) + s(z)", method="reml"), th.fit(frame, "y ~ x + z", method="least_squares")
    assert fit.status == "ok" and fit.params["sd_smooth_x"] == 0 == fit.params["sd_smooth_z"]
    assert "straight line" in fit.notes[0]
    assert fit.anova().to_numpy() == pytest.approx(plain.anova().to_numpy(), rel=1e-3)


def near(fit, truth, at=None):
    """Whether the errors are those that the bands allow: their mean square is under three, where one is expected."""
    found = fit.predict(at)
    return np.square((found.estimate - truth) / found.se).mean() < 3 and found.se.mean() < np.std(truth) / 2


@pytest.mark.parametrize("method", ["mle", "map", "mcmc"])
def test_every_method_finds_the_curve_and_saves_it(rows, method, tmp_path):
    fit, new = th.fit(rows, "n ~ s(x)", family="poisson", method=method, seed=1), {"x": [-0.5, 0.3, 2.0]}
    assert fit.status == "ok" and near(fit, np.exp(1 + rows.wave.values))
    again = th.load(fit.save(tmp_path / "fit.thetahat"))
    assert again.predict(new).to_numpy() == pytest.approx(fit.predict(new).to_numpy())


def test_a_scale_may_be_smooth_too(rows):
    sd = np.exp(-1 + np.cos(5 * rows.z))
    frame = rows.assign(y=np.random.default_rng(1).normal(rows.wave, sd))
    fit = th.fit(frame, "y ~ normal(a + s(x), exp(b + s(z)))", method="reml")
    assert near(fit, rows.wave.values)
    for z in (0.1, 0.6):
        found = fit.interval("b + s(z)", at={"z": z})
        assert abs(found.estimate - (np.cos(5 * z) - 1)) < 4 * found.se < 0.6


@pytest.mark.parametrize("method", ["mle", "reml"])
def test_a_smooth_may_move_an_end_of_the_support(rows, method):
    frame = rows.assign(y=stats.genextreme.rvs(0.3, 5 * rows.wave, random_state=0))
    fit = th.fit(frame, "y ~ s(x)", family="gev", method=method)
    assert fit.status == "ok" and abs(fit.params["shape"] + 0.3) < 4 * fit.se["shape"] < 0.3


@pytest.mark.parametrize("model", ["y ~ s(x, by=site)", "y ~ s(x) + s(x, by=site)"])
def test_each_level_may_have_its_own_curve(rows, model):
    truth = (rows.wave + (rows.site == "b") * (1 + np.cos(7 * rows.x))).to_numpy()
    fit = th.fit(rows.assign(y=rows.y - rows.wave + truth), model, method="reml")
    assert near(fit, truth) and len(fit.anova()) == 4


def test_a_smooth_stands_beside_group_effects(rows):
    group = np.arange(300) % 20
    effects = np.random.default_rng(1).normal(size=20)
    fit = th.fit(rows.assign(g=group, y=rows.y + effects[group]), "y ~ s(x) + (1 | g)", method="reml")
    assert near(fit, rows.wave.values + effects[group])
    assert "Group effects and smooths are integrated out exactly" in fit.notes[-1]


def test_knots_are_added_unless_they_were_given(rows):
    truth = np.sin(45 * rows.x.values)
    frame = rows.assign(y=rows.y - rows.wave + truth)
    free, given = (th.fit(frame, model, method="reml") for model in ("y ~ s(x)", "y ~ s(x, k=10)"))
    assert near(free, truth) and free.diagnostics["knots"]["s(x)"] > 20
    assert any("too few knots" in note for note in given.notes)
    fits = th.fit(pd.concat([frame.assign(site="a"), rows.assign(site="b")]), "y ~ s(x)", method="reml", by="site")
    assert fits.expect(at={"x": 0.4}).estimate["a"] == pytest.approx(free.expect(at={"x": 0.4}).estimate, rel=1e-4)
    assert "smooth_x[" not in repr(fits)


@pytest.mark.parametrize(("stretch", "origin", "unit"), [(1e12, 0, 1e-9), (1e-12, 0, 1e9), (100, 1.7e9, 1)])
def test_units_change_nothing(rows, stretch, origin, unit):
    plain = th.fit(rows, "y ~ s(x)", method="reml").predict().to_numpy()
    fit = th.fit({"x": stretch * rows.x + origin, "y": unit * rows.y}, "y ~ s(x)", method="reml")
    assert fit.predict().to_numpy() / unit == pytest.approx(plain, abs=1e-4)


def test_beyond_the_rows_a_smooth_goes_straight_on_with_growing_doubt(rows):
    found = th.fit(rows, "y ~ s(x)", method="reml").predict({"x": [1.0, 1.5, 2.0]})
    assert np.diff(found.estimate, 2) == pytest.approx(0, abs=1e-9) and (np.diff(found.se) > 0.3).all()


def test_the_command_line_tests_a_smooth(rows, tmp_path):
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    result = CliRunner().invoke(main, ["fit", str(path), "y ~ s(x)", "--method", "reml", "--anova", "--json"])
    assert json.loads(result.output)["statistics"]["edf s(x)"] > 4


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("y ~ s(site)", "is a factor"),
        ("y ~ s(x, z)", r"gp\(x, z\)"),
        ("y ~ s(x, k=2)", "from 3 to"),
        ("y ~ s(x, k=400)", "only 300 distinct"),
        ("y ~ s(x > 0.5)", "3 distinct values"),
        ("y ~ x + s(x)", "straight line in x already"),
        ("y ~ s(log(x - 0.5))", "not a finite number"),
        ("x ~ s(x + 0*y)", "passes through every row"),
        ("hump ~ bernoulli(logistic(a + s(x)))", "separate"),
    ],
)
def test_a_fault_is_named(rows, model, cause):
    with pytest.raises(th.Error, match=cause):
        th.fit(rows.assign(hump=1 * (abs(rows.x - 0.5) < 0.2)), model, method="reml")


def test_published_values_for_a_motorcycle_crash(shared):
    fit = th.fit(shared / "real" / "mcycle.csv", "accel ~ s(times, k=20)", method="reml")
    found = fit.predict({"times": [10, 20, 30, 40]})
    assert [fit.statistics["edf s(times)"], fit.params["scale"]] == pytest.approx([11.7849, 22.5613], abs=2e-3)
    assert list(found.estimate) == pytest.approx([-0.2840, -112.2891, 29.5543, 4.6773], abs=5e-3)
    assert list(found.se) == pytest.approx([7.216, 6.479, 7.543, 7.465], abs=2e-3)
