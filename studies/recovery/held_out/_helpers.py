"""Small pieces that the simulations share."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate


def _draw(rng: np.random.Generator, **ranges: tuple[float, float]) -> SimpleNamespace:
    """Draw each parameter from its range: log-uniformly if the range is positive, and otherwise uniformly."""
    values = {}
    for name, (low, high) in ranges.items():
        share = rng.random()
        values[name] = float(low * (high / low) ** share if low > 0 else low + (high - low) * share)
    return SimpleNamespace(**values)


def _cross(*levels: ArrayLike) -> list[np.ndarray]:
    """Return the columns of a full factorial design, with the last factor changing fastest."""
    return [column.ravel() for column in np.meshgrid(*levels, indexing="ij")]


def _labels(prefix: str, codes: np.ndarray) -> np.ndarray:
    """Turn codes that count from zero into labels such as S01."""
    return np.array([f"{prefix}{code + 1:02d}" for code in codes])


def _negbinom(rng: np.random.Generator, mean: np.ndarray, size: float) -> np.ndarray:
    """Draw counts whose variance is mean + mean²/size."""
    return rng.negative_binomial(size, size / (size + mean))


def _solve(slopes: Callable, initial: Sequence[float], times: np.ndarray) -> np.ndarray:
    """Integrate from time zero, and return one row for each state at the given increasing times."""
    span = (0, times[-1])
    return integrate.solve_ivp(slopes, span, initial, t_eval=times, method="LSODA", rtol=1e-9, atol=1e-11).y
