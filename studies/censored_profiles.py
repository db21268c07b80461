"""Profile intervals of heavily censored samples, against exact profiles that share no code with thetahat.

    python studies/censored_profiles.py [--samples 200] [--seed 0]

Each sample has 1 to 10 failures among 20 to 5,000 units, in a unit of time from 1e-9 to 1e9. Its failures are exact,
found at inspections, or partly left-censored, and a third of the samples have a covariate. An end is right if the exact
profile there is within 0.01 of the cut-off. An open end is right if the exact profile is still above the cut-off where
floating point ends. The command fails if any end is wrong without a note that says it may be.
"""

import argparse
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import thetahat as th
from thetahat.progress import task

DROP, TOLERANCE = stats.chi2(1).ppf(0.95) / 2, 0.01
GROUPS = 4


def gamma_cdf(u, a):
    """Below e^-40 the first term of the series is exact, and does not underflow."""
    return np.where(u < -40, np.exp(a * u - special.gammaln(a + 1)), special.gammainc(a, np.exp(u)))


def gamma_quantile(p, a):
    small = (np.log(p) + special.gammaln(a + 1)) / a
    return np.where(small < -40, small, np.log(special.gammaincinv(a, p)))


# The distribution function, log-density and quantile of u = log(time/scale), for the shape a.
FAMILIES = {
    "weibull": (
        lambda u, a: -np.expm1(-np.exp(a * u)),
        lambda u, a: np.log(a) + a * u - np.exp(a * u),
        lambda p, a: np.log(-np.log1p(-p)) / a,
    ),
    "lognormal": (
        lambda u, a: special.ndtr(a * u),
        lambda u, a: np.log(a) - (a * u) ** 2 / 2,
        lambda p, a: special.ndtri(p) / a,
    ),
    "loglogistic": (
        lambda u, a: special.expit(a * u),
        lambda u, a: np.log(a) + a * u - 2 * np.logaddexp(0, a * u),
        lambda p, a: special.logit(p) / a,
    ),
    "gamma": (gamma_cdf, lambda u, a: a * u - np.exp(u) - special.gammaln(a), gamma_quantile),
}


@dataclass
class Sample:
    """`rows` has the ends of each distinct row's time, its covariate and its count. The test stops at `end`."""

    family: str
    rows: pd.DataFrame
    end: float
    regression: bool

    def model(self):
        location = "(mu + b*z)" if self.regression else "mu"
        scale = f"exp{location}" if self.regression else "scale"
        arguments = f"{location}, sdlog" if self.family == "lognormal" else f"shape=shape, scale={scale}"
        return f"between(low, high) ~ {self.family}({arguments})"

    def table(self):
        return self.rows.loc[self.rows.index.repeat(self.rows["count"]), ["low", "high", "z"]]

    def greatest(self, shape=None, slope=None, location=None, time=None, p=None):
        """The greatest log-likelihood with these held. With `time` and `p`, that is the p quantile where z is 0."""
        cdf, log_density, quantile = FAMILIES[self.family]
        low, high, z, count = self.rows.to_numpy().T
        axes = {"shape": np.linspace(-12, 8, 41)} if shape is None else {}
        axes |= {"p": np.linspace(-14, 2, 17)} if location is None and p is None else {}
        axes |= {"slope": np.linspace(-6, 6, 13)} if self.regression and slope is None else {}

        def loglik(vector):
            free = dict(zip(axes, np.asarray(vector)[..., None], strict=True))
            a = shape or np.exp(free["shape"])
            mu = location
            if location is None:
                mu = np.log(time or self.end) - quantile(p or special.expit(free["p"]), a)
            mu = mu + z * (free["slope"] / a if "slope" in free else slope or 0)
            first, last = np.log(low) - mu, np.log(high) - mu
            mass = np.where(high == np.inf, np.log1p(-cdf(first, a)), np.log(cdf(last, a) - cdf(first, a)))
            return np.fmax(np.where(low == high, log_density(first, a), mass) @ count, -1e300)

        grid = np.array(np.meshgrid(*axes.values())).reshape(len(axes), -1)
        with np.errstate(all="ignore"):
            start = grid[:, loglik(grid).argmax()]
            simplex = start + 0.3 * np.eye(len(axes) + 1, len(axes), -1)
            options = {"initial_simplex": simplex, "xatol": 1e-2, "fatol": 1e-5}
            return -optimize.minimize(lambda v: -loglik(v), start, method="Nelder-Mead", options=options).fun


