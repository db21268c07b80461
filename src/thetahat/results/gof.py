"""The tests of one fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

from thetahat.inference.assessment.gof import GoodnessOfFit
from thetahat.output.frames import gof_grid

if TYPE_CHECKING:
    import pandas as pd


class FitTests(GoodnessOfFit):
    """The tests by name, each with `statistic` and `pvalue`; "ks", "ad", "cvm", "chi2" and "lb" also do."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each test, with its statistic and p-value."""
        import pandas as pd

        rows = [(test.statistic, test.pvalue) for test in self.values()]
        return pd.DataFrame(rows, pd.Index(list(self), name="test"), ["statistic", "pvalue"])

    def __repr__(self) -> str:
        return gof_grid(self).text()

    def _repr_html_(self) -> str:
        return gof_grid(self).html()
