"""What follows a fit: queries, tests, tables, plots and saved files; and what precedes it, reading a file."""

import io
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from minuit import maximum
from racing import Contestant, Race, in_r, thetahat
from scipy import stats
from timing import case, milliseconds
from workloads import workload

import thetahat as th


def afresh(fit, ask):
    """The time of `ask(fit)`, with nothing remembered from the last call."""
    return milliseconds(lambda: ask(th.Fit(replace(fit.solution, memo={}))))


def posterior(name):
    return th.fit(*workload(name), seed=1)


def regression(n, width, **keywords):
    import statsmodels.formula.api as smf

    frame = pd.DataFrame(workload("B5", n=n, width=width)[0])
    frame["y"] += frame["x0"] + np.random.default_rng(0).normal(size=n)
    formula = "y ~ " + " + ".join(frame.columns[1:])
    return th.fit(frame, formula, **keywords), smf.ols(formula, frame).fit()


@case("gof of a gamma, 1,000 values, 999 samples", "scipy.stats.goodness_of_fit", 1)
def tests_of_fit():
    x = np.random.default_rng(0).gamma(3, 2, 1000)
    theirs = partial(stats.goodness_of_fit, stats.gamma, x, known_params={"loc": 0}, n_mc_samples=999)
    return afresh(th.fit(x, "gamma"), th.Fit.gof), milliseconds(theirs)


@case("bootstrap of a GEV quantile, 100 values", "an iminuit loop", 2)
def bootstrap():
    x, rng = workload("B3")[0]["y"], np.random.default_rng(0)
    theirs = 10 * milliseconds(lambda: [maximum("gev", rng.choice(x, len(x))) for _ in range(100)])
    return afresh(th.fit(x, "gev"), lambda fit: fit.quantile(0.99, kind="bootstrap")), theirs


@case("print OLS, 1,000 rows, 10 predictors", "statsmodels' summary", 1)
def printing():
    ours, theirs = regression(1000, 10, method="least_squares")
    return afresh(ours, repr), milliseconds(lambda: str(theirs.summary()))


@case("profile intervals of 300 coefficients", "statsmodels' summary, by Wald", 0.5)
def many_profiles():
    ours, theirs = regression(3000, 300)
    return afresh(ours, th.Fit.summary), milliseconds(lambda: str(theirs.summary()))


@case("predict the means of a million new rows", "statsmodels' get_prediction", 1)
def new_means():
    ours, theirs = regression(2000, 10, method="least_squares")
    rows = pd.DataFrame(workload("B5", n=10**6, width=10)[0])
    return afresh(ours, lambda fit: fit.predict(rows)), milliseconds(lambda: theirs.get_prediction(rows).conf_int())


def lifetimes(rng, rows=700):
    a, b = np.eye(3)[rng.integers(3, size=rows)].T[1:]
    t, seen = (
        stats.gengamma(3, -0.55, scale=np.exp(4 - 0.65 * a - 1.3 * b)).rvs(random_state=rng),
        rng.uniform(1, 7, rows),
    )
    return {"t": np.minimum(t, seen), "failed": 1.0 * (t < seen), "a": a, "b": b}


def survival_curve(data, kind):
    fit = th.fit(data, LIFETIMES, family="gengamma", threads=1)
    return fit.sf(np.linspace(0.1, 7, 100), at={"a": 1, "b": 0}, kind=kind)


LIFETIMES = "survival(t, failed) ~ a + b"
case("censored generalised gamma regression, 700 rows", "R's flexsurv", 2)(
    Race(lifetimes, thetahat(LIFETIMES, family="gengamma"), in_r("flexsurvreg"))
)
for kind in ("wald", "profile"):
    ours = Contestant(partial(survival_curve, kind=kind), lambda curve, _: curve.estimate)
    case(f"that fit and a survival curve of 100 points, {kind} band", "R's flexsurv", 2)(
        Race(lifetimes, ours, in_r("survival_curve"), tolerance=1e-3, compares_loglik=False)
    )


def fitted_rows(kind):
    ours, theirs = regression(10**6, 10, method="least_squares")
    own = afresh(ours, lambda fit: fit.predict(kind=kind))
    return own, milliseconds(lambda: theirs.get_prediction().conf_int(obs=kind == "observation"))


for kind in ("mean", "observation"):
    case(f"predict a million fitted rows, {kind}", "statsmodels' get_prediction", 1)(partial(fitted_rows, kind))


@case("summary of a posterior, 89 parameters", "arviz.summary", 10)
def posterior_summary():
    import arviz

    fit = posterior("B6")
    return afresh(fit, th.Fit.summary), milliseconds(partial(arviz.summary, fit.to_arviz()))


def rendered(figure):
    from matplotlib import pyplot

    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


def bare_figure(panels):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(1, panels, layout="constrained", squeeze=False)
    for ax in axes.flat:
        ax.plot(range(100))
    rendered(figure)


def overview(name, **size):
    fit = th.fit(*workload(name, **size), **({"method": "mle"} if size else {}))
    bare = partial(bare_figure, len(fit.plot().axes))
    return afresh(fit, lambda each: rendered(each.plot())), milliseconds(bare)


case("plot a posterior's overview", "as many bare panels", 0.5)(partial(overview, "B3"))
case("plot a GEV of a million values", "as many bare panels", 0.5)(partial(overview, "B3", n=10**6))


@case("report on a GEV posterior", "as many bare figures", 0.5)
def report():
    with tempfile.TemporaryDirectory() as folder:
        fit, path = posterior("B3"), Path(folder, "report.html")
        panels = fit.report(path).read_text().count("<svg")
        return afresh(fit, lambda each: each.report(path)), panels * milliseconds(partial(bare_figure, 1))


@case("save and load a posterior, 89 parameters", "ArviZ's netCDF", 1)
def round_trip():
    import arviz

    fit = posterior("B6")
    theirs = fit.to_arviz()
    del theirs["log_likelihood"]
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, f"{count}.nc") for count in range(100))
        ours = milliseconds(lambda: th.load(fit.save(Path(folder, "fit"))))
        return ours, milliseconds(lambda: (theirs.to_netcdf(path := next(paths)), arviz.from_netcdf(path)))


def reading(suffix, rows, write, read):
    rng = np.random.default_rng(0)
    sites = np.char.add("site", rng.integers(20, size=rows).astype(str))
    frame = pd.DataFrame({"y": rng.gamma(3, 2, rows).round(5), "x": rng.normal(size=rows).round(4), "site": sites})
    with tempfile.TemporaryDirectory() as folder:
        write(frame, path := Path(folder, f"table.{suffix}"), index=False)
        return milliseconds(partial(th.read, path)), milliseconds(partial(read, path))


GERMAN = {"sep": ";", "decimal": ","}
for title, goal, *job in (
    ("CSV", 0.5, "csv", 10**4, pd.DataFrame.to_csv, pd.read_csv),
    ("CSV", 0.5, "csv", 10**6, pd.DataFrame.to_csv, pd.read_csv),
    ("decimal commas", 0.5, "csv", 10**6, partial(pd.DataFrame.to_csv, **GERMAN), partial(pd.read_csv, **GERMAN)),
    ("Parquet", 0.5, "parquet", 10**6, pd.DataFrame.to_parquet, pd.read_parquet),
    ("xlsx", 0.8, "xlsx", 10**4, pd.DataFrame.to_excel, pd.read_excel),
):
    case(f"read {title}, {job[1]:,} rows", "pandas", goal)(partial(reading, *job))