def draw(rng, family, regression, unit):
    quantile = FAMILIES[family][2]
    units, failures = int(np.exp(rng.uniform(np.log(20), np.log(5000)))), rng.integers(1 + regression, 11)
    a, end, share = np.exp(rng.uniform(np.log(0.2), np.log(5))), unit * 10 ** rng.uniform(-1, 1), failures / units
    times = end * np.exp(quantile(share * rng.uniform(size=failures), a) - quantile(share, a))
    low, high, scheme = times, times, rng.choice(["exact", "exact", "inspected", "left"])
    if scheme == "inspected":
        inspections = np.append(0, end * np.exp(quantile(share * np.arange(1, 9) / 8, a) - quantile(share, a)))
        low, high = (inspections[np.searchsorted(inspections, times) - back] for back in (1, 0))
    elif scheme == "left" and failures > 2:
        limit = np.sort(times)[1]
        low, high = np.where(times <= limit, 0, times), np.maximum(times, limit)
    # The survivors entered at different times, so some were watched for less long.
    watched = end * rng.choice([1, 1, 0.8, 0.5][: rng.integers(1, 5)], units - failures)
    z = rng.integers(-1, 2, units) * regression
    table = pd.DataFrame({"low": np.append(low, watched), "high": np.append(high, watched + np.inf), "z": z})
    return Sample(family, table.value_counts().reset_index(), end, regression)


def questions(sample, unit):
    """For each: how to ask it, what the exact profile holds at an end, and the ends that stand for open ones."""
    at, wide, far = {"at": {"z": 0}} if sample.regression else {}, (1e-300, 1e300), (-1e7, 1e7)
    if sample.family == "lognormal":
        yield lambda fit: fit.interval("sdlog"), lambda x: {"shape": 1 / x}, (1e-7, 1e7)
    else:
        yield lambda fit: fit.interval("shape"), lambda x: {"shape": x}, (1e-7, 1e7)
    if sample.regression or sample.family == "lognormal":
        yield lambda fit: fit.interval("mu"), lambda x: {"location": x}, far
    else:
        yield lambda fit: fit.interval("scale"), lambda x: {"location": np.log(x)}, wide
    if sample.regression:
        yield lambda fit: fit.interval("b"), lambda x: {"slope": x}, far
    yield lambda fit: fit.quantile(0.001, **at), lambda x: {"time": x, "p": 0.001}, wide
    yield lambda fit: fit.quantile(0.1, **at), lambda x: {"time": x, "p": 0.1}, wide
    yield lambda fit: fit.return_level(100, **at), lambda x: {"time": x, "p": 0.99}, wide
    for time in (unit / 1000, unit, 1000 * unit):
        yield lambda fit, t=time: fit.sf(t, **at), lambda x, t=time: {"time": t, "p": 1 - x}, (1e-9, 1 - 1e-9)


def verdicts(sample, best, ends, notes, held, extremes):
    for side, end in enumerate(ends):
        drop = best - sample.greatest(**held(np.clip(end, *extremes))) if end == end else np.nan
        outward = end >= extremes[1] if side else end <= extremes[0]
        # Beyond the extremes, the exact profile can only confirm on which side of them the end lies.
        wholly_beyond = max(ends) <= extremes[0] or min(ends) >= extremes[1]
        right = (wholly_beyond or drop < DROP + TOLERANCE) and (outward or drop > DROP - TOLERANCE)
        yield "right" if right else "flagged" if "could not be followed" in notes else "wrong", end, drop


def study(samples, seed, families=tuple(FAMILIES), report=print):
    """Counts of the ends by verdict, for single fits and for `by=`, and of the samples that have no estimate."""
    counts = Counter()
    with task("Samples", samples) as advance:
        for batch in range(samples // GROUPS):
            rng = np.random.default_rng([seed, batch])
            family, regression = families[batch % len(families)], batch % 3 == 2
            unit = 10 ** rng.uniform(-9, 9)
            group = [draw(rng, family, regression, unit) for _ in range(GROUPS)]
            fitted = {}
            for k, sample in enumerate(group):
                try:
                    fitted[k] = th.fit(sample.table(), sample.model()), sample.greatest()
                except (th.FitError, th.DataError):
                    counts["no estimate"] += 1
            if not fitted:
                continue
            table = pd.concat([group[k].table().assign(lot=k) for k in fitted])
            together = th.fit(table, group[0].model(), by="lot", threads=1)
            for ask, held, extremes in questions(group[0], unit):
                frame = ask(together)
                for (k, (fit, best)), (_, row) in zip(fitted.items(), frame.iterrows(), strict=True):
                    alone = ask(fit)
                    ways = {"single": (alone, " ".join(alone.notes)), "by": (row[["lower", "upper"]], row["note"])}
                    for way, (ends, notes) in ways.items():
                        for verdict, end, drop in verdicts(group[k], best, ends, notes, held, extremes):
                            counts[way, verdict] += 1
                            if verdict != "right":
                                report(f"{verdict}: {way} {batch}.{k} {family} {alone.name} {end:.4g}, drop {drop:.3f}")
            advance(GROUPS)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    counts = study(options.samples, options.seed)
    print(f"{options.samples} samples, of which {counts['no estimate']} have no estimate")
    for way in ("single", "by"):
        print(f"{way:8}", ", ".join(f"{counts[way, verdict]} {verdict}" for verdict in ("right", "flagged", "wrong")))
    return int(bool(counts["single", "wrong"] + counts["by", "wrong"]))


if __name__ == "__main__":
    sys.exit(main())
