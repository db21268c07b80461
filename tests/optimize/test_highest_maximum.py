"""With no start, or with part of one, a fit reaches the highest maximum of a likelihood that hides it."""

from itertools import combinations

import numpy as np
import pytest
from optimize.references import curve_from, linear_loglik, local_maxima, maximum_from
from scipy import integrate, signal, stats

import thetahat as th
from thetahat.optimize import search
from thetahat.starts import jumps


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


def test_reml_finds_the_slope_within_groups_beside_other_columns():
    rng, groups, size = np.random.default_rng(0), 30, 6
    centres, group_level = rng.normal(0, 3, (2, groups, 1))
    (offsets, z), w = rng.normal(size=(2, groups, size)), group_level.repeat(size, 1)
    x, y = 1990 + centres + 0.3 * offsets, rng.normal(2 * centres - 0.6 * offsets + z + w, 0.2)

    def profile(ratio):
        share = 1 - (1 + size * ratio**2) ** -0.5
        columns = [(v - share * v.mean(1, keepdims=True)).ravel() for v in (np.ones_like(x), x, z, w, y)]
        logs = np.log(np.abs(np.linalg.qr(np.transpose(columns), mode="r").diagonal()))
        return groups * np.log(1 - share) - logs[:4].sum() - (y.size - 4) * logs[4]

    heights = np.array([*map(profile, ratios := np.geomspace(1e-4, 300, 1000))])
    assert len(local_maxima(np.r_[-np.inf, heights])) == 2
    rows = {"x": x, "z": z, "w": w, "y": y, "lab": np.arange(groups).repeat(size)}
    fit = th.fit({name: v.ravel() for name, v in rows.items()}, "y ~ x + z + w + (1 | lab)", method="reml")
    assert fit.params["sd_lab"] / fit.params["scale"] == pytest.approx(ratios[heights.argmax()], rel=0.02)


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


@pytest.mark.parametrize("seed", range(4))
def test_a_broken_stick_whose_best_knot_may_be_a_row(seed):
    rng, x = np.random.default_rng(seed), np.arange(20.0)
    y = rng.normal(1 + 0.2 * x + np.maximum(x - 9, 0), 0.5)
    best = max(linear_loglik([np.ones(20), x, np.maximum(x - knot, 0)], y) for knot in np.linspace(2, 17, 1501))
    assert_reaches(th.fit({"x": x, "y": y}, "y ~ normal(a + b*x + c*max(x - knot, 0), sd)"), best)


def test_a_narrow_peak_beside_a_broad_one():
    x, truth = np.linspace(0, 100, 1000), [5, 40, 15, 3, 83, 0.2]

    def peaks(a, m, s, b, n, w):
        return a * np.exp(-((x - m) ** 2) / (2 * s**2)) + b * np.exp(-((x - n) ** 2) / (2 * w**2))

    y = np.random.default_rng(0).normal(peaks(*truth), 0.2)
    fit = th.fit({"x": x, "y": y}, "y ~ normal(a*exp(-(x - m)^2/(2*s^2)) + b*exp(-(x - n)^2/(2*w^2)), sd)")
    assert_reaches(fit, curve_from(peaks, y, truth)[1])


def test_each_level_has_its_own_frequency():
    t, g, truth = np.tile(np.linspace(0, 20, 80), 3), np.repeat(range(3), 80), [2, 0.9, 2.3, 4.1]

    def waves(a, *w):
        return a * np.sin(np.array(w)[g] * t)

    y = np.random.default_rng(0).normal(waves(*truth), 0.3)
    assert_reaches(th.fit({"t": t, "g": g, "y": y}, "y ~ normal(a*sin(w[g]*t), sd)"), curve_from(waves, y, truth)[1])


