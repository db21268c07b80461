import tracemalloc
import warnings
from dataclasses import asdict

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats.mstats import mquantiles

from thetahat.diagnostics import autocorrelation, diagnose

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def arviz():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arviz = pytest.importorskip("arviz")
    # The Numba path of ArviZ 0.x loses digits, and fails on recent NumPy.
    if hasattr(arviz, "Numba"):
        arviz.Numba.disable_numba()
    return arviz


def autoregression(rng, correlation, shape=(4, 1000)):
    return lfilter([1], [1, -correlation], rng.normal(size=shape))


def repeating(rng, acceptance, shape=(4, 1000)):
    moves = np.cumsum(rng.random(shape) < acceptance, axis=-1) % shape[-1]
    return np.take_along_axis(rng.normal(size=shape), moves, axis=-1)


CASES = {
    "independent": lambda rng: rng.normal(size=(4, 1000)),
    "antithetic": lambda rng: autoregression(rng, -0.8),
    "correlated": lambda rng: autoregression(rng, 0.8),
    "slow": lambda rng: autoregression(rng, 0.995),
    "heavy tails": lambda rng: rng.standard_cauchy((4, 500)),
    "repeats": lambda rng: repeating(rng, 0.3),
    "rare moves": lambda rng: repeating(rng, 0.01),
    "counts": lambda rng: rng.poisson(2, (3, 400)),
    "odd length": lambda rng: repeating(rng, 0.5, (3, 333)),
    "apart": lambda rng: rng.normal(size=(4, 300)) + np.arange(4)[:, None],
    "unequal spreads": lambda rng: rng.normal(size=(2, 300)) * [[1], [5]],
    "one stuck chain": lambda rng: rng.normal(size=(4, 200)) * [[1], [1], [1], [0]] + 0.1,
    **{f"{n} draws": lambda rng, n=n: rng.normal(size=(3, n)) for n in (4, 5, 6, 7, 9, 12, 27, 30, 101)},
}


def reference(arviz, x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {
            "mean": x.mean(),
            "sd": x.std(ddof=1),
            "rhat": arviz.rhat(x),
            "ess_bulk": arviz.ess(x, method="bulk"),
            "ess_tail": arviz.ess(x, method="tail", prob=(0.05, 0.95)),
            "mcse_mean": arviz.mcse(x, method="mean"),
            "mcse_sd": arviz.mcse(x, method="sd"),
        }


def rests_on_rounding(x, name):
    """ArviZ 0.x and 1.x can put a run of tied draws on different sides of a quantile. We follow 0.x."""
    levels = (0.05, 0.95) if name == "ess_tail" else ()
    return any((x <= mquantiles(x, p, alphap=1, betap=1)[0]).sum() != (x <= np.quantile(x, p)).sum() for p in levels)


@pytest.mark.parametrize("case", CASES)
def test_equals_arviz(arviz, case):
    rng = np.random.default_rng(0)
    draws = np.array([CASES[case](rng) for _ in range(5)], dtype=float)
    ours = asdict(diagnose(draws))
    for index, x in enumerate(draws):
        for name, expected in reference(arviz, x).items():
            if not hasattr(arviz, "Numba") and rests_on_rounding(x, name):
                continue
            np.testing.assert_allclose(ours[name][index], expected, rtol=1e-9, atol=1e-14, err_msg=name)


def test_one_chain_is_checked_by_its_halves(arviz):
    x = autoregression(np.random.default_rng(0), 0.5, (1, 999))
    ours, expected = asdict(diagnose(x)), reference(arviz, x)
    for name in ("ess_bulk", "ess_tail", "mcse_mean", "mcse_sd"):
        np.testing.assert_allclose(ours[name], expected[name])
    assert ours["rhat"] < 1.02
    assert diagnose(x + np.linspace(0, 5, 999)).rhat > 1.2


@pytest.mark.parametrize(("origin", "unit"), [(1e8, 0.03), (0, 1e-100), (0, 1e100)])
def test_units_and_origin_do_not_matter(origin, unit):
    moved = origin + unit * autoregression(np.random.default_rng(0), 0.5)
    plain, ours = diagnose((moved - origin) / unit), diagnose(moved)
    for name in ("rhat", "ess_bulk", "ess_tail"):
        assert getattr(ours, name) == pytest.approx(getattr(plain, name), rel=1e-6)
    for name in ("sd", "mcse_mean", "mcse_sd"):
        assert getattr(ours, name) / unit == pytest.approx(getattr(plain, name), rel=1e-9)


def test_ranks_tell_apart_draws_that_differ_in_their_last_bits():
    steps = autoregression(np.random.default_rng(0), 0.5).ravel().argsort().argsort().reshape(4, -1).astype(float)
    steps[0, 0] = -1e6
    close = 1 + steps * 2.0**-52
    close[0, 0] = -3
    assert diagnose(close).ess_bulk == pytest.approx(diagnose(steps).ess_bulk, rel=1e-12)


def test_an_infinite_draw_has_a_rank():
    draws = autoregression(np.random.default_rng(0), 0.5)
    draws[1, 5], draws[2, 7] = 99, -99
    far = np.where(np.abs(draws) == 99, draws * np.inf, draws)
    assert diagnose(far).ess_bulk == pytest.approx(diagnose(draws).ess_bulk, rel=1e-12)


def test_effective_size_of_an_autoregression():
    found = diagnose(autoregression(np.random.default_rng(0), 0.6, (200, 4, 1000)))
    assert found.ess_bulk.mean() == pytest.approx(4000 * 0.4 / 1.6, rel=0.04)
    assert found.mcse_mean.mean() == pytest.approx(found.mean.std(), rel=4 / np.sqrt(400))


def test_constant_and_stuck_chains():
    constant = diagnose(np.full((4, 100), 0.1))
    assert np.isnan(constant.rhat)
    assert (constant.mean, constant.sd, constant.mcse_mean, constant.mcse_sd) == (0.1, 0, 0, 0)
    assert constant.ess_bulk == constant.ess_tail == 400
    stuck = diagnose(np.repeat([[0.1], [0.2], [0.3], [0.7]], 100, axis=1))
    assert stuck.rhat == np.inf
    assert stuck.ess_bulk < 5


def test_too_few_draws_and_nan_spoil_only_their_own_figures():
    draws = np.random.default_rng(0).normal(size=(3, 4, 100))
    short = diagnose(draws[..., :3])
    np.testing.assert_allclose(short.mean, draws[..., :3].mean((1, 2)))
    assert np.isnan([short.rhat, short.ess_bulk]).all()
    draws[1, 2, 3] = np.nan
    for value in asdict(diagnose(draws)).values():
        assert np.isnan(value).tolist() == [False, True, False]


def test_leading_axes_of_any_layout_in_bounded_memory():
    points = np.random.default_rng(0).normal(size=(40, 4, 500, 50))
    draws = points.transpose(0, 3, 1, 2)
    tracemalloc.start()
    together = diagnose(draws, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < points.nbytes / 2
    for name, alone in asdict(diagnose(draws[17, 31])).items():
        assert getattr(together, name)[17, 31] == pytest.approx(alone)


def test_autocorrelation_is_the_plain_sum():
    draws = autoregression(np.random.default_rng(0), 0.7, (2, 3, 50))
    x = draws[1, 2] - draws[1, 2].mean()
    found = autocorrelation(draws, 10)
    assert found.shape == (2, 3, 11)
    np.testing.assert_allclose(found[1, 2], np.correlate(x, x, "full")[49:60] / (x @ x))
