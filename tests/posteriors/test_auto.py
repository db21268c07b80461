"""The default sampler gives the right posterior, by whichever route, or says why it cannot."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.diagnostics import diagnose


def assert_mean(draws, truth):
    found = diagnose(np.asarray(draws, dtype=float))
    assert abs(found.mean - truth) < 4 * found.mcse_mean


def on_grid(log_density, *axes):
    mass = np.exp(log_density - log_density.max())
    return [float((mass * axis).sum() / mass.sum()) for axis in axes]


@pytest.mark.parametrize("y", [[1.9, 4.0, 6.5], [2.0, 3.8, 5.3], [2.2, 4.3, 5.7]])
def test_equivalent_modes_get_their_weights(y):
    fit = th.fit({"x": [1, 2, 3], "y": y}, "y ~ normal(a^2*x, 0.3); a ~ normal(0.4, 1)", seed=0)
    a = np.linspace(-3, 3, 60_001)
    log_density = stats.norm.logpdf(y, a[:, None] ** 2 * [1, 2, 3], 0.3).sum(1) + stats.norm.logpdf(a, 0.4)
    assert_mean(fit.draws["a"] < 0, *on_grid(log_density, a < 0))


def test_many_modes_go_to_tempering_with_their_weights_right():
    y = np.array([9.1, -3.5, -6.6, -5.0, 8.2, 2.0])
    fit = th.fit(y, "cauchy(m, 0.3); m ~ normal(0, 10)", seed=0)
    m = np.linspace(-40, 40, 80_001)
    log_density = stats.cauchy.logpdf(y, m[:, None], 0.3).sum(1) + stats.norm.logpdf(m, 0, 10)
    assert fit.diagnostics["sampler"] == "smc"
    assert "optima" in fit.diagnostics["reason"]
    for cut in (-6, -4.2, 0, 5):
        assert_mean(fit.draws["m"] < cut, *on_grid(log_density, m < cut))


def test_only_a_nearly_normal_posterior_gets_the_close_proposal():
    counts = np.random.default_rng(0).poisson([[8], [0], [20], [0]], (4, 100))
    counts[1, 0], counts[3, :2] = 1, 1
    fits = th.fit(counts, "poisson(m); m ~ gamma(shape=0.5, scale=100)", axis=1, seed=0, draws=20_000)
    for row, y in enumerate(counts):
        exact, draws = stats.gamma(0.5 + y.sum(), scale=1 / 100.01), fits[row].draws["m"]
        assert (fits[row].diagnostics["acceptance_rate"] > 0.9) == (y.sum() > 100)
        assert_mean(draws, exact.mean())
        for p in (0.002, 0.5, 0.998):
            assert_mean(draws < exact.ppf(p), p)


def test_no_draw_lies_outside_the_support_without_warm_up():
    y = stats.genextreme(0.4, 10, 3).rvs(400, random_state=np.random.default_rng(0))
    for seed in range(20):
        run = th.fit(y, "gev", method="mcmc", warmup=0, seed=seed).solution.estimate.run
        assert np.isfinite(run.chains.statistics["lp"]).all()
        assert run.warmup.size == 0


def test_a_funnel_goes_to_nuts():
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(10, 6)), rng.normal(size=10)
    terms = " + ".join(f"b{j}*x{j}" for j in range(6))
    priors = {"s": "log_flat", **{f"b{j}": "flat" for j in range(6)}}
    fit = th.fit(
        {"y": y, **{f"x{j}": design[:, j] for j in range(6)}}, f"y ~ normal({terms}, s)", priors=priors, seed=0
    )
    assert fit.diagnostics["sampler"] == "nuts"
    assert "independence" in fit.diagnostics["reason"]
    assert_mean(np.linalg.lstsq(design, y)[1] / fit.draws["s"] ** 2, 4)


@pytest.mark.parametrize("error", [0.02, 1, 30])
@pytest.mark.parametrize("effect", ["u[g]; u[g] ~ normal(0, t)", "t*u[g]; u[g] ~ normal(0, 1)"])
def test_group_effects_need_no_choice_of_centring(effect, error):
    y = np.random.default_rng(1).normal(0, np.hypot(1, error), 12)
    fit = th.fit({"y": y, "g": range(12)}, f"y ~ normal(m, {error}); t ~ halfnormal(2); m = {effect}", seed=0)
    t = np.linspace(0, 15, 30_001)
    log_density = stats.norm.logpdf(y, 0, np.hypot(t[:, None], error)).sum(1) - t**2 / 8
    assert_mean(fit.draws["t"], *on_grid(log_density, t))
    assert "then" not in fit.diagnostics["reason"]


def test_group_level_predictors_and_nesting():
    rng = np.random.default_rng(2)
    school = np.repeat(range(12), 5)
    data = {"school": school, "town": school // 3, "size": rng.normal(size=12)[school], "y": rng.normal(size=60)}
    model = """y ~ normal(u[school], 1); u[school] ~ normal(v[town] + b*size, 0.5)
        v[town] ~ normal(0, 2); b ~ normal(0, 1)"""
    same = lambda labels: labels[:, None] == labels  # noqa: E731
    covariance = np.eye(60) + 0.25 * same(school) + 4 * same(data["town"]) + np.outer(data["size"], data["size"])
    assert_mean(th.fit(data, model, seed=0).draws["b"], data["size"] @ np.linalg.solve(covariance, data["y"]))
    with pytest.raises(th.DataError, match="one value for each level"):
        th.fit({**data, "size": rng.normal(size=60)}, model)


SCHOOLS = {"y": [28, 8, -3, 7, -1, 1, 18, 12], "e": [15, 10, 16, 11, 9, 11, 10, 18], "g": range(8)}
SEPARATED = {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}


@pytest.mark.parametrize(
    ("data", "model", "name"),
    [
        (SCHOOLS, "y ~ normal(u[g], e); u[g] ~ normal(m, tau); m ~ flat; tau ~ log_flat", "tau"),
        (SEPARATED, "y ~ bernoulli(logistic(b*x)); b ~ flat", "b"),
        ({"y": [1.0, 2.0]}, "y ~ normal(m, s); m ~ flat; s ~ flat", "[ms]"),
        ({"y": [0, 0, 0]}, "y ~ poisson(r); r ~ log_flat", "r"),
        ({"y": [0.3, -1, 2, 0.1, 1.2]}, "y ~ student_t(v, 0, 1); v ~ flat", "v"),
    ],
)
def test_an_improper_posterior_is_named(data, model, name):
    with pytest.raises(th.FitError, match=f"improper.* {name} goes to"):
        th.fit(data, model, seed=0)


def test_require_restricts_the_posterior():
    fit = th.fit({"y": [0.0]}, "y ~ normal(m, 1); m ~ flat; require m > 0.5", seed=0)
    assert_mean(fit.draws["m"], stats.truncnorm.mean(0.5, np.inf))


def test_the_same_draws_on_one_thread_and_two():
    model = "y ~ normal(u[g], e); u[g] ~ normal(m, tau)"
    one, two = (th.fit(SCHOOLS, model, seed=0, threads=count).draws["tau"] for count in (1, 2))
    assert np.array_equal(one, two)


def test_memory_stays_near_the_data_and_the_draws():
    rng = np.random.default_rng(3)
    g = rng.integers(0, 1500, 30_000)
    data, model = {"g": g, "y": rng.normal(rng.normal(size=1500)[g])}, "y ~ normal(u[g], s); u[g] ~ normal(m, t)"
    th.fit(data, model, seed=0, where="g < 20")
    tracemalloc.start()
    fit = th.fit(data, model, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * 8 * 4000 * len(fit.params)


def test_predictive_draws():
    fit = th.fit([3, 5, 4, 6], "poisson; rate ~ gamma(2, 1)", seed=0)
    # Both are negative binomial: the posterior is gamma(20, 1/5).
    for kind, mean, variance in (("prior", 2, 4), ("posterior", 4, 4.8)):
        drawn = fit.predictive(kind, draws=4000)["x"][:, 0]
        assert abs(drawn.mean() - mean) < 4 * np.sqrt(variance / 3000)
        assert drawn.var() == pytest.approx(variance, rel=0.2)
