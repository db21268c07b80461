"""The signs of a vector of loadings, as where some items of a test are keyed the other way."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.derivative import gradient
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import log_likelihood

_CLEAR = 1.645  # A loading is taken to be negative if a one-sided test at 5% says so.


def _scores(model: Model, starts: Array, effect: Expr, loading: Expr) -> Array:
    """Return each loading's part in the likelihood's slope in each effect at zero: (series, loadings, effects)."""
    likelihood, values = log_likelihood(model), model.at(starts[:, :1])
    (slope,), values = gradient(likelihood.expr, (effect,)), likelihood.values | values | {effect: 0 * values[effect]}
    scores = [evaluate(slope, values | {loading: values[loading] * one}) for one in np.eye(model.width(loading))]
    found = np.nan_to_num(np.concatenate(scores, 1), posinf=0, neginf=0)
    return np.asarray(found - found.mean(2, keepdims=True))


def _signs(scores: Array) -> Array:
    """Return the sign of each row's covariance with the others' first principal component: (series, 1, rows)."""
    count = scores.shape[1]
    weights = np.linalg.eigh(scores @ scores.mT * (1 - np.eye(count)))[1][:, :, -1:]
    weights *= np.where((np.sign(weights) / np.arange(1, count + 1)[:, None]).sum(1, keepdims=True) < 0, -1, 1)
    products = scores * (weights.mT @ scores - weights * scores)
    return np.where(products.sum(2) < -_CLEAR * np.linalg.norm(products, axis=2), -1, 1)[:, None]


def with_signed_loadings(model: Model, starts: Array) -> Array:
    """Turn about the loadings that run against the rest, with their offsets, where the starts have all alike."""
    structure = model.structure
    free = {each for loadings in structure.arbitrary_signs for each in loadings if each.axis}
    for effect, role in structure.roles.items():
        for loading in (each for each in role.loadings if each in free):
            signs = _signs(scores := _scores(model, starts, effect, loading))
            for each in (loading, *(x for x in role.offsets if x.axis == loading.axis)):
                starts[:, :, model.slices[each]] *= signs
            own, anew = starts[:, :, model.slices[effect]], signs @ scores
            anew *= own.std(2, keepdims=True)[:, :1] / anew.std(2, keepdims=True)
            np.copyto(own, anew, where=(signs < 0).any(2, keepdims=True))
    return starts
