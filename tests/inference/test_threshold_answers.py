"""An answer says which period or population it is about."""

import numpy as np
import pytest

import thetahat as th

RAIN = np.random.default_rng(0).exponential(10, 2000)
SHARE = (RAIN > 25).mean()


def test_a_return_level_names_its_unit():
    by_year = th.fit(RAIN, "exponential", threshold=25, per_year=365).return_level(100)
    assert "in years" in str(by_year) and f"{365 * SHARE:.3g} values a year above the threshold 25" in str(by_year)
    by_row = th.fit(RAIN, "exponential", threshold=25).return_level(36500)
    assert "in rows, counting all" in str(by_row) and by_row.estimate == pytest.approx(by_year.estimate)
    assert "in years, of 12 rows" in str(th.fit(RAIN, "exponential", per_year=12).return_level([10, 100]))
    assert not th.fit(RAIN, "exponential").return_level(100).notes


@pytest.mark.parametrize(("question", "argument"), [("quantile", 0.5), ("cdf", 30), ("sf", 30), ("expect", "x")])
def test_other_queries_name_their_population(question, argument):
    (note,) = getattr(th.fit(RAIN, "exponential", threshold=25, per_year=365), question)(argument).notes
    assert f"only the values above the threshold 25, which are {100 * SHARE:.3g}%" in note
    assert not getattr(th.fit(RAIN, "exponential", per_year=365), question)(argument).notes