@pytest.mark.parametrize("rate", [0.35, 0.6])
def test_a_stock_that_most_starts_would_fish_below_zero(rate):
    shares, stock, catch = rate * np.interp(range(40), [0, 18, 24, 39], [0.1, 0.9, 0.25, 0.3]), 6e4, []
    for share in shares:
        catch.append(share * stock)
        stock += rate * stock * (1 - stock / 6e4) - catch[-1]

    def logs(r, capacity, q):
        path = [capacity]
        for each in catch[:-1]:
            path.append(path[-1] * (1 + r * (1 - path[-1] / capacity)) - each)
        return np.log(q * np.maximum(path, 1))

    y = np.random.default_rng(0).normal(logs(rate, 6e4, 5e-6), 0.1)
    model = "y ~ normal(log(q*B), sd); B = lag(B) + r*lag(B)*(1 - lag(B)/K) - lag(catch); initial(B) = K"
    assert_reaches(th.fit({"catch": catch, "y": y}, model), curve_from(logs, y, [rate, 6e4, 5e-6])[1])


@pytest.mark.parametrize("home", [3.08, -3.1])
def test_a_direction_beside_the_end_of_its_range(home):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(300) < 0.6, rng.vonmises(home, 14, 300), rng.vonmises(0.4, 3, 300))

    def loglik(w, a, k, b, c):
        return np.log(w * stats.vonmises.pdf(y, k, a) + (1 - w) * stats.vonmises.pdf(y, c, b)).sum()

    fit = th.fit({"y": y}, "y ~ mixture(w, von_mises(a, k), von_mises(b, c))")
    assert_reaches(fit, maximum_from(loglik, [0.6, home, 14, 0.4, 3])[1])


@pytest.mark.parametrize("n", [12, 60])
@pytest.mark.parametrize("method", ["mle", "map", "mcmc"])
def test_turning_the_data_turns_the_interval_of_a_direction(method, n):
    y = np.random.default_rng(1).vonmises(0, 2, n)
    turn = 3.1 - np.angle(np.exp(1j * y).mean())
    near, far = (th.fit(np.angle(np.exp(1j * (y + x))), "von_mises", method=method, seed=1) for x in (0, turn))
    # The 2.5% quantile of 2,000 effective draws is known to 0.06 sd, and so a difference of two to 0.085.
    error = (0.34 if method == "mcmc" else 1e-3) * near.se["loc"]
    assert tuple(far.interval("loc")) == pytest.approx(np.add(tuple(near.interval("loc")), turn), abs=error)
    assert far.notes == near.notes


def test_a_search_whose_budget_ends_on_a_new_best_says_so(monkeypatch):
    x = np.linspace(0, 60, 200)
    data = {"x": x, "y": np.random.default_rng(0).normal(np.sin(7.3 * x), 0.5)}
    model = "y ~ normal(a*sin(w*x), sd)"
    assert not any("still improving" in note for note in th.fit(data, model, method="least_squares").notes)
    monkeypatch.setattr(search, "_BUDGET", 1)
    monkeypatch.setattr(jumps, "_FOLLOWED", 1)
    assert any("still improving" in note for note in th.fit(data, model, method="least_squares").notes)


def test_a_maximum_beside_a_pole_of_the_first_variance():
    rng, r, h = np.random.default_rng(1), np.empty(1500), 0.5
    for t in range(len(r)):
        r[t] = np.sqrt(h) * rng.standard_t(6) * 0.82
        h = 0.015 + 0.07 * r[t] ** 2 + 0.91 * h
    r[35] = -10

    def loglik(w, a, gap):
        w, a, gap = np.exp([w, a, gap])
        h = signal.lfilter([1], [1, a + gap - 1], np.r_[w / gap, w + a * r[:-1] ** 2])
        return stats.norm.logpdf(r, 0, np.sqrt(h)).sum()

    usual, sliver = (maximum_from(loglik, np.log(x))[1] for x in ([0.05, 0.07, 0.05], [0.005, 0.05, 0.0005]))
    assert sliver > usual + 1
    text = "r ~ normal(0, sqrt(h)); h = w + a*lag(r)^2 + b*lag(h); initial(h) = w/(1 - a - b)"
    assert_reaches(th.fit({"r": r}, text), sliver)
