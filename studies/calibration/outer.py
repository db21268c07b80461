"""Integrate over the few outer parameters that remain when a model's effects are integrated out.

The rule is importance sampling at Sobol points, in the priors' normal scores. Its proposal starts from each mode and is
fitted by EM (Cappé et al. 2008, adaptive importance sampling in general mixture classes). A kind gives a start in each
mode that it was built to have, and draws from the prior look for others.
"""

import re
from contextvars import ContextVar

import numpy as np
from scipy import optimize, special
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from calibration.truth import Marginal, Sample

FINENESS = ContextVar("fineness", default=1)  # 2 doubles every grid and set of points, and scrambles the points anew.
FROM_SCORE = {
    "normal": lambda z, m, s: m + s * z,
    "lognormal": lambda z, m, s: np.exp(m + s * z),
    "halfnormal": lambda z, s: -s * ndtri(ndtr(-z) / 2),
    "halfcauchy": lambda z, s: s / np.tan(np.pi / 2 * ndtr(-z)),
    "cauchy": lambda z, m, s: m + s * np.sign(z) / np.tan(np.pi * ndtr(-abs(z))),
    "exponential": lambda z, rate: -special.log_ndtr(-z) / rate,
    "uniform": lambda z, a, b: a + (b - a) * ndtr(z),
    "beta": lambda z, a, b: special.betaincinv(a, b, ndtr(z)),
}


def log_sum(x):
    """The logarithm of the sum of exponentials, along the first axis."""
    top = x.max(0)
    return top + np.log(np.exp(np.maximum(x - top, -50)).sum(0))  # An underflow in exp is slow.


class Priors:
    """The lines `name ~ family(numbers)`. A name indexed by a column stands for one parameter at each of its levels."""

    def __init__(self, text, data):
        self.names, self.blocks = [], []
        for name, family, numbers in re.findall(r"([^\s;]+) ~ (\w+)\((.*?)\)", text):
            stem, _, index = name.rstrip("]").partition("[")
            indexed = index in data and stem != "coef"
            names = [f"{stem}[{level}]" for level in np.unique(data[index])] if indexed else [name]
            columns = slice(len(self.names), len(self.names) + len(names))
            self.blocks.append((columns, FROM_SCORE[family], [float(x) for x in numbers.split(",")]))
            self.names += names

    def values(self, z):
        return [transform(z[:, columns], *numbers) for columns, transform, numbers in self.blocks]

    def scores(self, values):
        z = np.linspace(-8, 30, 38_001)
        table = np.hstack(self.values(np.repeat(z[:, None], len(self.names), 1)))
        return [np.array([np.interp(x, table[:, i], z) for i, x in enumerate(np.hstack(v))]) for v in values]


def modes(height, starts):
    """Return the centre and covariance of each distinct mode that may hold any mass."""
    d, found = len(starts[0]), []
    steps = np.vstack([np.zeros(d), np.eye(d), -np.eye(d)])

    def depth(z, h=1e-5):
        f = -np.fmax(height(z + h * steps), -1e100)
        return f[0], (f[1 : d + 1] - f[d + 1 :]) / (2 * h)

    ends = [optimize.minimize(depth, z, jac=True, method="BFGS", options={"gtol": 0.01, "maxiter": 80}) for z in starts]
    for end in sorted(ends, key=lambda end: end.fun):
        if end.fun > 1e99 or any((end.x - z) @ np.linalg.solve(cov, end.x - z) < 1 for z, cov, _ in found):
            continue
        hessian = np.array([depth(end.x + 1e-4 * e)[1] - depth(end.x - 1e-4 * e)[1] for e in np.eye(d)]) / 2e-4
        curvature, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        curvature = np.clip(curvature, 0.5, 1e10)
        found.append((end.x, axes / curvature @ axes.T, -end.fun - np.log(curvature).sum() / 2))
    return [(z, cov) for z, cov, mass in found if mass > max(mass for *_, mass in found) - 14]


def log_components(z, components):
    rows = []
    for share, centre, cov in components:
        root = np.linalg.cholesky(cov)
        white = (z - centre) @ np.linalg.inv(root).T
        rows.append(np.log(share) - np.log(root.diagonal()).sum() - np.einsum("ij,ij->i", white, white) / 2)
    return np.array(rows)


