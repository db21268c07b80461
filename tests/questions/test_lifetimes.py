"""Cured shares, competing modes, a falling hazard, and their pictures."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import thetahat as th

RNG = np.random.default_rng(2)
WEAR, SHOCK = RNG.weibull(5, 300) * 10, RNG.weibull(0.8, 300) * 25
FIRST = np.minimum(WEAR, SHOCK)
UNITS = {"t": np.minimum(FIRST, 11), "mode": np.where(FIRST > 11, "running", np.where(WEAR < SHOCK, "wear", "shock"))}
TIMES = np.where(RNG.random(300) < 0.4, np.inf, RNG.exponential(2, 300))
PATIENTS = {"t": np.minimum(TIMES, 12), "died": TIMES < 12, "arm": np.arange(300) % 2}


def test_a_cured_share_has_the_greatest_likelihood_and_no_finite_mean():
    fit, (t, died, _) = th.fit(PATIENTS, "survival(t, died) ~ cure(p, exponential)"), PATIENTS.values()

    def loss(v):
        tail = (1 - v[0]) * np.exp(-t / v[1])
        return -np.log(np.where(died, tail / v[1], v[0] + tail)).sum()

    p, scale = optimize.minimize(loss, [0.4, 2], method="Nelder-Mead", tol=1e-10).x
    assert list(fit.params.values()) == pytest.approx([p, 1 / scale], rel=1e-5)
    assert fit.expect("min(x, 5)").estimate == pytest.approx(5 * p - (1 - p) * scale * np.expm1(-5 / scale), rel=1e-5)
    assert fit.expect().estimate == fit.quantile(0.9).estimate == np.inf


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_a_hazard_that_falls(unit):
    fit = th.fit(PATIENTS | {"t": PATIENTS["t"] * unit}, "survival(t, died) ~ gompertz_hazard")
    (shape, rate), (t, died, _) = np.array(list(fit.params.values())) * unit, PATIENTS.values()
    assert shape < 0
    assert rate == pytest.approx(died.sum() * shape / np.expm1(shape * t).sum(), rel=1e-5)
    area = integrate.quad(lambda x: np.exp(-rate * np.expm1(shape * x) / shape), 0, 5)[0]
    assert fit.expect(f"min(x, {5 * unit})", kind="wald").estimate == pytest.approx(area * unit, rel=1e-5)


def test_recorded_causes_give_each_modes_own_fit():
    model = 'survival(t, mode != "running") ~ first_of(wear=weibull, shock=lognormal, cause=mode)'
    fit = th.fit(UNITS, model)
    own = [
        th.fit(UNITS, f'survival(t, mode == "{x}") ~ {law}') for x, law in (("wear", "weibull"), ("shock", "lognormal"))
    ]
    assert fit.params == pytest.approx(own[0].params | own[1].params, rel=1e-5)
    assert fit.sf(8).estimate == pytest.approx(own[0].sf(8).estimate * own[1].sf(8).estimate)
    assert [x.get_text() for x in fit.plot("probability").axes[0].get_legend().texts] == [
        "any mode",
        "wear",
        "shock",
    ]
    with pytest.raises(th.DataError, match="none of the modes"):
        th.fit(UNITS, "t ~ first_of(wear=weibull, shock=lognormal, cause=mode)")


def test_like_modes_with_no_recorded_cause_are_kept_in_order():
    fit = th.fit(FIRST, "first_of(weibull, weibull)", method="mcmc", seed=1)
    assert (fit.draws["scale1"] < fit.draws["scale2"]).all()
    assert abs(fit.params["shape1"] - 5) < 4 * fit.se["shape1"] < 2.5


def test_hazard_ratios_are_printed_only_where_hazards_are_proportional():
    fit = th.fit(PATIENTS, "survival(t, died) ~ arm", family="weibull")
    ratio, text = np.exp(-fit.params["shape"] * fit.params["coef[arm]"]), " ".join(repr(fit).split())
    assert f"arm {ratio:.4g} (" in text
    assert f"{PATIENTS['died'].sum()} events" in text
    assert "Hazard ratios" not in repr(th.fit(PATIENTS, "survival(t, died) ~ arm", family="lognormal"))


def test_the_survival_and_hazard_plots_draw_each_groups_fit():
    fit = th.fit(PATIENTS, "survival(t, died) ~ arm", family="weibull")
    shape, scale = fit.params["shape"], np.exp(fit.params["coef[Intercept]"] + fit.params["coef[arm]"])
    law = stats.weibull_min(shape, scale=scale)
    for kind, truth in ((None, law.sf), ("hazard", lambda x: law.pdf(x) / law.sf(x))):
        x, y = fit.plot(kind).axes[0].lines[-1].get_data()
        assert y == pytest.approx(truth(x))


@pytest.mark.parametrize(("shape", "is_noted"), [(-0.7, True), (-0.3, False)])
def test_a_steep_end_of_the_support_is_noted(shape, is_noted):
    x = th.simulate("gev", {"loc": 0, "scale": 1, "shape": shape}, n=500, seed=1)
    assert any("ends abruptly" in note for note in th.fit(x, "gev").notes) == is_noted


@pytest.mark.parametrize(("window", "is_noted"), [(5, True), (1, False)])
def test_peaks_that_come_in_runs_are_noted(window, is_noted):
    y = np.convolve(np.random.default_rng(0).exponential(size=4000), np.ones(window), "same")
    days = np.datetime64("2000-01-01") + np.arange(4000)
    fit = th.fit({"y": y, "day": days}, "y ~ exponential", threshold=np.quantile(y, 0.95), time="day")
    assert any("follow another" in note for note in fit.notes) == is_noted


def test_rows_that_lie_scattered_in_a_record_keep_its_length():
    rng, days = np.random.default_rng(3), np.arange("2000-01-01", "2010-01-01", dtype="datetime64[D]")
    rows = {"day": days, "y": rng.exponential(size=len(days)), "storm": rng.random(len(days)) < 0.03}
    months = len(np.unique(days[rows["storm"]].astype("datetime64[M]")))
    blocks = th.fit(rows, "y ~ gumbel", time="day", block="month", where="storm == 1")
    assert blocks.n == months
    assert blocks.return_level(10).estimate == pytest.approx(blocks.quantile(1 - 1 / months).estimate)
    peaks = th.fit(rows, "y ~ exponential", time="day", threshold=0.5, where="storm == 1")
    assert peaks.return_level(10).estimate == pytest.approx(peaks.quantile(1 - 1 / peaks.n).estimate, rel=1e-3)
    assert th.fit(rows, "y ~ gumbel", time="day", block="month", where="y > 1").n == 120
