"""Errors in a covariate, known correlations, implicit equations, and predictions of states."""

import pickle

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import thetahat as th

# Pearson's (1901) points, with York's (1966) weights.
YORK = {
    "x": [0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4],
    "y": [5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5],
    "sx": np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1]) ** -0.5,
    "sy": np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]) ** -0.5,
}


def blurred(n, seed):
    rng = np.random.default_rng(seed)
    true = rng.normal(2, 1, n)
    columns = {"line": rng.normal(1 + 2 * true, 0.5), "curve": rng.normal(5 * np.exp(-0.5 * true), 0.1)}
    return columns | {"x": rng.normal(true, 0.4), "count": rng.poisson(np.exp(0.6 * true))}


def test_least_squares_is_yorks_line():
    fit = th.fit(YORK, "y ~ normal(a + b*measured(x, sx), sy)", method="least_squares")
    found = fit.params["a"], fit.se["a"], fit.params["b"], fit.se["b"], fit.statistics["chi2_per_df"]
    assert found == pytest.approx((5.47991, 0.29497, -0.480533, 0.057985, 1.4833), rel=3e-5)
    assert fit.predict({"x": [2]})["estimate"][0] == pytest.approx(found[0] + 2 * found[2])


def test_least_squares_on_a_curve_has_the_least_orthogonal_distances():
    data = blurred(25, 1)
    fit = th.fit(data, "curve ~ normal(a*exp(-k*measured(x, 0.4)), 0.1)", method="least_squares")

    def distances(p):
        return np.append((data["curve"] - p[0] * np.exp(-p[1] * p[2:])) / 0.1, (data["x"] - p[2:]) / 0.4)

    best = optimize.least_squares(distances, [5, 0.5, *data["x"]], "3-point", xtol=1e-15, ftol=1e-15, gtol=1e-15)
    errors = np.sqrt(np.linalg.inv(best.jac.T @ best.jac).diagonal())
    assert [fit.params["a"], fit.params["k"], fit.se["a"], fit.se["k"]] == pytest.approx(
        [*best.x[:2], *errors[:2]], rel=1e-5
    )


@pytest.mark.parametrize(
    ("model", "density"),
    [
        ("line ~ normal(a + b*measured(x, 0.4), 0.5)", lambda y, t, a, b: stats.norm.pdf(y, a + b * t, 0.5)),
        (
            "curve ~ normal(a*exp(b*measured(x, 0.4)), 0.1)",
            lambda y, t, a, b: stats.norm.pdf(y, a * np.exp(b * t), 0.1),
        ),
        ("count ~ poisson(exp(a + b*measured(x, 0.4)))", lambda y, t, a, b: stats.poisson.pmf(y, np.exp(a + b * t))),
    ],
)
def test_the_likelihood_integrates_over_the_true_values(model, density):
    data, t = blurred(20, 2), np.linspace(-5, 9, 20_001)[:, None]
    fit = th.fit(data, model)

    def loglik(p):
        joint = (
            density(data[model.split()[0]], t, *p[:2]) * stats.norm.pdf(data["x"], t, 0.4) * stats.norm.pdf(t, *p[2:])
        )
        return np.log(integrate.trapezoid(joint, t, axis=0)).sum()

    point, steps = np.array(list(fit.params.values())), 1e-3 * np.diag(list(fit.se.values()))
    assert fit.loglik == pytest.approx(loglik(point), abs=1e-4)
    assert max(abs(loglik(point + step) - loglik(point - step)) for step in steps) < 1e-5


@pytest.mark.parametrize("method", ["moments", "least_squares", "mle", "mcmc"])
def test_a_slope_does_not_shrink(method):
    fit = th.fit(blurred(1500, 3), "line ~ measured(x, 0.4)", method=method, seed=1)
    # With no allowance for the errors it would be 2/1.16 = 1.72.
    assert abs(fit.params["coef[measured(x, 0.4)]"] - 2) < 4 * fit.se["coef[measured(x, 0.4)]"] < 0.14


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("line ~ I(measured(x, 0.4)^2)", "would be ignored"),
        ("line ~ normal(b*measured(x, s), sd)", "Neither may hold a parameter"),
        ("line ~ normal(b*measured(x, 1), s); curve ~ normal(c*measured(x, 1), s)", "only one response"),
    ],
)
def test_a_measurement_that_cannot_be_used_is_refused(model, words):
    with pytest.raises(th.ModelError, match=words):
        th.fit(blurred(20, 2), model)


X = np.arange(40.0)
COVARIANCE = 0.8 ** np.abs(X - X[:, None]) * np.outer(1 + X / 30, 1 + X / 30)
SERIES = {
    "x": X,
    "g": X % 5,
    "y": np.random.default_rng(4).multivariate_normal(1 + 0.1 * X + 2 * np.sin(X % 5), COVARIANCE),
}


