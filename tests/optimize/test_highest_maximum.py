"""With no start, or with part of one, a fit reaches the highest maximum of a likelihood that hides it."""

from itertools import combinations

import numpy as np
import pytest
from optimize.references import curve_from, linear_loglik, local_maxima, maximum_from
from scipy import integrate, stats

import thetahat as th


def assert_reaches(fit, loglik):
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(loglik, abs=1e-3))


def test_an_epidemic_of_which_a_share_is_seen():
    days, town = np.arange(1.0, 151), 20_000_000

    def admissions(contact, removal, seeded, share):
        def rates(u, _):
            return -contact * u[0] * u[1] / town, (contact * u[0] / town - removal) * u[1]

        well, ill = integrate.odeint(rates, [town, seeded], np.r_[0, days], rtol=1e-9, atol=1e-9)[1:].T
        return share * contact * well * ill / town

    def counts(*p):
        return stats.nbinom(p[-1], p[-1] / (p[-1] + admissions(*p[:-1])))

    truth = [0.45, 0.25, 8, 0.04, 15]
    admitted = counts(*truth).rvs(random_state=np.random.default_rng(0))
    best, loglik = maximum_from(lambda *p: counts(*np.exp(p)).logpmf(admitted).sum(), np.log(truth))
    fit = th.fit(
        {"t": days, "admitted": admitted},
        f"""
        new = contact*well*ill/{town}
        d(well)/d(t) = -new; initial(well) = {town}
        d(ill)/d(t) = new - removal*ill; initial(ill) = seeded
        admitted ~ negbinom(share*new, size)
        """,
    )
    assert_reaches(fit, loglik)
    assert fit.params["contact"] / fit.params["removal"] == pytest.approx(np.exp(best[0] - best[1]), rel=1e-2)


YEARS, KELVINS = np.arange(1985.0, 2025), np.linspace(290, 340, 40)
# Each is the model as people write it, with a factor between 1e-68 and 1e176, and the same curve about a central value.
VAST = {
    "a*exp(k*x)": (YEARS, lambda a, k: a * np.exp(k * (YEARS - 2005)), [20, 0.08]),
    "top/(1 + b*exp(-k*x))": (YEARS, lambda top, k, mid: top / (1 + np.exp(-k * (YEARS - mid))), [90, 0.2, 2008]),
    "top*exp(-b*k^x)": (YEARS, lambda top, k, mid: top * np.exp(-(k ** (YEARS - mid))), [70, 0.88, 2000]),
    "a*exp(-e/(8.314*x))": (KELVINS, lambda a, e: a * np.exp(-e / 8.314 * (1 / KELVINS - 1 / 315)), [9, 9e4]),
}


@pytest.mark.parametrize("text", VAST)
def test_a_curve_with_a_vast_factor(text):
    x, centred, truth = VAST[text]
    y = np.random.default_rng(1).normal(centred(*truth), 1.5)
    assert_reaches(th.fit({"x": x, "y": y}, f"y ~ normal({text}, sd)"), curve_from(centred, y, truth)[1])


@pytest.mark.parametrize("seed", range(3))
def test_peaks_that_overlap(seed):
    x = np.linspace(400, 700, 150)

    def bands(*p):
        return sum(height * np.exp(-(((x - centre) / width) ** 2)) for height, centre, width in np.reshape(p, (3, 3)))

    truth = [0.35, 480, 24, 1.2, 535, 30, 0.3, 590, 20]
    y = np.random.default_rng(seed).normal(bands(*truth), 0.015)
    best, loglik = curve_from(bands, y, truth)
    text = " + ".join(f"h{i}*exp(-((x - c{i})/w{i})^2)" for i in "123")
    fit = th.fit({"x": x, "y": y}, f"y ~ normal({text}, sd)")
    assert_reaches(fit, loglik)
    assert sorted(fit.params[f"c{i}"] for i in "123") == pytest.approx(best[1::3], abs=0.01)
    assert not any("equally well" in note for note in fit.notes)


