"""Gaussian processes, against dense linear algebra."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from latent.kernels import KERNELS, covariance, drawn, loglik, newton
from scipy import optimize, special, stats

import thetahat as th
from thetahat.cli import main

NAMES = ["coef[Intercept]", "sd_gp_x", "length_gp_x", "scale"]
EYE = np.eye(80)


@pytest.fixture(scope="module")
def rows():
    """Some values of x repeat."""
    rng = np.random.default_rng(1)
    x, z, g = rng.uniform(0, 20, 80).round(1), rng.uniform(0, 20, 80), np.arange(80) % 8
    curve, noise = drawn(rng, covariance("matern52", x, x, 1, 2)), rng.normal(0, 0.3, 80)
    columns = {"y": 3 + curve + noise, "both": curve + np.sin(z / 3) + noise, "n": rng.poisson(np.exp(3 + curve))}
    return pd.DataFrame({"x": x, "z": z, "g": g, "grouped": curve + rng.normal(size=8)[g] + noise, **columns})


def check(function, fit, names):
    value, step, se = newton(function, fit, names)
    assert fit.status == "ok"
    assert fit.loglik == pytest.approx(value, abs=1e-5)
    assert np.abs(step).max() < 0.01
    # A coefficient's error takes the variances as known.
    assert all(fit.se[x] == pytest.approx(own, rel=0.01) for x, own in zip(names, se, strict=True) if "coef" not in x)


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_has_the_dense_maximum_and_kriges_as_the_textbook_does(rows, kernel):
    x, y = rows.x.to_numpy(), rows.y.to_numpy()
    fit = th.fit(rows, f'y ~ gp(x, kernel="{kernel}")', method="mle")
    check(lambda m, sd, length, s: loglik(y - m, covariance(kernel, x, x, sd, length) + s**2 * EYE), fit, NAMES)

    matrix = covariance(kernel, x, x, *map(fit.params.get, NAMES[1:3])) + fit.params["scale"] ** 2 * EYE
    assert fit.se[NAMES[0]] == pytest.approx(np.linalg.inv(matrix).sum() ** -0.5, rel=0.02)

    fit = th.fit(rows, f'y ~ normal(3 + gp(x, kernel="{kernel}"), s)', method="mle")
    sd, length, s = (fit.params[name] for name in ("sd_gp_x", "length_gp_x", "s"))
    new = np.array([x[0], 7.77, -1.5, 200])
    across = covariance(kernel, new, x, sd, length)
    weights = across @ np.linalg.inv(covariance(kernel, x, x, sd, length) + s**2 * EYE)
    mean, se = weights @ (y - 3), np.sqrt(sd**2 - np.vecdot(weights, across))
    found, asked = fit.predict({"x": new}), fit.interval("gp(x)", at={"x": new})
    assert np.array([found.estimate - 3, asked.estimate]) == pytest.approx(np.array([mean, mean]), abs=1e-5)
    assert np.array([found.se, asked.se]) == pytest.approx(np.array([se, se]), rel=1e-4)
    assert fit.states().set_index("x").loc[x[0], ["estimate", "se"]].tolist() == pytest.approx([mean[0], se[0]], 1e-4)


def test_a_period_is_found_with_no_start():
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 60, 80)
    y = drawn(rng, covariance("periodic", x, x, 1, 1, 4.3) + 0.04 * EYE)
    fit = th.fit({"x": x, "y": y}, 'y ~ 0 + gp(x, kernel="periodic")', method="mle")
    names = ["sd_gp_x", "length_gp_x", "period_gp_x", "scale"]
    check(lambda *p: loglik(y, covariance("periodic", x, x, *p[:3]) + p[3] ** 2 * EYE), fit, names)
    assert fit.params["period_gp_x"] == pytest.approx(4.3, abs=4 * fit.se["period_gp_x"])


def test_inputs_share_a_length_unless_their_spreads_differ(rows):
    points, y = rows[["x", "z"]].to_numpy().T, rows.both.to_numpy()

    def function(s, sd, *lengths):
        return loglik(y, covariance("matern52", points, points, sd, np.array(lengths)) + s**2 * EYE)

    model, stem = 'both ~ 0 + gp(x, z, kernel="matern52"{})', "length_gp_x_z"
    check(function, th.fit(rows, model.format(""), method="mle"), ["scale", "sd_gp_x_z", stem])
    separate = th.fit(rows, model.format(', lengths="separate"'), method="mle")
    check(function, separate, ["scale", "sd_gp_x_z", f"{stem}_x", f"{stem}_z"])

    unlike = rows.assign(z=rows.z * 1e4)
    chosen = th.fit(unlike, model.format(""), method="mle")
    assert chosen.params[f"{stem}_z"] == pytest.approx(1e4 * separate.params[f"{stem}_z"], rel=1e-3)
    assert any("its own length" in note for note in chosen.notes)
    # A fit's values serve at any other points.
    for params, data in (({f"{stem}_x": 1, f"{stem}_z": 1}, rows), ({stem: 1}, unlike)):
        assert len(th.simulate(model.format(""), {"scale": 1, "sd_gp_x_z": 1, **params}, data=data, seed=1)) == 80


@pytest.mark.parametrize("seed", range(6))
def test_a_process_or_an_input_that_does_nothing_is_a_limit_and_no_error(seed):
    rng = np.random.default_rng(seed)
    (x, z), noise = rng.uniform(0, 10, (2, 60)), rng.normal(size=60)
    data = {"x": x, "z": z, "noise": noise, "y": np.sin(x) + 0.3 * noise}
    for whole, part in (("noise ~ gp(x)", "noise ~ 1"), ('y ~ gp(x, z, lengths="separate")', "y ~ gp(x)")):
        assert th.fit(data, whole, method="mle").loglik > th.fit(data, part, method="mle").loglik - 1e-3


def test_named_parameters_give_the_same_fit(rows):
    surface = th.fit(rows, "both ~ normal(f[x, z], s); f[x, z] ~ gp(a, l1, l2)", method="mle")
    assert surface.loglik == pytest.approx(th.fit(rows, 'both ~ 0 + gp(x, z, lengths="separate")', method="mle").loglik)
    term = th.fit(rows, 'y ~ gp(x, kernel="matern32")', method="mle")
    named = th.fit(rows, 'y ~ normal(m + f[x], s); f[x] ~ gp(a, l, kernel="matern32")', method="mle")
    assert [named.params[k] for k in "mals"] == pytest.approx([term.params[k] for k in NAMES], rel=1e-3)
    ends = [fit.interval(text, at={"x": 3.33}).upper for fit, text in ((term, "gp(x)"), (named, "f[x]"))]
    assert ends[0] == pytest.approx(ends[1], rel=1e-3)


@pytest.mark.parametrize("kernel", ["squared_exponential", "matern32"])
def test_a_process_stands_beside_another_or_beside_group_effects(rows, kernel):
    x, z, g, both, grouped = rows[["x", "z", "g", "both", "grouped"]].to_numpy().T

    def shared(sd, length, s):
        return covariance(kernel, x, x, sd, length) + s**2 * EYE

    fit = th.fit(rows, f'both ~ 0 + gp(x, kernel="{kernel}") + gp(z)', method="mle")
    names = [*NAMES[1:], "sd_gp_z", "length_gp_z"]
    check(lambda *p: loglik(both, shared(*p[:3]) + covariance("squared_exponential", z, z, *p[3:])), fit, names)
    fit = th.fit(rows, f'grouped ~ 0 + gp(x, kernel="{kernel}") + (1 | g)', method="mle")
    check(lambda *p: loglik(grouped, shared(*p[:3]) + p[3] ** 2 * (g == g[:, None])), fit, [*NAMES[1:], "sd_g"])


@pytest.mark.parametrize("kernel", ["squared_exponential", "matern32"])
def test_reml_integrates_the_coefficients_out(rows, kernel):
    x, y, design = rows.x.to_numpy(), rows.y.to_numpy(), np.c_[np.ones(80), rows.z]

    def function(sd, length, s):
        weighted = np.linalg.solve(matrix := covariance(kernel, x, x, sd, length) + s**2 * EYE, design)
        residuals = y - design @ np.linalg.solve(information := design.T @ weighted, y @ weighted)
        return loglik(residuals, matrix) - np.linalg.slogdet(information / (2 * np.pi))[1] / 2

    check(function, th.fit(rows, f'y ~ z + gp(x, kernel="{kernel}")', method="reml"), NAMES[1:])


@pytest.mark.parametrize("kernel", ["squared_exponential", "matern52"])
def test_large_counts_have_the_maximum_of_laplaces_approximation(rows, kernel):
    x, n = rows.x.to_numpy(), rows.n.to_numpy()

    def function(m, sd, length):
        matrix, f = covariance(kernel, x, x, sd, length), np.log(n + 0.5) - m
        for _ in range(8):
            rate = np.exp(m + f)
            f = matrix @ (a := np.linalg.solve(matrix + np.diag(1 / rate), f + n / rate - 1))
        return stats.poisson.logpmf(n, rate).sum() - a @ f / 2 - np.linalg.slogdet(EYE + matrix * rate)[1] / 2

    fit = th.fit(rows, f'n ~ gp(x, kernel="{kernel}")', family="poisson", method="mle")
    value, step, _ = newton(function, fit, NAMES[:3])
    assert fit.loglik == pytest.approx(value, abs=0.1)
    assert np.abs(step).max() < 0.1


def test_a_profile_interval_ends_where_the_dense_likelihood_has_fallen(rows):
    x, y = rows.x.to_numpy(), rows.y.to_numpy() - 3
    fit = th.fit(rows, "y ~ normal(3 + gp(x), 0.3)", method="mle")
    interval = fit.interval("length_gp_x", kind="profile")
    for end in (interval.lower, interval.upper):
        best = optimize.minimize_scalar(
            lambda sd, end=end: -loglik(y, covariance("squared_exponential", x, x, sd, end) + 0.09 * EYE), bounds=(0, 9)
        )
        assert 2 * (fit.loglik + best.fun) == pytest.approx(special.chdtri(1, 0.05), abs=0.02)


@pytest.mark.parametrize("kernel", ["squared_exponential", "matern52"])
@pytest.mark.parametrize(("stretch", "origin", "unit"), [(1e-9, 0, 1e8), (3600, 1.7e9, 1e-7)])
def test_units_and_origins_change_nothing(rows, kernel, stretch, origin, unit):
    moved = {"x": origin + stretch * rows.x, "y": unit * (rows.y + 1000)}
    plain, other = (th.fit(data, f'y ~ gp(x, kernel="{kernel}")', method="mle") for data in (rows, moved))
    expected = [plain.params[name] * factor for name, factor in zip(NAMES[1:], (unit, stretch, unit), strict=True)]
    assert [other.params[name] for name in NAMES[1:]] == pytest.approx(expected, rel=1e-3, abs=0)
    assert other.loglik == pytest.approx(plain.loglik - 80 * np.log(unit), abs=1e-4)


def test_each_series_of_a_batch_has_its_own_process(rows):
    fits = th.fit(rows.assign(half=rows.g % 2), "y ~ gp(x)", by="half", method="mle")
    alone = th.fit(rows[rows.g % 2 == 1], "y ~ gp(x)", method="mle")
    assert fits[1].loglik == pytest.approx(alone.loglik)
    assert fits[1].predict({"x": [5.55]}).to_numpy() == pytest.approx(alone.predict({"x": [5.55]}).to_numpy(), 1e-4)


@pytest.mark.parametrize("kernel", ["squared_exponential", "matern32"])
def test_simulated_values_have_the_kernel_as_their_covariance(kernel):
    x = np.random.default_rng(3).uniform(0, 300, 400)
    params = {"sd_gp_x": 2, "length_gp_x": 1.5, "scale": 0.01}
    y = th.simulate(f'y ~ 0 + gp(x, kernel="{kernel}")', params, data={"x": x}, seed=1).y
    squares = y @ np.linalg.solve(covariance(kernel, x, x, 2, 1.5) + 1e-4 * np.eye(400), y)
    assert 1e-4 < stats.chi2.cdf(squares, 400) < 1 - 1e-4


@pytest.mark.parametrize("method", ["mle", "reml", "map"])
def test_a_saved_fit_predicts_as_before(rows, method, tmp_path):
    fit, new = th.fit(rows, "both ~ gp(x, z)", method=method), {"x": [1.0, 30.0], "z": [2.0, 3.0]}
    fit.save(tmp_path / "fit.zip")
    pd.testing.assert_frame_equal(th.load(tmp_path / "fit.zip").predict(new), fit.predict(new))


def test_the_command_line_fits_and_reports_a_process(rows, tmp_path):
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    command = ["fit", str(path), "y ~ gp(x)", "--method", "mle", "--json", "--report", str(tmp_path / "fit.html")]
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert json.loads(result.stdout)["loglik"] == pytest.approx(th.fit(rows, "y ~ gp(x)", method="mle").loglik)
    assert "length_gp_x" in (tmp_path / "fit.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("y ~ gp()", "needs its inputs"),
        ("y ~ gp(x, x)", "an input twice"),
        ("y ~ gp(site)", "'site' is a factor"),
        ("y ~ gp(one)", "only one value"),
        ("y ~ gp(log(x - 5))", "not a finite number"),
        ('y ~ gp(x, kernel="matern")', "unknown kernel"),
        ("y ~ gp(x, period=2)", 'only kernel="periodic"'),
        ('y ~ gp(x, z, kernel="periodic")', "takes one input"),
        ('y ~ gp(x, z, lengths="own")', '"shared" or "separate"'),
        ("y ~ gp(x, length=-1)", "length"),
        ("y ~ normal(gp(x, length=z), s)", "the same at all its points"),
        ("y ~ normal(gp(b*x), s)", "made of columns"),
        ("y ~ normal(f, s); f ~ gp(1, 1)", "with its inputs on the left"),
    ],
)
def test_a_fault_is_named(rows, model, cause):
    with pytest.raises(th.Error, match=cause):
        th.fit(rows.assign(site=["a", "b"] * 40, one=1.0), model, method="mle")


@pytest.mark.parametrize("kernel", ["matern32", "matern52", "squared_exponential"])
@pytest.mark.parametrize("inputs", ["x", "x, z"])
def test_values_with_no_noise_are_interpolated(kernel, inputs):
    def truth(x, z):
        return 100 + np.sin(5 * x) * np.cos(3 * z * ("z" in inputs))

    x, z = np.random.default_rng(21).random((2, 60))
    fit = th.fit({"x": x, "z": z, "y": truth(x, z)}, f'y ~ gp({inputs}, kernel="{kernel}")', method="mle")
    assert (fit.status, fit.params["scale"]) == ("boundary", 0)
    found = fit.predict({"x": [x[0], 0.5], "z": [z[0], 0.5]}).estimate
    assert found[0] == pytest.approx(truth(x[0], z[0]), abs=1e-3)
    assert found[1] == pytest.approx(truth(0.5, 0.5), abs=0.03)
