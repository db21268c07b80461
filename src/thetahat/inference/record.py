"""Add to a method's estimates what tables and rankings show: names, sizes, derived quantities and errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.base import loglik_at
from thetahat.estimators.estimates import Detail, Estimates
from thetahat.inference.intervals import uncertainty
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model

POSTERIOR_FIGURES = ("rhat", "ess_bulk", "ess_tail")


def describe(found: Estimates, model: Model, example: Solution) -> None:
    """Add each series' size and log-likelihood, and the names that all share with the `example`."""
    shape: dict[str, Any] = {"names": example.names, "free_parameters": example.free_parameters, "remarks": model.notes}

    def described(detail: Detail) -> Detail:
        return Detail("failed", detail.notes[:1], "FitError") if detail.status == "failed" else detail._replace(**shape)

    failed = found.having("failed")
    found.revise(described)
    if np.isnan(found.column("loglik")[~failed]).any():
        found.columns["loglik"] = loglik_at(model, found.columns["point"])
    for column in found.columns.values():
        column[failed] = np.nan
    found.columns["n"] = model.sizes.copy()


def of_solution(solution: Solution) -> Estimates:
    """Return a single fit as a store of estimates with one described row."""
    found = Estimates.from_rows([replace(solution.estimate, loglik=solution.loglik)])
    describe(found, solution.model, solution)
    return found


def add_reported(found: Estimates, model: Model, solutions: Callable[[Array], list[Solution]]) -> None:
    """Add the columns `estimate` and `se`. Errors that need the bootstrap are left until they are wanted."""
    if not (good := np.flatnonzero(~found.having("failed"))).size:
        return
    found.columns["estimate"] = found.columns["point"].copy()
    if "covariance" in found.columns:
        found.columns["se"] = np.sqrt(np.diagonal(found.columns["covariance"], axis1=1, axis2=2))
    for i, covariance in found.factored.items():
        found.put("se", [i], np.sqrt(covariance.diagonal())[None])
    if found.runs:
        diagnoses = [found.runs[i].diagnosis for i in good.tolist()]
        found.put("se", good, [each.sd for each in diagnoses])
        for name, worst in zip(POSTERIOR_FIGURES, (np.max, np.min, np.min), strict=True):
            found.put(name, good, worst([getattr(each, name) for each in diagnoses], axis=1))
    special = good if model.spec.derived else np.flatnonzero(found.described(lambda x: bool(x.limits), bool))
    if special.size:
        own = solutions(special)
        found.put("estimate", special, list(map(uncertainty.estimates, own)))
        if "se" in found.columns:
            found.put("se", special, list(map(uncertainty.standard_errors, own)))