def generalised(rows):
    design, inverse = np.column_stack([X**0, X])[rows], np.linalg.inv(COVARIANCE[np.ix_(rows, rows)])
    covariance = np.linalg.inv(design.T @ inverse @ design)
    return covariance @ design.T @ inverse @ SERIES["y"][rows], np.sqrt(covariance.diagonal())


def test_a_known_covariance_gives_generalised_least_squares_on_the_chosen_rows():
    fit = pickle.loads(pickle.dumps(th.fit(SERIES, "y ~ x", covariance=COVARIANCE, where="g != 2")))
    point, errors = generalised(rows := np.flatnonzero(X % 5 != 2))
    assert [*fit.params.values(), *fit.se.values()] == pytest.approx([*point, *errors])
    whole = stats.multivariate_normal(point[0] + point[1] * X[rows], COVARIANCE[np.ix_(rows, rows)])
    assert fit.loglik == pytest.approx(whole.logpdf(SERIES["y"][rows]))
    assert fit.predict({"x": [50]})["estimate"][0] == pytest.approx(point @ [1, 50])
    # The sd of 1,000 refits is known to 2.2%.
    assert list(fit.interval(kind="bootstrap").se.values()) == pytest.approx(errors, rel=0.1)
    fits = th.fit(SERIES, "y ~ x", covariance=COVARIANCE, by="g")
    assert list(fits[3].params.values()) == pytest.approx(generalised(np.flatnonzero(X % 5 == 3))[0])


def test_an_sd_multiplies_a_known_covariance():
    fit = th.fit(SERIES, "y ~ normal(a + b*x, sd)", covariance=COVARIANCE, method="least_squares")
    point, errors = generalised(np.arange(len(X)))
    assert [fit.params["b"], fit.se["b"]] == pytest.approx([point[1], errors[1] * fit.params["sd"]])


def test_effects_under_a_known_covariance_have_the_exact_posterior():
    fit = th.fit(SERIES, "y ~ normal(u[g], 1); u[g] ~ normal(0, 5)", covariance=COVARIANCE, seed=1)
    design, inverse = np.eye(5)[X.astype(int) % 5], np.linalg.inv(COVARIANCE)
    means = np.linalg.solve(design.T @ inverse @ design + np.eye(5) / 25, design.T @ inverse @ SERIES["y"])
    assert (np.abs(list(fit.params.values()) - means) < 4 * np.array(list(fit.diagnostics["mcse"].values()))).all()


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        (np.eye(29), "29 rows"),
        (np.ones(40), "square"),
        (np.tri(40), "not symmetric"),
        (np.ones((40, 40)), "not positive"),
    ],
)
def test_a_faulty_covariance_is_explained(matrix, words):
    with pytest.raises(th.DataError, match=words):
        th.fit(SERIES, "y ~ x", covariance=matrix)


@pytest.mark.parametrize("left", ["solve(S)", "solve(S, 0, S0)"])
def test_an_implicit_curve_agrees_with_its_closed_form(left):
    t = np.linspace(1, 100, 30)
    data = {"t": t, "y": np.random.default_rng(5).normal(5 * special.lambertw(4 * np.exp(4 - 0.06 * t)).real, 0.1)}
    fit = th.fit(data, f"{left} = K*log(S0/S) + S0 - S - V*t; y ~ normal(S, sd)")
    truth = th.fit(data, "y ~ normal(K*lambertw(S0/K*exp((S0 - V*t)/K)), sd)")
    assert (fit.params, fit.se) == (pytest.approx(truth.params), pytest.approx(truth.se, rel=1e-5))
    assert not fit.notes


def test_a_system_and_an_equation_with_two_roots_give_the_quadratics_answer():
    total = np.geomspace(1e-8, 1e-4, 20)
    bound = (total + 2.5e-6 - np.sqrt((total + 2.5e-6) ** 2 - 8e-6 * total)) / 2
    data = {"L": total, "y": np.random.default_rng(6).normal(5e7 * bound, 1)}
    truth = th.fit(data, "b = L + 2e-6 + Kd; y ~ normal(a*(b - sqrt(b^2 - 8e-6*L))/2, sd)").params
    system = "solve(P, 0, 2e-6) = P + B - 2e-6; solve(F, 0, L) = F + B - L; B = P*F/Kd; y ~ normal(a*B, sd)"
    assert th.fit(data, system).params == pytest.approx(truth, rel=1e-6)
    fit = th.fit(data, "solve(B) = (2e-6 - B)*(L - B) - Kd*B; y ~ normal(a*B, sd)")
    assert fit.params == pytest.approx(truth, rel=1e-6)
    assert "more than one root" in fit.notes[0]


