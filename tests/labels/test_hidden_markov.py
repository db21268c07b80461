"""Hidden Markov models, against the forward and backward passes written out."""

import numpy as np
import pandas as pd
import pytest
from labels.truth import assert_maximum, assert_share
from scipy import special, stats

import thetahat as th

NAMES, MODEL = ["transition[1,2]", "transition[2,1]", "loc1", "loc2", "scale1", "scale2"], "y ~ hmm(normal, k=2)"


def passes(densities, leave_first, leave_second):
    """Return the log-likelihood, and the states' probabilities given all the rows."""
    count, a, b = densities.shape[1], *np.broadcast_arrays(leave_first, leave_second, densities[0])[:2]
    matrices, filtered, total = np.array([[1 - a, a], [b, 1 - b]]).transpose(2, 0, 1), np.empty((count, 2)), 0
    for t in range(count):
        joint = (filtered[t - 1] @ matrices[t] if t else 0.5) * densities[:, t]
        filtered[t], total = joint / joint.sum(), total + np.log(joint.sum())
    for t in range(count - 2, -1, -1):
        filtered[t] *= matrices[t + 1] @ (filtered[t + 1] / (filtered[t] @ matrices[t + 1]))
    return total, filtered


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    state = (rng.random(240) < 0.12).cumsum() % 2
    return pd.DataFrame({"y": rng.normal(2.5 * state), "n": rng.poisson(1 + 3 * state), "x": rng.normal(size=240)})


def normal(y, a, b, *own):
    return passes(np.nan_to_num(stats.norm.pdf(y, np.c_[[*own[:2]]], np.c_[[*own[2:]]]), nan=1), a, b)


@pytest.mark.parametrize("gap", [False, True])
def test_the_likelihood_the_states_and_the_forecast(rows, gap):
    y = rows.y.where((rows.index % 50 > 2) | (rows.index < 50) | (not gap)).to_numpy()
    fit = th.fit({"y": y}, MODEL, missing="drop")
    assert_maximum(lambda *p: normal(y, *p)[0], fit, NAMES)
    point = list(map(fit.params.get, NAMES))
    expected = normal(np.append(y, [np.nan] * 3), *point)[1]
    assert fit.states(3).to_numpy() == pytest.approx(expected, abs=1e-9)
    assert fit.predict(3).estimate.to_numpy() == pytest.approx(expected[-3:] @ point[2:4], abs=1e-6)


def test_two_responses_share_a_chain_that_restarts_with_each_series(rows):
    fit = th.fit(rows.assign(id=rows.index // 80), "(y, n) ~ hmm((normal(m, 1), poisson(r)), k=2)", series="id")

    def loglik(a, b, m1, m2, r1, r2):
        densities = stats.norm.pdf(rows.y, [[m1], [m2]]) * stats.poisson.pmf(rows.n, [[r1], [r2]])
        return sum(passes(each, a, b)[0] for each in np.split(densities, 3, 1))

    assert_maximum(loglik, fit, [*NAMES[:2], "m1", "m2", "r1", "r2"])


def test_covariates_in_the_transitions(rows):
    fit = th.fit(rows, "y ~ hmm(normal(m1, 1), normal(m2, 1), transitions=linear(x))")
    names = [f"coef_transition{step}[{term}]" for step in ("1_2", "2_1") for term in ("Intercept", "x")]

    def loglik(a, b, c, d, *means):
        return passes(stats.norm.pdf(rows.y, np.c_[[*means]]), *special.expit([a + b * rows.x, c + d * rows.x]))[0]

    assert_maximum(loglik, fit, [*names, "m1", "m2"])


def test_states_follow_the_rows_as_they_were_given(rows):
    mixed = rows.assign(id=rows.index % 2)
    apart = mixed.sort_values("id", kind="stable")
    first, second = (th.fit(each, MODEL, series="id").states().set_index(each.index) for each in (mixed, apart))
    pd.testing.assert_frame_equal(first, second.sort_index(), atol=1e-6)


def test_simulated_chains_have_the_transitions():
    given = dict(zip(NAMES, [0.1, 0.3, 0, 100, 1, 1], strict=True))
    state = th.simulate("hmm(normal, k=2)", given, n=20_000, seed=1) > 50
    for start, chance in ((False, 0.1), (True, 0.7)):
        following = state[1:][state[:-1] == start]
        assert_share(following.mean(), chance, len(following))


def test_a_step_that_never_happens_is_named():
    y = np.random.default_rng(1).normal(np.repeat([0, 8], 60))
    fit = th.fit({"y": y}, MODEL)
    assert (fit.status, fit.params["transition[2,1]"]) == ("boundary", 0)
    assert "transition[2,1]" in fit.notes[0]


def test_a_long_series_reaches_the_maximum_of_a_start_at_the_truth():
    given = dict(zip(NAMES, [0.05, 0.1, 0, 2, 1, 1.5], strict=True))
    y = th.simulate(MODEL, given, n=10_000, seed=2)
    fit, started = th.fit(y, MODEL), th.fit(y, MODEL, start=given, backend="numpy")
    assert fit.params == pytest.approx(started.params, abs=1e-4)
    assert fit.se == pytest.approx(started.se, rel=0.01)
    assert all(abs(fit.params[name] - value) < 4 * fit.se[name] for name, value in given.items())


def test_each_response_has_its_own_parameters_in_each_state(rows):
    short, whole = (th.fit(rows, f"(y, n) ~ hmm(({x}, poisson(r)), k=2)") for x in ("normal", "normal(m, s)"))
    assert short.params["r2"] == pytest.approx(whole.params["r2"], 1e-4)


def test_labels_are_forecast(rows):
    fit = th.fit(
        {"word": np.array(["few", "some", "many"])[np.digitize(rows.n, [2, 4])]}, "word ~ hmm(categorical, k=2)"
    )
    found, later = fit.predict(2), fit.states(2).to_numpy()[-2:]
    expected = later @ [fit.params["p1_few"], fit.params["p2_few"]]
    assert found.estimate[found["class"] == "few"].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(2))
def test_spikes_on_tied_values_do_not_hide_a_best_fit_at_a_limit(seed):
    rng, short = np.random.default_rng(seed), [False]
    for chance in rng.random(299):
        short.append(not short[-1] and chance < 0.78)
    y = np.where(short, rng.normal(59, 9, 300), rng.normal(82, 6, 300)).round()
    truth = {"loc1": 59, "loc2": 82, "scale1": 9, "scale2": 6}
    assert th.fit(y, "hmm(normal, k=2)").loglik == pytest.approx(th.fit(y, "hmm(normal, k=2)", start=truth).loglik)
