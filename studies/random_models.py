"""Fit random valid models to data that match them, and list every fault that reaches the user in the raw.

    python studies/random_models.py [--first 0] [--count 300] [--seconds 5] [--verbose]

Each seed gives one model, which is fitted, printed, and asked for an interval and a prediction. A `fault` is an
exception that is not a `thetahat.Error`, or a warning. A refusal is no fault, and the estimates are not judged.
"""

import argparse
import signal
import sys
import traceback
import warnings
from collections import Counter

import numpy as np
from scipy.special import expit

import thetahat as th

# A family around a predictor `eta`, and its draws given the predictor's values.
FAMILIES = {
    "normal(eta, sd)": lambda r, m: r.normal(m, 0.3),
    "normal(eta, sd*w)": lambda r, m: r.normal(m, 0.3),
    "normal(eta, exp(g0 + g1*z))": lambda r, m: r.normal(m, 0.3),
    "student_t(4, eta, sd)": lambda r, m: m + 0.3 * r.standard_t(4, m.size),
    "laplace(eta, sd)": lambda r, m: r.laplace(m, 0.3),
    "gev(eta, sd, xi)": lambda r, m: r.gumbel(m, 0.3),
    "lognormal(eta, sd)": lambda r, m: r.lognormal(m, 0.3),
    "weibull(form, exp(eta))": lambda r, m: np.exp(m) * r.weibull(2, m.size),
    "gamma_mean(exp(eta), form)": lambda r, m: r.gamma(5, np.exp(m) / 5),
    "truncated(normal(eta, sd), lower=0)": lambda r, m: abs(r.normal(m, 0.3)),
    "mixture(p, normal(eta, sd), normal(eta, 5*sd))": lambda r, m: r.normal(m, r.choice([0.2, 0.2, 1], m.size)),
    "density(-(y - eta)^2/(2*sd^2) - log(sd) - log(2*pi)/2)": lambda r, m: r.normal(m, 0.3),
    "poisson(exp(eta))": lambda r, m: r.poisson(np.exp(m)),
    "negbinom(exp(eta), form)": lambda r, m: r.poisson(r.gamma(3, np.exp(m) / 3)),
    "zero_inflated(p, poisson(exp(eta)))": lambda r, m: r.poisson(np.exp(m)) * (r.random(m.size) > 0.3),
    "bernoulli(logistic(eta))": lambda r, m: r.binomial(1, expit(m)),
    "binomial(12, logistic(eta))": lambda r, m: r.binomial(12, expit(m)),
}
LINKED = {name.partition("(")[0]: draw for name, draw in FAMILIES.items() if not name.startswith(("mix", "den", "tr"))}
LINKED = {name: LINKED[name] for name in ("normal", "student_t", "lognormal", "weibull", "poisson", "bernoulli")}
SAMPLES = [
    *("normal", "gamma", "weibull", "gev", "lognormal", "pearson3", "weibull3", "loglogistic", "genpareto", "uniform"),
    *("burr", "skew_normal", "truncated(normal, lower=0)", "mixture(p, lognormal, lognormal)", "gamma(rate=1/mean)"),
]
TERMS = [
    *("x", "z", "site", "many", "x:z", "x*site", "site/z", "z:many", "C(site, ref='s1')", "log(x)", "I(z^2)"),
    *("I(z > 0)", "bs(x, df=4)", "cr(x, df=3)", "poly(z, 2)", "scale(x)", "offset(log(w))", "lag(z)"),
]
GROUPS = ["(1 | many)", "(1 + z | many)", "(1 + z || many)", "(1 | many) + (1 | site)", "(1 | site/many)"]
LEAVES = {
    "{b}*{v}": np.multiply,
    "({v} - {b})": lambda b, v: v - b,
    "abs({v})^{b}": lambda b, v: abs(v) ** b,
    "{b}": lambda b, v: b + 0 * v,
}
FUNCTIONS = {
    "exp(-{})": lambda v: np.exp(-v),
    "log1p(abs({}))": lambda v: np.log1p(abs(v)),
    "sqrt(1 + ({})^2)": lambda v: np.sqrt(1 + v**2),
    "logistic({})": expit,
    "tanh({})": np.tanh,
    "max({}, 0.5)": lambda v: np.maximum(v, 0.5),
}
DYNAMICS = [
    "y ~ normal(c + a*lag(y), sd)",
    "y ~ lag(y) + lag(y, 2) + z",
    "y ~ normal(m, sd); m = c + a*lag(y) + b*lag(e); e = y - m; require -1 < b < 1",
    "y ~ normal(m, sd); m = a*lag(y) + (1 - a)*lag(m); initial(m) = c",
    "d(u)/d(t) = a*(c - u); initial(u) = u0; y ~ normal(u, sd)",
    "d(u)/d(t) = a*u*(1 - u/c); initial(u) = u0; y ~ lognormal(log(u), sd)",
    "d(u)/d(t) = -a*u; d(v)/d(t) = a*u; initial(u) = c; initial(v) = 1; y ~ normal(v, sd)",
]


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def covariates(rng):
    n = pick(rng, [20, 60, 200])
    numbers = {"x": rng.uniform(0.2, 3, n), "z": rng.normal(size=n), "w": rng.uniform(0.8, 1.2, n)}
    codes = {"site": rng.permutation(n) % 3, "many": rng.permutation(n) % min(n // 3, 20)}
    return numbers | {name: np.char.add(name[0], values.astype(str)) for name, values in codes.items()}


def by_level(rng, labels):
    levels, codes = np.unique(labels, return_inverse=True)
    return rng.normal(0, 0.3, levels.size)[codes]


def expression(rng, data, truth, lines, depth):
    """Random arithmetic and its values. New parameters go into `truth`, and the statements they need into `lines`."""
    if depth == 0:
        name, column, roll = f"b{len(truth)}", pick(rng, "xz"), rng.random()
        if roll > 0.85:
            return f"c*{column}", truth["c"] * data[column]
        value = truth[name] = round(rng.uniform(0.3, 1), 2)
        if roll < 0.12:
            return f"{name}[site]*{column}", (value + by_level(rng, data["site"])) * data[column]
        if roll < 0.24:
            lines.append(f"{name}_u[many] ~ normal(0, {name}_tau)")
            return f"({name} + {name}_u[many])*{column}", (value + by_level(rng, data["many"])) * data[column]
        form = pick(rng, LEAVES)
        return form.format(b=name, v=column), LEAVES[form](value, data[column])
    left, u = expression(rng, data, truth, lines, depth - 1)
    kind = pick(rng, ["function", "function", "sum", "product", "product", "ratio", "where", "definition"])
    if kind == "function":
        form = pick(rng, FUNCTIONS)
        return form.format(f"({left})"), FUNCTIONS[form](u)
    if kind == "definition":
        lines.append(f"part{len(lines)} = {left}")
        return f"part{len(lines) - 1}", u
    right, v = expression(rng, data, truth, lines, rng.integers(depth))
    if kind == "where":
        return f"where(w < 1, {left}, {right})", np.where(data["w"] < 1, u, v)
    if kind == "product":
        return f"({left})*({right})", u * v
    return (f"({left} + {right})", u + v) if kind == "sum" else (f"({left})/(1 + ({right})^2)", u / (1 + v**2))


def curve(rng, data):
    truth, lines, family = {"c": 0.5}, [], pick(rng, FAMILIES)
    text, values = expression(rng, data, truth, lines, rng.integers(4))
    data["y"] = FAMILIES[family](rng, 0.5 + np.clip(values, -4, 4))
    if rng.random() < 0.2:
        data["y2"] = rng.normal(2 * values, 0.5)
        lines.append("y2 ~ normal(gain*(eta - c), noise)")
    methods = ["mle", "mle", "map", "mcmc"] + ["least_squares"] * 2 * family.startswith("normal(eta, sd")
    return [f"y ~ {family}", f"eta = c + {text}", *lines], truth, {"method": pick(rng, methods)}


def formula(rng, data):
    family, terms = pick(rng, LINKED), list(rng.choice(TERMS, rng.integers(1, 4), replace=False))
    terms += [pick(rng, GROUPS)] * (rng.random() < 0.35)
    data["y"] = LINKED[family](rng, 0.3 * data["x"] + 0.4 * data["z"] + by_level(rng, data["many"]))
    method = pick(rng, ["mle", "mle", "map", "mcmc"] + ["least_squares"] * 2 * (family == "normal"))
    return [f"y ~ {' + '.join(terms)}"], {"coef[Intercept]": 0.1}, {"family": family, "method": method}


def sample(rng, data):
    data["y"] = rng.gamma(pick(rng, [1, 4, 30]), pick(rng, [1e-3, 1, 1e4]), data["x"].size)
    method = pick(rng, ["mle", "map", "mcmc", "least_squares", "moments", "lmoments", "spacings", "cdf_distance"])
    return [f"{pick(rng, ['y', 'y', 'y', 'sqrt(y)'])} ~ {pick(rng, SAMPLES)}"], {}, {"method": method}


def dynamic(rng, data):
    n, panel = data["x"].size, rng.random() < 0.4
    data["t"] = np.arange(n) // 2 if panel else np.arange(n)
    data["unit"] = np.arange(n) % 2
    data["y"] = 4 - 3 * np.exp(-0.2 * data["t"]) + rng.normal(0, 0.15, n)
    text, options = pick(rng, DYNAMICS), {"method": pick(rng, ["mle", "map", "least_squares"])}
    return [text], {"a": 0.2} if "sd" in text else {}, options | ({"series": "unit"} if panel else {})


def censor(rng, data, line):
    """The line with its response censored on the right or in intervals, and the columns for that."""
    y = data["y"]
    if rng.random() < 0.5:
        limit = np.quantile(y, 0.8, method="lower")
        data["y"], data["event"] = np.minimum(y, limit), (y <= limit) * 1
        return line.replace("y ~", "survival(y, event) ~", 1)
    data["low"], data["high"] = np.floor(y), np.where(rng.random(y.size) < 0.1, np.nan, np.floor(y) + 1)
    return line.replace("y ~", "between(low, high) ~", 1)


def random_model(seed):
    """The data, the model text and the keywords of `th.fit` for one seed."""
    rng = np.random.default_rng(seed)
    data, kind = covariates(rng), pick(rng, [curve] * 4 + [formula] * 3 + [sample, sample, dynamic])
    lines, truth, options = kind(rng, data)
    likelihood, name = options["method"] in ("mle", "map", "mcmc"), pick(rng, truth or [None])
    scalar = name and f"{name}[" not in "".join(lines)
    if likelihood and kind is not dynamic and "density" not in lines[0] and rng.random() < 0.2:
        lines[0] = censor(rng, data, lines[0])
    if scalar and rng.random() < 0.25:
        lines.append(f"{name} ~ {pick(rng, ['normal(0, 2)', 'lognormal(0, 1)', 'uniform(-1, 3)', 'laplace(0, 1)'])}")
    elif scalar and rng.random() < 0.15:
        options["fixed"] = {name: truth[name]}
    elif scalar and rng.random() < 0.2:
        lines.append(f"require {pick(rng, ['{} > 0', '{} < 0.6', '{}^2 < 4']).format(name)}")
    if scalar and rng.random() < 0.2:
        lines.append(f"derived = exp({name})/2")
    if rng.random() < 0.3:
        options["start"] = {
            key: truth[key] for key in truth if key not in options.get("fixed", ()) and rng.random() < 0.6
        }
    if kind is not dynamic:
        data["times"] = rng.integers(0, 4, data["x"].size)
        extras = {"counts": "times", "where": pick(rng, ["x > 0.6", "site != 's2'"]), "by": "site"}
        options |= {key: value for key, value in extras.items() if rng.random() < 0.13}
    if options["method"] == "mcmc":
        options |= {"chains": 2, "draws": 200}
    return data, "; ".join(lines), options | {"seed": seed}


def exercise(data, text, options):
    """Fit, print and query one model. Return the verdict and its details."""
    rows, refusals = {name: column[data["site"] == "s0"][:3] for name, column in data.items()}, []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            result = th.fit(data, text, **options)
            str(result)
            fit = result["s0"] if "by" in options else result
            for ask in (lambda: fit.interval(next(iter(fit.params))), lambda: fit.predict(rows)):
                try:
                    str(ask())
                except th.Error as error:
                    refusals.append(str(error))
        except th.Error as error:
            return "refused", str(error)
        except Exception:
            return "fault", traceback.format_exc(limit=-5)
    return "query refused" if refusals else "answered", " ".join(refusals)


class OutOfTime(BaseException):
    pass


def within(seconds, data, text, options):
    """Exercise a model for at most so many seconds of processor time, or for any time if that is 0."""

    def stop(*_):
        raise OutOfTime

    if not seconds:
        return exercise(data, text, options)
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds, 1)
    try:
        return exercise(data, text, options)
    except OutOfTime:
        return "stopped", "It ran out of time."
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=0, help="stop a model after this much time (not on Windows)")
    parser.add_argument("--verbose", action="store_true", help="also list refusals")
    arguments, verdicts = parser.parse_args(), Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        data, text, options = random_model(seed)
        verdict, detail = within(arguments.seconds, data, text, options)
        verdicts[verdict] += 1
        if verdict == "fault" or (arguments.verbose and detail):
            print(f"{verdict}: seed {seed}: {text} {options}\n    {detail}", flush=True)
        if verdicts.total() % 25 == 0 or verdicts.total() == arguments.count:
            counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
            print(f"{verdicts.total()} of {arguments.count} models: {counts}", flush=True)
    return bool(verdicts["fault"])


if __name__ == "__main__":
    sys.exit(main())
