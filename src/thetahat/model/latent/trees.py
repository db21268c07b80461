"""The Gaussian processes of a model that have too many points for a dense matrix, and the tree that serves them."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.expr import Expr
from thetahat.errors import DataError, listing
from thetahat.families.gaussian_process import GaussianProcess
from thetahat.model.bound import Model
from thetahat.model.latent.points import Distances, Points
from thetahat.precision.tree import Tree

# In each region, by the number of inputs. With fewer, most fits would have to be made again.
_FIRST_KNOTS = 32, 64


def large_points(model: Model) -> Points | None:
    own = (each for each in model.spec.inputs if isinstance(each, Distances))
    found = list(dict.fromkeys(each.points for each in own if model.memory.state.get(each)))
    if found[1:]:
        raise DataError(
            f"the gps of {listing(each.text for each in found)} all have thousands of points, and only those of the "
            "same inputs may; round an input, or write s(x) for one of them"
        )
    return found[0] if found else None


def knots_of(model: Model, points: Points) -> int:
    return model.memory.sizes.get(points.column, _FIRST_KNOTS[len(points.inputs) > 1])


def tree_of(model: Model) -> tuple[Tree | None, tuple[Expr, ...]]:
    """Return the tree, if one is needed, and all the processes at its points."""
    if (points := large_points(model)) is None:
        return None, ()
    laws = {x.symbol: x.prior for x in model.structure.processes if isinstance(x.prior, GaussianProcess)}
    laws = {symbol: law for symbol, law in laws.items() if law.axis == points.axis}
    where = model.memory.state[points]
    seen = np.bincount(model.values[points.leaf].ravel(), minlength=where.shape[1]) > 0
    return Tree(where, seen, knots_of(model, points), tuple(law.form for law in laws.values())), tuple(laws)
