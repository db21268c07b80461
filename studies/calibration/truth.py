"""One simulated sample, and the true marginals of its posterior."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Marginal:
    """A distribution function, which rises in straight lines through `below` at `values`."""

    values: np.ndarray
    below: np.ndarray
    mean: float
    sd: float

    @classmethod
    def of_cells(cls, edges, mass):
        middle, mass = (edges[1:] + edges[:-1]) / 2, mass / mass.sum()
        mean = mass @ middle
        return cls(edges, np.append(0, mass.cumsum()), mean, np.sqrt(mass @ (middle - mean) ** 2))

    @classmethod
    def of_density(cls, log_density, lower, upper, cells=20_000):
        edges = np.linspace(lower, upper, cells + 1)
        height = log_density((edges[1:] + edges[:-1]) / 2)
        return cls.of_cells(edges, np.exp(height - height.max()))

    @classmethod
    def of_draws(cls, values, weights):
        """`values` has a row of draws for each weight."""
        values, weights = values[weights > 0].ravel(), np.repeat(weights[weights > 0], values.shape[1])
        order = values.argsort()
        values, mass = values[order], weights[order] / weights.sum()
        mean = mass @ values
        return cls(values, mass.cumsum() - mass / 2, mean, np.sqrt(mass @ (values - mean) ** 2))

    def quantile(self, p):
        return np.interp(p, self.below, self.values)

    def cdf(self, x):
        return np.interp(x, self.values, self.below)

    def has_gap(self, p):
        """Whether the tail that holds this quantile has a mode of its own: going inwards, the density halves."""
        tail = np.linspace(0.001, 0.061, 21)
        widths = np.abs(np.diff(self.quantile(tail if p < 0.5 else 1 - tail)))
        return bool(np.any(widths > 2 * np.minimum.accumulate(widths)))


@dataclass(frozen=True)
class Sample:
    data: dict[str, np.ndarray]
    model: str
    truth: dict[str, Marginal]  # a few parameters, named as in fit.draws
    options: dict = field(default_factory=dict)  # keywords of th.fit, such as family= or series=