@pytest.mark.parametrize("period", [0.83, 3.7, 41])
def test_a_wave_at_irregular_times(period):
    rng = np.random.default_rng(2)
    t = np.sort(rng.uniform(0, 200, 70))

    def wave(level, size, period, phase):
        return level + size * np.sin(2 * np.pi * t / period + phase)

    y = rng.normal(wave(12, 0.6, period, 1), 0.2)
    best, loglik = curve_from(wave, y, [12, 0.6, period, 1])
    fit = th.fit({"t": t, "y": y}, "y ~ normal(level + size*sin(2*pi*t/period + phase), sd)")
    assert_reaches(fit, loglik)
    assert abs(fit.params["period"]) == pytest.approx(best[2], rel=1e-5)


@pytest.mark.parametrize(("within", "higher"), [(0.15, "between"), (0.25, "within"), (0.35, "within")])
def test_a_mixed_model_whose_slopes_within_and_between_groups_differ(within, higher):
    rng, groups, size = np.random.default_rng(3), 8, 5
    centres = np.linspace(-4, 4, groups)[:, None]
    x = centres + within * rng.normal(size=(groups, size))
    y = 2 * centres - 1.5 * (x - centres) + rng.normal(0, 0.45, x.shape)

    def profile(ratio):
        # Taking this share of each group's mean from its rows leaves independent errors.
        share = 1 - (1 + size * ratio**2) ** -0.5
        ones, slope, response = ((v - share * v.mean(1, keepdims=True)).ravel() for v in (np.ones_like(x), x, y))
        return linear_loglik([ones, slope], response) + groups * np.log(1 - share)

    heights = np.array([profile(ratio) for ratio in np.geomspace(1e-4, 100, 1500)])
    assert len(local_maxima(np.r_[-np.inf, heights])) == 2
    rows = {"x": x.ravel(), "y": y.ravel(), "lab": np.repeat(list("abcdefgh"), size)}
    fit = th.fit(rows, "y ~ x + (1 | lab)", method="mle")
    assert fit.loglik == pytest.approx(heights.max(), abs=1e-3)
    assert (fit.params["coef[x]"] > 0) == (higher == "between")


def test_a_search_on_part_of_many_rows_finds_a_narrow_peak():
    x = np.linspace(0, 100, 20_000)

    def line(level, slope, height, centre, width):
        return level + slope * x + height * np.exp(-(((x - centre) / width) ** 2))

    truth = [5, 0.02, 6, 61.37, 0.04]  # About 20 rows wide, so the first part of 500 rows may hold none of them.
    y = np.random.default_rng(4).normal(line(*truth), 1)
    fit = th.fit({"x": x, "y": y}, "y ~ normal(level + slope*x + height*exp(-((x - centre)/width)^2), sd)")
    assert_reaches(fit, curve_from(line, y, truth)[1])


ROUGH = {"top": 40, "mid": 1990, "pace": 10, "sd": 1}


@pytest.mark.parametrize("errors", ["normal({}, sd)", "student_t(5, {}, sd)"])
def test_a_start_may_name_any_of_the_parameters(errors):
    law = stats.norm if errors.startswith("normal") else stats.t(5)
    y = 60 / (1 + np.exp((2003 - YEARS) / 4)) + 2 * law.rvs(size=len(YEARS), random_state=5)

    def loglik(top, mid, pace, sd):
        return np.sum(law.logpdf((y - top / (1 + np.exp((mid - YEARS) / pace))) / sd) - np.log(sd))

    best, text = maximum_from(loglik, [60, 2003, 4, 2])[1], "y ~ " + errors.format("top/(1 + exp((mid - x)/pace))")
    for names in (names for count in range(1, 5) for names in combinations(ROUGH, count)):
        assert_reaches(th.fit({"x": YEARS, "y": y}, text, start={name: ROUGH[name] for name in names}), best)
