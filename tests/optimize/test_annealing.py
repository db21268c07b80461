import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th

WAVE = "y ~ cauchy(sin(w*t + p), 0.3); w ~ uniform(0, 10); p ~ uniform(0, 6.3)"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("search", ["auto", "anneal"])
def test_annealing_finds_the_highest_of_hundreds_of_maxima(seed, search):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 100, 40))
    y = np.sin(rng.uniform(1, 9) * t + 2) + 0.3 * rng.standard_cauchy(40)
    w, p = np.linspace(0, 10, 4000)[:, None, None], np.linspace(0, 6.3, 25)[:, None]
    profile = stats.cauchy.logpdf(y, np.sin(w * t + p), 0.3).sum(2).max(1)
    assert np.count_nonzero(np.diff(np.sign(np.diff(profile))) < 0) > 100
    fit = th.fit({"t": t, "y": y}, WAVE, method="map", search=search, seed=1)
    assert fit.loglik >= profile.max()
    assert fit.params["w"] == pytest.approx(w.ravel()[profile.argmax()], abs=0.01)


def test_the_default_search_depends_on_neither_the_seed_nor_the_batch():
    rng = np.random.default_rng(7)
    t = np.sort(rng.uniform(0, 100, 40))
    y = np.sin(6 * t + 2) + 0.3 * rng.standard_cauchy(40)
    first, second = (th.fit({"t": t, "y": y}, WAVE, method="map", seed=seed) for seed in (1, 2))
    assert first.params == second.params
    pair = {"t": np.r_[t / 1000, t], "y": np.r_[y, y], "site": np.repeat(["brief", "long"], 40)}
    assert th.fit(pair, WAVE, method="map", by="site")["long"].params == pytest.approx(first.params)


def test_annealing_ends_in_a_verified_maximum_of_the_likelihood():
    y = np.r_[np.linspace(-50, 40, 31), 20.3, 20.31, 20.32]

    def loss(location):
        return -stats.cauchy.logpdf(y, location, 0.02).sum()

    best = optimize.minimize_scalar(loss, bounds=(20.2, 20.4), options={"xatol": 1e-9})
    assert best.fun < min(map(loss, y[:-3]))
    fit = th.fit({"y": y}, "y ~ cauchy(m, 0.02)", search="anneal", seed=1)
    assert fit.params["m"] == pytest.approx(best.x, abs=1e-5)


def test_an_unknown_search_is_named():
    with pytest.raises(th.ModelError, match="did you mean 'anneal'"):
        th.fit([1.0, 2.0, 4.0], "normal", search="aneal")
