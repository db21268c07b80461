"""Batches saved in format 1 keep opening. Never regenerate the files: they stand for those that users have kept."""

from pathlib import Path

import numpy as np
import pytest

import thetahat as th

KEPT = Path(__file__).parents[1] / "output" / "format-1"
GROUPS = {"north": [1.0, 2.0, 4.0, 9.0], "南": [3.0, 5.0, 10.0], "flat": [2.0, 2.0]}


def test_a_format_1_batch_opens_and_answers():
    fits = th.load(KEPT / "batch.thetahat")
    assert list(fits.failures) == ["flat"]
    medians = fits.quantile(0.5, kind="wald")
    for name in ("north", "南"):
        x = np.array(GROUPS[name])
        assert fits[name].params == pytest.approx({"loc": x.mean(), "scale": x.std()})
        assert medians.loc[name, "se"] == pytest.approx(x.std() / np.sqrt(len(x)), rel=1e-4)


def test_format_1_comparisons_and_rankings_open_and_answer():
    comparisons, rankings = (th.load(KEPT / f"{kind}.thetahat") for kind in ("comparisons", "rankings"))
    x = np.array([3.0, 5.0, 10.0, 4.0, 8.0, 7.0])
    assert list(comparisons.fits) == ["moments", "mle"]
    assert comparisons["南"]["mle"].params == pytest.approx({"loc": x.mean(), "scale": x.std()})
    assert list(rankings.best["family"]) == ["exponential", "normal"]
    assert rankings["南"]["exponential"].params == pytest.approx({"rate": 1 / x.mean()})