def test_a_root_with_no_column_is_reported_and_a_pole_is_no_root():
    data = {"x": [1.0, 2, 4, 8], "y": [0.3, 0.52, 0.66, 0.81]}
    fit = th.fit(data, "y ~ normal(x/(K + x), sd); solve(dose) = dose/(K + dose) - 0.9; solve(u) = 1/(u - K) - 1")
    assert (fit.params["dose"], fit.se["dose"]) == pytest.approx((9 * fit.params["K"], 9 * fit.se["K"]))
    assert fit.params["u"] == pytest.approx(fit.params["K"] + 1)


@pytest.mark.parametrize("method", ["mle", "mcmc"])
def test_a_state_that_was_not_observed_is_predicted_with_its_band(method):
    model = "d(A)/d(t) = -k*A; d(B)/d(t) = k*A; initial(A) = a; initial(B) = 0; total = A + B; y ~ normal(B, sd)"
    data = th.simulate(model, {"k": 0.4, "a": 5, "sd": 0.1}, data={"t": range(1, 15)}, seed=1)
    fit = th.fit(data, model, method=method, seed=1)
    state, truth = fit.predict({"t": [3]}, of="A").iloc[0], fit.interval("a*exp(-3*k)")
    assert (state["estimate"], state["se"]) == pytest.approx((truth.estimate, truth.se), rel=1e-4)
    assert list(fit.predict(of="total")["estimate"]) == pytest.approx([fit.params["a"]] * 14, rel=1e-6)


def test_a_definition_is_forecast_along_the_paths():
    model = "y ~ normal(0, sqrt(v)); v = w + a*lag(y)^2"
    fit = th.fit(data := th.simulate(model, {"w": 1, "a": 0.3}, n=400, seed=1), model)
    (w, a), (first, second) = fit.params.values(), fit.predict(2, of="v")["estimate"]
    assert first == pytest.approx(w + a * data["y"].iloc[-1] ** 2)
    # That is a mean over 10,000 pairs of paths, whose own sd is a*first*sqrt(2).
    assert abs(second - (w + a * first)) < 4 * a * first * np.sqrt(2 / 10_000)


def correlated_covariates(rows):
    rng = np.random.default_rng(5)
    z = rng.integers(0, 2, rows)
    first = rng.normal(2 * z)
    second = rng.normal(0.8 * first - z, 0.6)
    return {"z": z, "u": rng.normal(first, 0.7), "v": rng.normal(second, 0.4), "y": rng.normal(first, 0.5)}, first


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (
            "y ~ measured(u, 0.7) + measured(v, 0.4) + z",
            ("coef[measured(u, 0.7)]", "coef[measured(v, 0.4)]", "coef[z]"),
        ),
        ("m = a + b*measured(u, 0.7) + c*measured(v, 0.4) + d*z; y ~ normal(m, sd)", "bcd"),
    ],
)
def test_correlated_covariates_take_none_of_a_measured_ones_effect(text, names):
    data, _ = correlated_covariates(3000)
    # With normal errors the maximum is the regression whose covariances have had the errors' variances taken out.
    covariance = np.cov([data[name] for name in "uvzy"], bias=True) - np.diag([0.49, 0.16, 0, 0])
    fit = th.fit(data, text)
    assert [fit.params[x] for x in names] == pytest.approx(np.linalg.solve(covariance[:3, :3], covariance[3, :3]), 1e-4)
    assert len(th.simulate(text, fit.params, data=data, seed=0)) == len(fit.predict(data)) == 3000


def test_two_correlated_measured_covariates_in_a_curve():
    data, first = correlated_covariates(12)
    data["y"] = np.random.default_rng(0).poisson(np.exp(0.3 * first))
    p = {"b": 0.5, "mean_u": 1, "sd_u": 1.2, "slope_v[measured(u, 0.7)]": 0.5, "mean_v": 0, "sd_v": 0.7}
    fit = th.fit(data, "y ~ poisson(exp(a*measured(u, 0.7)) + exp(b*measured(v, 0.4))/10)", fixed=p)
    p, (nodes, weights) = p | dict(fit.params), np.polynomial.hermite_e.hermegauss(120)
    u = p["mean_u"] + p["sd_u"] * nodes[:, None, None]
    v = p["mean_v"] + p["slope_v[measured(u, 0.7)]"] * u + p["sd_v"] * nodes[:, None]
    each = stats.norm.pdf(data["u"], u, 0.7) * stats.norm.pdf(data["v"], v, 0.4)
    each *= stats.poisson.pmf(data["y"], np.exp(p["a"] * u) + np.exp(p["b"] * v) / 10)
    assert fit.loglik == pytest.approx(np.log(np.einsum("i,j,ijk", weights, weights, each) / 2 / np.pi).sum(), abs=0.02)
