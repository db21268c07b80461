"""The two studies of the demo, written with the calls that any user has."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

import thetahat as th
from thetahat.cli.spelling import as_flags
from thetahat.output import numbers
from thetahat.output.grid import Grid, wrapped
from thetahat.output.page import Page

_RULE_OF_THUMB = (0.2, 0.3)  # Around the optimal 0.234 of Roberts, Gelman and Gilks (1997).


@dataclass(frozen=True)
class Study:
    """A worked study, whose `story` holds the paragraphs and tables to print, in order."""

    name: str
    title: str
    truth: Mapping[str, float]
    data: pd.DataFrame
    results: Mapping[str, Any]
    story: Sequence[str | Grid | Page]
    figures: Mapping[str, Callable[[], Any]]

    def text(self, width: int) -> str:
        parts = [
            "\n".join(wrapped(part, width)) if isinstance(part, str) else part.reworded(as_flags).text(width)
            for part in self.story
        ]
        return "\n\n".join([f"{self.title}\n{'=' * len(self.title)}", *parts])

    def record(self) -> dict[str, Any]:
        return {"truth": self.truth, **{name: result.to_dict() for name, result in self.results.items()}}


def _effective(fit: th.Fit) -> float:
    return min(fit.diagnostics["ess_bulk"].values())


def _kept(fit: th.Fit) -> int:
    return next(iter((fit.draws or {}).values())).size


def _samplers(fits: Mapping[str, th.Fit], truth: Mapping[str, float]) -> Grid:
    rows = [
        [
            label,
            *(numbers.fixed(fit.params[name], 4) for name in truth),
            f"{fit.diagnostics['acceptance_rate']:.1%}",
            numbers.count(_kept(fit)),
            numbers.count(_effective(fit)),
            fit.status,
        ]
        for label, fit in fits.items()
    ]
    rows.append(["truth", *(numbers.fixed(value, 4) for value in truth.values()), "", "", "", ""])
    return Grid("Posterior means, by sampler", ["sampler", *truth, "accepted", "draws", "effective", "status"], rows)


def _verdict(own: th.Fit, default: th.Fit) -> str:
    rate, (low, high) = own.diagnostics["acceptance_rate"], _RULE_OF_THUMB
    side = "below" if rate < low else "above" if rate > high else "within"
    name = min(own.params, key=own.diagnostics["ess_bulk"].get)
    return (
        f"The study's sampler accepts {rate:.1%} of its proposals, {side} the rule of thumb of 20-30%. Its "
        f"{_kept(own):,} draws are worth only {_effective(own):,.0f} independent ones, so its mean of {name} has a "
        f"Monte Carlo error of {own.diagnostics['mcse'][name]:.2g}. The default sampler gets "
        f"{_effective(default):,.0f} effective draws from {_kept(default):,}, and an error of "
        f"{default.diagnostics['mcse'][name]:.2g}."
    )


def inverse_gamma(seed: int) -> Study:
    truth = {"shape": 3.0, "scale": 1.0}
    priors = {"shape": "chi2(2)", "scale": "chi2(3)"}
    x = th.simulate("invgamma", truth, n=1000, seed=seed)
    methods = th.compare(x, "invgamma", priors=priors, truth=truth, seed=seed)
    posterior = partial(th.fit, x, "invgamma", priors=priors, seed=seed)
    start = {"shape": 2, "scale": 0.5}
    own = posterior(sampler="componentwise", proposal="chi2(current)", start=start, chains=1, warmup=1000, draws=9000)
    rejection = posterior(sampler="rejection")
    samplers = {"the study's": own, "rejection": rejection, "default": methods["mcmc"]}
    return Study(
        "invgamma",
        "Study 1: five ways to estimate an inverse gamma",
        truth,
        pd.DataFrame({"x": x}),
        {"methods": methods, "componentwise": own, "rejection": rejection},
        [
            "The data are 1,000 draws with shape 3 and scale 1. Least squares fits a histogram of 200 bins.",
            methods.page(),
            "The study's own sampler is single-component Metropolis-Hastings. It proposes each parameter in turn from "
            "a chi-square whose degrees of freedom are its current value. It starts at (2, 0.5), takes 10,000 steps "
            "and discards 1,000. Rejection sampling, from its theory part, gives independent draws.",
            _samplers(samplers, truth),
            _verdict(own, methods["mcmc"]),
        ],
        {
            "density": partial(methods["mle"].plot, "density", truth=truth),
            "histogram": partial(methods["mle"].plot, "histogram"),
            "frequencies": partial(methods["least_squares"].plot, "frequencies", truth=truth),
            **{kind: partial(own.plot, kind, truth=truth) for kind in ("trace", "acf", "posterior")},
            "default-sampler": partial(methods["mcmc"].plot, truth=truth),
            "methods": methods.plot,
        },
    )


def straight_line(seed: int) -> Study:
    truth = {"a": 5.0, "b": 0.0, "sd": 10.0}
    model = "y ~ normal(a*x + b, sd)"
    priors = {"a": "uniform(0, 10)", "b": "normal(0, 5)", "sd": "uniform(0, 30)"}
    data = th.simulate(model, truth, data={"x": range(-15, 16)}, seed=seed)
    methods = th.compare(
        data, model, methods=["least_squares", "mle", "map", "mcmc"], priors=priors, truth=truth, seed=seed
    )
    posterior = partial(th.fit, data, model, priors=priors, seed=seed)
    as_written = partial(posterior, start={"a": 4, "b": 0, "sd": 10}, chains=1, warmup=5000, draws=5000)
    own = as_written(sampler="metropolis", proposal={"a": 0.1, "b": 0.5, "sd": 0.3})
    gibbs = as_written(sampler="gibbs")
    reciprocal = posterior(priors=priors | {"sd": "log_flat"})
    samplers = {"the study's": own, "Gibbs": gibbs, "default": methods["mcmc"], "default, prior 1/sd": reciprocal}
    return Study(
        "line",
        "Study 2: a straight line by Metropolis-Hastings and Gibbs",
        truth,
        data,
        {"methods": methods, "metropolis": own, "gibbs": gibbs, "reciprocal-prior": reciprocal},
        [
            "The data are y = 5*x + 0 with normal noise of sd 10, at x = -15, ..., 15.",
            methods.page(),
            "The study's own sampler is a random walk with normal steps of sd (0.1, 0.5, 0.3). It starts at "
            "a = 4, b = 0 and sd = 10, takes 10,000 steps and discards 5,000. Gibbs sampling runs for as long.",
            _samplers(samplers, truth),
            _verdict(own, methods["mcmc"]),
            "The study checks its posterior against the table of ordinary least squares:",
            methods["least_squares"].page(),
        ],
        {
            "data": partial(own.plot, "data"),
            "loglik": partial(methods["mle"].plot, "loglik", parameter="a", span=(3, 7), truth=truth),
            "curve": partial(methods["mcmc"].plot, "curve", truth=truth),
            "metropolis": partial(own.plot, truth=truth),
            "gibbs": partial(gibbs.plot, truth=truth),
            "default-sampler": partial(methods["mcmc"].plot, truth=truth),
        },
    )
