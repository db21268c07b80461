"""Each kind of model with labels has its picture, which holds what the fit says."""

import numpy as np
import pytest

import thetahat as th

RNG = np.random.default_rng(0)
X, STATE = RNG.normal(size=200), np.arange(200) // 25 % 2
DATA = {"x": X, "t": np.arange(200), "y": RNG.normal(6 * STATE + X), "class": np.digitize(RNG.logistic(X), [-1, 1])}


pytestmark = pytest.mark.usefixtures("headless")


def drawn(ax, as_lines):
    return [np.array(x.get_data(), float) for x in ax.lines if (x.get_linestyle() != "None") == as_lines]


def test_the_curves_of_the_classes_add_up_to_one():
    (ax,) = th.fit(DATA, "class ~ x", family="ordinal").plot().axes
    assert np.sum([y for _, y in drawn(ax, True)], 0) == pytest.approx(1)
    assert np.sum([y for _, y in drawn(ax, False)], 0) == pytest.approx(1)


def test_each_component_has_its_line_and_its_rows():
    fit = th.fit(DATA, "y ~ x", family="mixture(normal, k=2)")
    ax = fit.plot("components").axes[0]
    for k, ((x, y), (_, rows)) in enumerate(zip(drawn(ax, True), drawn(ax, False), strict=True), 1):
        assert y == pytest.approx(fit.params[f"coef{k}[Intercept]"] + fit.params[f"coef{k}[x]"] * x)
        assert sorted(rows) == sorted(DATA["y"][fit.states()[f"component{k}"] > 0.5])


def test_an_ellipse_holds_its_share():
    fit = th.fit(DATA, "(x, y) ~ mvnormal")
    (points,), rows = drawn(fit.plot().axes[0], True), np.array([DATA["x"], DATA["y"]])
    offsets = points - rows.mean(1, keepdims=True)
    assert (offsets * np.linalg.solve(np.cov(rows, ddof=0), offsets)).sum(0) == pytest.approx(-2 * np.log(0.05), 1e-4)


def test_markov_states_colour_the_rows():
    rows, _ = th.fit(DATA, "y ~ hmm(normal, k=2)").plot().axes
    assert [set(STATE[x.astype(int)]) for x, _ in drawn(rows, False)] == [{0}, {1}]


def test_a_discrete_unknown_has_its_bars_and_a_report(tmp_path):
    model = "y ~ normal(6*(t >= c) + x, s); c ~ discrete_uniform(1, 49)"
    fit = th.fit({key: x[:50] for key, x in DATA.items()}, model, method="mle")
    tallest = max(fit.plot("states").axes[0].patches, key=lambda bar: bar.get_height())
    assert tallest.get_center()[0] == pytest.approx(25)
    assert "discrete_uniform" in fit.report(tmp_path / "report.html").read_text()
