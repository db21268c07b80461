"""Each row's probability of each component of a mixture, or of each state of a hidden Markov model."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.axes import sum_terms
from thetahat.algebra.derivative import gradient
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.events import event
from thetahat.algebra.expr import data, symbol, where
from thetahat.arrays import Array
from thetahat.families.mixtures import Mixture, flattened
from thetahat.inference.prediction.continuation import extended
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.data.inputs import ROWS
from thetahat.model.observation import Observation

# An average over so many draws has a Monte Carlo error under 0.02. Long data take fewer, and are surer.
_MOST_DRAWS, _FEWEST_DRAWS, _CELLS = 1000, 50, 2**21
_BLANK = data("a row to be forecast", ROWS)


def labelled_lines(model: Model) -> list[Observation]:
    return [each for each in model.spec.observations if not each.place and isinstance(each.declared, Mixture)]


def mixture_of(line: Observation) -> Mixture:
    assert isinstance(line.declared, Mixture)
    return flattened(line.declared)


def label_names(line: Observation) -> list[str]:
    law = mixture_of(line)
    return [f"{'state' if law.name == 'hmm' else 'component'}{i + 1}" for i in range(len(law.laws))]


@np.errstate(all="ignore")
def label_probabilities(solution: Solution, line: Observation, ahead: int = 0) -> Array:
    """Return them given all the data, with shape (labels, rows). With `ahead`, they are those of so many later rows.

    They are the slopes of the log-likelihood in each label's evidence, so a chain's backward pass needs no code.
    """
    model, law = solution.model, mixture_of(line)
    model, rows, blank = extended(model, ahead)[:3] if ahead else (model, slice(None), np.zeros(model.rows, bool))
    evidence = law.evidence(line.joint.cells if line.joint else [line.response.as_cell(line.seen)]).sum(1)
    evidence = event(where(_BLANK, 0, each) for each in evidence)
    nudges = tuple(symbol(f"evidence for label {i}", ROWS) for i in range(len(evidence)))
    slopes = gradient(sum_terms(ROWS, law.log_likelihood(list(evidence + event(nudges)))), nudges)
    step = max(_CELLS // model.rows // len(nudges), 1)
    points = solution.some_points(1 if solution.draws is None else int(np.clip(4 * step, _FEWEST_DRAWS, _MOST_DRAWS)))
    total = np.zeros((len(nudges), model.rows))
    given = dict.fromkeys(nudges, np.zeros((1, 1, model.rows))) | {_BLANK: 1.0 * blank[None, None]}
    for some in np.array_split(points.swapaxes(0, 1), -(-len(points) // step), 1):
        for own, found in zip(total, evaluate_all(slopes, model.at(some) | given), strict=True):
            own += np.broadcast_to(found, (*some.shape[:2], model.rows))[0].sum(0)
    return total[:, rows] / len(points)
