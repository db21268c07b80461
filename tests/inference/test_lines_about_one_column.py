"""Where several lines are about one column, nothing picks one of them unasked."""

import numpy as np
import pytest

import thetahat as th

RNG = np.random.default_rng(0)
WEAR, SHOCK = RNG.exponential(3, 120), RNG.exponential(9, 120)
DATA = {"t": np.minimum(WEAR, SHOCK), "mode": np.where(WEAR < SHOCK, "wear", "shock")}
RISKS = 'survival(t, mode == "wear") ~ exponential(a); survival(t, mode == "shock") ~ exponential(b)'
MEANS = [DATA["t"].sum() / (DATA["mode"] == mode).sum() for mode in ("wear", "shock")]


@pytest.mark.parametrize("at", [None, {"response": "t"}])
def test_a_question_lists_the_lines(at):
    fit = th.fit(DATA, RISKS)
    for ask in (lambda: fit.quantile(0.1, at=at), lambda: fit.expect(at=at), lambda: fit.to_scipy(at=at)):
        with pytest.raises(th.ModelError, match=r'1 for survival\(t, mode == "wear"\).* or 2 for .*"shock"'):
            ask()


def test_a_line_is_named_by_its_number_or_its_left_side():
    fit = th.fit(DATA, RISKS)
    predicted = fit.predict({"any": [0]})
    assert predicted["estimate"].tolist() == pytest.approx(MEANS)
    for number, (name, mean) in enumerate(zip(predicted["response"], MEANS, strict=True), 1):
        for response in (number, str(number), name):
            assert fit.to_scipy(at={"response": response}).mean() == pytest.approx(mean)


@pytest.mark.parametrize("second", ["2*t ~ lognormal(m, s)", "log(t) ~ normal(m, s)"])
def test_a_column_with_two_distributions_is_not_drawn(second):
    text = f"t ~ exponential(a); {second}"
    fit = th.fit(DATA, text)
    assert fit.predict()["response"].nunique() == 2
    for draw in (fit.predictive, fit.gof, lambda: th.simulate(text, fit.params, n=5)):
        with pytest.raises(th.ModelError, match="2 lines"):
            draw()
    with pytest.raises(th.ModelError, match="2 lines"):
        fit.cdf(1, at={"response": "t"})


def test_arviz_gets_every_line():
    pytest.importorskip("arviz")
    fit = th.fit(DATA, RISKS, method="mcmc", seed=0, draws=100, sampler="metropolis")
    terms = fit.to_arviz()["log_likelihood"]
    a, b = fit.draws["a"], fit.draws["b"]
    failures = [(DATA["mode"] == mode).sum() for mode in ("wear", "shock")]
    exact = failures[0] * np.log(a) + failures[1] * np.log(b) - (a + b) * DATA["t"].sum()
    assert sum(terms[name].values.sum(2) for name in terms.data_vars) == pytest.approx(exact)
