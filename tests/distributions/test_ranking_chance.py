"""A candidate whose optimum rests on a few values does not win a ranking by chance, and its notes are shown."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th

MIXTURE = "mixture(normal, normal)"
BULK = stats.norm.ppf((np.arange(40) + 0.5) / 40)


@pytest.mark.parametrize("width", [3e-3, 1e-4])
def test_close_values_do_not_win_however_close(width, tmp_path):
    ranking = th.rank(np.r_[BULK, 2.5 + width * np.arange(3)], ["normal", MIXTURE])
    assert ranking.table["aicc"].idxmin() == MIXTURE
    assert ranking.names[0] == "normal"
    assert ranking.weights[MIXTURE] < 0.2
    assert th.load(ranking.save(tmp_path / "saved")).weights == ranking.weights
    page = ranking.report(tmp_path / "ranking.html").read_text("utf-8")
    for shown in (repr(ranking), ranking._repr_html_(), str(ranking.to_dict()), page):
        assert "chance cluster" in " ".join(shown.split())


@pytest.mark.parametrize("second", [4 + 0.5 * BULK[::2], [9.0, 9.4, 10.1], 0.7 + 0.1 * BULK])
def test_a_true_component_wins(second):
    assert th.rank(np.r_[BULK, second], ["normal", MIXTURE]).names[0] == MIXTURE


def test_ends_on_the_extreme_values_pay_log_n_each():
    x = 3 + BULK[::4]
    table = th.rank(x, ["normal", "exponential", "uniform", "pareto", "lomax"]).table
    expected = {"normal": 0, "exponential": 0, "lomax": 0, "pareto": 2 * np.log(10), "uniform": 4 * np.log(10)}
    assert table["penalty"].to_dict() == pytest.approx(expected)
    assert th.rank(np.linspace(2, 5, 100), ["normal", "uniform"]).names[0] == "uniform"


def test_the_uniform_seldom_wins_small_normal_samples_by_group():
    samples = np.random.default_rng(0).normal(size=(200, 12))
    rankings = th.rank(samples, ["normal", "uniform"], axis=1)
    # By AICc alone it wins nearly all. The rate with the penalty is near 2%, so 10% is over five standard errors.
    assert (rankings.best["family"] == "uniform").mean() < 0.1
    assert rankings[7].weights == pytest.approx(th.rank(samples[7], ["normal", "uniform"]).weights)


def test_a_note_that_all_share_is_given_once():
    ranking = th.rank({"x": np.r_[5 + BULK, np.nan]}, ["normal", "gamma", "uniform"], missing="drop")
    shared, own = ranking["normal"].notes[0], ranking["uniform"].notes[0]
    assert sorted(ranking.notes) == sorted([shared, f"(uniform) {own}"])
