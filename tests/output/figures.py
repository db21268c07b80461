"""Data to plot, and ways to read a figure."""

import numpy as np
from matplotlib.text import Text

rng = np.random.default_rng(5)
N = 120
X, Z, GROUP = rng.uniform(0, 10, N), rng.normal(size=N), rng.choice(["_a", "$b$", r"c\d"], N)
LIFE, ENTRY = 10 * rng.weibull(1.5, N), rng.uniform(0, 1, N)
DATA = {
    "x": X,
    "z": Z,
    "g": GROUP,
    "y": 1 + 2 * X + rng.normal(size=N),
    "w": X + 5 * Z + 3 * (GROUP == "_a") + 0.1 * rng.normal(size=N),
    "k": rng.poisson(3, N),
    "life": LIFE,
    "time": np.minimum(LIFE, 12),
    "failed": LIFE < 12,
    "lower": np.floor(LIFE / 2) * 2,
    "upper": np.where(LIFE < 16, np.floor(LIFE / 2) * 2 + 2, np.nan),
    "entry": ENTRY * LIFE,
}


def drawn(ax, name):
    """The x and y of the line that the legend calls `name`."""
    legend = ax.get_legend()
    handle = legend.legend_handles[[text.get_text() for text in legend.get_texts()].index(name)]
    same = lambda line: (line.get_color(), line.get_marker()) == (handle.get_color(), handle.get_marker())  # noqa: E731
    return np.array(next(filter(same, ax.lines)).get_data(), float)


def words(figure):
    return " | ".join(text.get_text() for text in figure.findobj(Text))