def propose(components, n, rng):
    """Return n points from a normal mixture, their log-density, and a further uniform coordinate."""
    shares = np.cumsum([0, *(share for share, *_ in components)])
    ends = np.round(n * shares / shares[-1]).astype(int)
    uniform = qmc.Sobol(len(components[0][1]) + 1, seed=rng).random(n) + 2.0**-31
    z, used = ndtri(uniform[:, 1:]), []
    for (_, centre, cov), first, last in zip(components, ends, ends[1:], strict=False):
        if last > first:
            z[first:last] = centre + z[first:last] @ np.linalg.cholesky(cov).T
            used.append(((last - first) / n, centre, cov))
    density = [log_sum(log_components(part, used)) for part in np.array_split(z, 1 + n // 4096)]
    return z, np.concatenate(density), uniform[:, :1]


def refit(components, z, weights):
    """Take a few steps of EM. Each component keeps some of its old shape, so that it cannot collapse."""
    weights = np.minimum(weights, weights.sum() * 8 / len(z))
    weights, memory = weights * weights.sum() / (weights @ weights), 2 * z.shape[1] + 2
    for _ in range(3):
        logs, fitted = log_components(z, components), []
        for w, (_, centre, cov) in zip(weights * np.exp(logs - log_sum(logs)), components, strict=True):
            centre = (w @ z + memory * centre) / (w.sum() + memory)
            cov = ((z - centre).T * w @ (z - centre) + memory * cov) / (w.sum() + memory)
            fitted.append(((w.sum() + 1) / weights.sum(), centre, cov))
        components = fitted
    return components


def integrate(priors, likelihood, watch, starts, power, restarts, within):
    """Return the marginals of the outer parameters in `watch`, and of the effects that `likelihood` draws."""
    fineness, d = FINENESS.get(), len(priors.names)
    rng, n = np.random.default_rng(fineness), 2**power * fineness

    def evaluate(z, uniforms=None):
        heights, drawn = [], []
        for first in range(0, len(z), 256):
            part = slice(first, first + 256)
            found = likelihood(*priors.values(z[part]))
            value, draw = found if isinstance(found, tuple) else (found, lambda _: {})
            heights.append(np.fmax(value.ravel() - (z[part] ** 2).sum(1) / 2, -np.inf))
            if uniforms is not None:
                drawn.append(draw(uniforms[:, part]))
        return np.concatenate(heights), drawn

    def weigh(z, log_ratio):
        log_ratio = np.where(within(*priors.values(z)).ravel(), log_ratio, -np.inf) if within else log_ratio
        return np.exp(log_ratio - log_ratio.max())

    given, tried = priors.scores(starts), rng.normal(size=(512, d))
    more = restarts * fineness**2  # The highest draws often share a mode, so as many others join them.
    best = [*np.argsort(-evaluate(tried)[0])[:more], *range(more)]
    peaks = modes(lambda z: evaluate(z)[0], [*given, *tried[best]])
    peaks = [(z, cov) for z, cov in peaks if not within or within(*priors.values(z[None])).all()] or peaks
    pieces = max(3, 12 // len(peaks))
    fitted = [
        (1 / pieces / len(peaks), z + 0.6 * np.linalg.cholesky(cov) @ rng.normal(size=d), cov)
        for z, cov in peaks
        for _ in range(pieces)
    ]
    # A start that is no mode may still lie in a long, low tail.
    far = [z for z in given if all((z - x) @ np.linalg.solve(cov, z - x) > 16 + 2 * d for x, cov in peaks)]
    tails = [(0.1 / len(far), z, 0.4 * np.eye(d)) for z in far]

    def proposal():
        """The fit, with wider copies for the tails, and the prior, which bounds the weights."""
        wide = [(0.2 * share + 0.05 / len(fitted), z, (2 + 4 / d) * cov) for share, z, cov in fitted]
        guards = [(0.03 / len(peaks), z, 12 * cov) for z, cov in peaks] + tails
        return [
            *((0.7 * share, z, 1.1 * cov) for share, z, cov in fitted),
            *wide,
            *guards,
            (0.02, np.zeros(d), np.eye(d)),
        ]

    def adapt(z, weights):
        fitted[:] = refit(fitted, z, weights)
        if weights.max() > 20 * weights.mean():  # The proposal is too thin there, as at the end of a curved ridge.
            heaviest = z[[weights.argmax()]]
            fitted.append((0.03, heaviest[0], fitted[log_components(heaviest, fitted).argmax()][2]))

    copies = min(32, max(2, 2**19 * fineness // n))
    for _ in range(5):
        for _ in range(4):
            z, density, _ = propose(proposal(), max(512, n // 16), rng)
            adapt(z, weigh(z, evaluate(z)[0] - density))
        z, density, u = propose(proposal(), n, rng)
        uniforms = np.stack([(u + np.arange(copies)) / copies, rng.uniform(1e-12, 1, (n, copies))])
        height, drawn = evaluate(z, uniforms)
        weights, values = weigh(z, height - density), np.hstack(priors.values(z))
        if weights.sum() ** 2 > 0.4 * n * (weights @ weights):  # A good proposal gives an efficiency of 0.7 to 0.9.
            break
        adapt(z, weights)
    else:
        raise ArithmeticError("the truth is unsafe, since a few points hold much of the weight")
    draws = {name: values[:, [priors.names.index(name)]] for name in watch}
    draws |= {name: np.vstack([part[name] for part in drawn]) for name in drawn[0]}
    return {name: Marginal.of_draws(x, weights) for name, x in draws.items()}


def posterior(data, model, priors, likelihood, watch, starts, *, power=17, restarts=4, within=None, **options):
    """Return the sample whose text is `model` and `priors`, with the truth from 2^power points.

    `likelihood` takes an array (points, levels) for each line of `priors`. It returns the log-likelihood, and may add a
    function that turns uniforms (2, points, copies) into draws of effects, by name. `within` restricts the parameters.
    """
    with np.errstate(all="ignore"):
        truth = integrate(Priors(priors, data), likelihood, watch.split(), starts, power, restarts, within)
    return Sample(data, f"{model}\n{priors}", truth, options)


def balanced(rng, build, low, high, name, cut):
    """Return the sample `build(knob, power)` that has 3% to 97% of the parameter `name` below `cut`.

    Two modes rarely share the mass by chance. Bisection between `low` and `high` finds the knob, such as a prior's
    mean, at which they do. The mass below the cut must fall as the knob goes from `low` to `high`.
    """
    share, token = special.expit(rng.uniform(-3.5, 3.5)), FINENESS.set(1)
    for _ in range(7):
        knob = (low + high) / 2
        low, high = (knob, high) if build(knob, 9).truth[name].cdf(cut) > share else (low, knob)
    FINENESS.reset(token)
    return build((low + high) / 2, 15)
