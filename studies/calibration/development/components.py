"""Mixtures, sums of like terms and periodic curves."""

import numpy as np

from calibration.inner import mixture, normal, unit
from calibration.outer import posterior


def _ascending(*locations):
    return np.all(np.diff(np.hstack(locations)) > 0, 1)


def two_normals(rng):
    u, w, gap = unit(rng), rng.uniform(0.3, 0.7), rng.uniform(5, 8)
    y = u * np.where(rng.random(100) < w, rng.normal(0, 1, 100), rng.normal(gap, 1.3, 100))

    def likelihood(a, b, s1, s2, w):
        return mixture((w, normal(y, a, s1)), (1 - w, normal(y, b, s2)))

    location, scale = f"normal({3 * u}, {6 * u})", f"lognormal({np.log(u):.3g}, 0.6)"
    priors = f"a ~ {location}; b ~ {location}; s1 ~ {scale}; s2 ~ {scale}; w ~ beta(2, 2)"
    model, start = "y ~ mixture(w, normal(a, s1), normal(b, s2))", (0, gap * u, u, u, w)
    return posterior({"y": y}, model, priors, likelihood, "a b s1 w", [start], within=lambda a, b, *_: a < b)


def three_normals(rng):
    """The weights are uniform on the simplex, so all three components are interchangeable."""
    u, centres = unit(rng), np.cumsum(rng.uniform(4.5, 7, 3)) - 11
    y = u * rng.normal(rng.choice(centres, 120, p=rng.dirichlet([15] * 3)))

    def likelihood(a, b, c, sd, w, v):
        return mixture((w, normal(y, a, sd)), ((1 - w) * v, normal(y, b, sd)), ((1 - w) * (1 - v), normal(y, c, sd)))

    model = "y ~ mixture(w, normal(a, sd), mixture(v, normal(b, sd), normal(c, sd)))"
    priors = "".join(f"{name} ~ normal(0, {8 * u}); " for name in "abc")
    priors += f"sd ~ halfnormal({2 * u}); w ~ beta(1, 2); v ~ beta(1, 1)"
    start = (*u * centres, u, 0.33, 0.5)
    return posterior({"y": y}, model, priors, likelihood, "a b c w", [start], within=lambda *p: _ascending(*p[:3]))


def two_normals_for_three_clusters(rng):
    """The middle cluster joins one side or the other, even when the components are in order."""
    u, side, middle = unit(rng), rng.normal(6, 0.7, 25), rng.normal(0, 0.7, 12)
    y = u * np.concatenate([-side, middle, -middle, side + rng.uniform(-0.15, 0.15)])

    def likelihood(a, b, w):
        return mixture((w, normal(y, a, 1.5 * u)), (1 - w, normal(y, b, 1.5 * u)))

    model = f"y ~ mixture(w, normal(a, {1.5 * u}), normal(b, {1.5 * u}))"
    priors = f"a ~ normal(0, {8 * u}); b ~ normal(0, {8 * u}); w ~ beta(1, 1)"
    starts = [(-6 * u, 3 * u, 0.33), (-3 * u, 6 * u, 0.67)]
    return posterior({"y": y}, model, priors, likelihood, "a b w", starts, within=lambda a, b, _: a < b)


def two_exponentials(rng):
    u, slow, t = unit(rng), rng.uniform(0.1, 0.2), np.geomspace(0.05, 25, 30)
    fast, (a, b) = slow * rng.uniform(8, 15), u * rng.uniform(3, 7, 2)
    y = rng.normal(a * np.exp(-slow * t) + b * np.exp(-fast * t), 0.1 * u)

    def likelihood(k1, k2, a1, a2, sd):
        return normal(y, a1 * np.exp(-k1 * t) + a2 * np.exp(-k2 * t), sd).sum(1)

    size = f"lognormal({np.log(4 * u):.3g}, 1)"
    priors = f"k1 ~ lognormal(-1, 1.5); k2 ~ lognormal(-1, 1.5); a1 ~ {size}; a2 ~ {size}; sd ~ halfnormal({u})"
    model, start = "y ~ normal(a1*exp(-k1*t) + a2*exp(-k2*t), sd)", (slow, fast, a, b, 0.1 * u)
    data = {"y": y, "t": t}
    return posterior(data, model, priors, likelihood, "k1 k2 a1 sd", [start], within=lambda k1, k2, *_: k1 < k2)


def two_peaks_with_unlike_priors(rng):
    """The terms are alike but their priors are not, so both labellings count, with unequal weights."""
    u, x, c = unit(rng), np.linspace(0, 20, 60), np.array([rng.uniform(5, 8), rng.uniform(12, 15)])
    y = u * rng.normal([3, 2] @ np.exp(-((x - c[:, None]) ** 2) / 2), 0.25)

    def likelihood(c1, c2, a1, a2, sd):
        return normal(y, a1 * np.exp(-((x - c1) ** 2) / 2) + a2 * np.exp(-((x - c2) ** 2) / 2), sd).sum(1)

    size, shift = f"lognormal({np.log(2 * u):.3g}, 0.7)", rng.uniform(0.5, 4)
    priors = f"c1 ~ normal({10 - shift:.2f}, 5); c2 ~ normal({10 + shift:.2f}, 5); a1 ~ {size}; a2 ~ {size}"
    model = "y ~ normal(a1*exp(-(x - c1)^2/2) + a2*exp(-(x - c2)^2/2), sd)"
    starts = [(*c, 3 * u, 2 * u, u / 4), (*c[::-1], 2 * u, 3 * u, u / 4)]
    return posterior({"y": y, "x": x}, model, f"{priors}; sd ~ halfnormal({u})", likelihood, "c1 c2 a1 sd", starts)


def _wave(rng, t, frequency, prior, aliases):
    u, phase = unit(rng), rng.uniform(0, 2 * np.pi)
    y = u * rng.normal(1.5 * np.cos(frequency * t - phase), 0.6)

    def likelihood(f, a, b, sd):
        return normal(y, a * np.cos(f * t) + b * np.sin(f * t), sd).sum(1)

    def start(f):
        return f, *np.linalg.lstsq(np.c_[np.cos(f * t), np.sin(f * t)], y)[0], 0.6 * u

    priors = f"f ~ {prior}; a ~ normal(0, {2 * u}); b ~ normal(0, {2 * u}); sd ~ halfnormal({u})"
    model = "y ~ normal(a*cos(f*t) + b*sin(f*t), sd)"
    return posterior({"y": y, "t": t}, model, priors, likelihood, "f a b sd", [start(f) for f in aliases], restarts=8)


def clear_cycle(rng):
    f = rng.uniform(0.7, 1.4)
    return _wave(rng, np.sort(rng.uniform(0, 30, 60)), f, "lognormal(0, 0.5)", [f])


def nightly_aliases(rng):
    """Readings at nearly the same hour each night leave three narrow modes of frequency."""
    f, t = rng.uniform(1, 2.2), np.arange(30) + rng.normal(0, 0.012, 30)
    return _wave(rng, t, f, "uniform(0.2, 9)", [f, 2 * np.pi - f, 2 * np.pi + f])
