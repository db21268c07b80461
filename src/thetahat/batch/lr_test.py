"""The likelihood-ratio test, series by series."""

from __future__ import annotations

import numpy as np
import pandas as pd

from thetahat.arrays import Array
from thetahat.batch import tabulating
from thetahat.batch.batch import Batch
from thetahat.errors import ModelError
from thetahat.inference.assessment.lr_test import FITS_WORSE, nesting, statistic_and_p

# Sums of the same values in two orders differ by less than this share of their magnitudes (4,500 ulps).
_ROUNDING = 1e-12


def _places(a: Batch, b: Batch) -> Array:
    """Return where each series of `a` lies in `b`, by its label; or -1."""
    first, second = a.labels, b.labels
    index = second.index
    if len(first.names) > 1 and set(first.names) == set(second.names):
        index = index.reorder_levels(list(first.names))
    return index.get_indexer(first.index) if index.nlevels == first.index.nlevels else np.full(len(first), -1)


def _same_data(a: Batch, b: Batch, places: Array) -> Array:
    """Return whether each series has the same responses in both. NaN, as from an older saved batch, agrees."""
    first, second = (np.array([x.estimates.column("checksum"), x.estimates.column("magnitude")]) for x in (a, b))
    second = second[:, places]
    with np.errstate(invalid="ignore"):
        differ = abs(first - second) > _ROUNDING * np.fmax.reduce(abs(np.concatenate([first, second])))
    return (a.estimates.column("n") == b.estimates.column("n")[places]) & ~differ.any(0)


def likelihood_ratios(a: Batch, b: Batch) -> pd.DataFrame:
    """Return a table of the tests. How the models nest is read from one series for each difference in size."""
    if len(a.labels) != len(b.labels) or ((places := _places(a, b)) < 0).any():
        raise ModelError("the two fits have different series, so their likelihoods do not compare")
    count, both = len(a.labels), ~a.failed & ~b.failed[places]
    same = _same_data(a, b, places)
    notes = np.where(both, "", "no fit").astype(object)
    notes[both & ~same] = "the two fits are not of the same data"
    if not (tested := both & same).any():
        raise ModelError("no series has two fits of the same data, so the likelihoods do not compare")
    fewer, more = (each.estimates.described(lambda detail: detail.free_parameters, float) for each in (a, b))
    extra = more[places] - fewer
    gain = (b.estimates.column("loglik")[places] - a.estimates.column("loglik")) * np.sign(extra)
    statistic, df, pvalue = np.full((3, count), np.nan)
    refusals = []
    for step in np.unique(extra[tested]):
        series = np.flatnonzero(tested & (extra == step))
        try:
            found = nesting(a.solution(series[0]), b.solution(places[series[0]]))
        except ModelError as error:
            refusals.append(error)
            notes[series] = str(error)
            continue
        statistic[series], pvalue[series] = statistic_and_p(gain[series], found)
        df[series], notes[series] = found.df, np.where(np.isnan(pvalue[series]), FITS_WORSE, " ".join(found.notes))
    if np.isnan(pvalue).all():
        raise refusals[0] if refusals else ModelError(FITS_WORSE)
    return tabulating.frame(a.labels.index, {"statistic": statistic, "df": df, "pvalue": pvalue, "note": notes})
