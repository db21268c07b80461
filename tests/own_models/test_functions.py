"""A user's Python function gives what the same model gives as text, however it is written."""

import json
import math
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize

import thetahat as th
from thetahat.algebra.differences import slope

X = np.linspace(0, 5, 30)
DATA = {"x": X, "y": 3 * np.exp(-0.8 * X) + np.random.default_rng(0).normal(0, 0.05, 30)}
MODEL, TEXT = "y ~ normal(f(x, a, k), sd)", "y ~ normal(a*exp(-k*x), sd)"


def plain(x, a, k):
    return a * np.exp(-k * x)


def in_place(x, a, k):
    same = x
    x *= -k
    return a * np.exp(same)


def converting(x, a, k):
    return plain(np.asarray(x, float), a, k)


def of_numbers(x, a, k):
    return a * math.exp(-k * x)


def solving(x, a, k):
    return integrate.odeint(lambda u, _: -k * u, a, x, rtol=1e-11, atol=1e-12)[:, 0]


def refusing_all(x, a, k):
    return converting(x, a, k) * (np.nan if np.any(k < 0) else 1)


def raising_far_away(x, a, k):
    if k < 0:
        raise ValueError("k must be positive")
    return plain(x, a, k)


def catching(x, a, k):
    try:
        return plain(x, float(a), k)
    except TypeError:
        return 0 * x if not isinstance(x, np.ndarray) else plain(x, a, k)


def jacobian(x, a, k):
    return np.column_stack([np.exp(-k * x), -a * x * np.exp(-k * x)])


@pytest.mark.parametrize(
    "f", [plain, in_place, converting, of_numbers, solving, refusing_all, raising_far_away, catching, (plain, jacobian)]
)
def test_every_kind_of_function_gives_the_fit_of_the_text(f):
    fit, truth = th.fit(DATA, MODEL, functions={"f": f}), th.fit(DATA, TEXT)
    assert fit.params == pytest.approx(truth.params, rel=1e-7)
    assert fit.se == pytest.approx(truth.se, rel=1e-4)


@pytest.mark.parametrize("f", [plain, converting])
def test_every_method_and_the_profile(f):
    fits, truth = th.compare(DATA, MODEL, functions={"f": f}, seed=1), th.compare(DATA, TEXT, seed=2)
    for method in ("moments", "least_squares", "mle", "map", "mcmc"):
        # Two runs of 1,000 effective draws or more differ by a standard error of 0.045 sd at most.
        limit = truth[method].se["k"] * (0.2 if method == "mcmc" else 1e-3)
        assert abs(fits[method].params["k"] - truth[method].params["k"]) < limit
    assert tuple(fits["mle"].interval("k")) == pytest.approx(tuple(truth["mle"].interval("k")), rel=1e-5)


def test_a_function_whose_rows_depend_on_each_other_gets_whole_columns():
    def filling(x, a, k):
        return np.cumsum(plain(x, a, k), axis=-1)

    # Repeated rows would be merged, and censored ones set apart, for any other curve.
    x, rng = np.tile([0.0, 1, 2], 12), np.random.default_rng(2)
    y = rng.poisson(filling(x, 3, 0.8))
    fit = th.fit({"x": x, "y": y}, "y ~ poisson(f(x, a, k))", functions={"f": filling})
    best = optimize.minimize(
        lambda p: (filling(x, *p) - y * np.log(filling(x, *p))).sum(), [3, 0.8], method="Nelder-Mead", tol=1e-12
    )
    assert list(fit.params.values()) == pytest.approx(best.x, rel=1e-4)
    with pytest.raises(th.ModelError, match="each row of f depends on others"):
        th.fit({"x": x, "y": y}, "y ~ poisson(f(x*n, 3, 0.8))", functions={"f": filling})


@pytest.mark.parametrize("f", [converting, solving])
def test_levels_and_groups(f):
    rng, g, x = np.random.default_rng(3), np.arange(4).repeat(8), np.tile(np.linspace(0, 5, 8), 4)
    data = {"x": x, "g": g, "y": plain(x, 3, rng.normal(0.8, 0.2, 4)[g]) + rng.normal(0, 0.05, 32)}
    fits, truth = th.fit(data, MODEL, functions={"f": f}, by="g"), th.fit(data, TEXT, by="g")
    assert list(fits.table["k"]) == pytest.approx(list(truth.table["k"]), rel=1e-6)
    model, text = MODEL.replace("k)", "k[g])"), TEXT.replace("k*", "k[g]*")
    assert th.fit(data, model, functions={"f": f}).params == pytest.approx(th.fit(data, text).params, rel=1e-6)
    if f is solving:
        return
    start, effects = {"a": 3, "m": 0.8, "tau": 0.2}, "; k[g] ~ normal(m, tau)"
    fit = th.fit(data, model + effects, functions={"f": f}, method="mle", start=start)
    assert fit.loglik == pytest.approx(th.fit(data, text + effects, method="mle").loglik, abs=1e-3)


def test_an_untraced_peak_far_from_the_origin_needs_no_start_and_keeps_one_sign_of_its_width():
    def peak(x, height, centre, width):
        return height * np.exp(-0.5 * ((np.asarray(x) - centre) / width) ** 2)

    x = 1e9 + np.linspace(0, 2e7, 60)
    y = peak(x, 900, x[40], 1e6) + np.random.default_rng(4).normal(0, 30, 60)
    fit = th.fit({"x": x, "y": y}, "y ~ normal(f(x, h, c, w), sd)", functions={"f": peak}, method="mcmc", seed=1)
    assert abs(fit.params["c"] - x[40]) < 4 * fit.se["c"] < 2e5
    assert abs(abs(fit.params["w"]) - 1e6) < 4 * fit.se["w"] < 2e5


@pytest.mark.parametrize("at", [0.0, 1e-17, 1.0, 1e9])
def test_differences_find_their_own_step(at):
    def bump(args):
        return np.exp(-((args[0] - at - np.array([[-0.5, 1.0]])) ** 2))

    args = [np.full((1, 1), at)]
    with np.errstate(all="ignore"):
        found = slope(bump, bump(args), args, 0, 2e-16)
    assert found == pytest.approx(2 * np.array([[-0.5, 1]]) * bump(args), rel=1e-6)


@pytest.mark.parametrize("kind", [ValueError, KeyError])
@pytest.mark.parametrize("options", [{}, {"method": "mcmc"}, {"by": "g"}])
def test_an_exception_reaches_the_user_intact(kind, options):
    error = kind("the table is empty")

    def broken(x, a, k):
        raise error

    with pytest.raises(kind) as caught:
        th.fit(DATA | {"g": np.arange(30) % 2}, MODEL, functions={"f": broken}, **options)
    assert caught.value is error


def test_an_exception_that_bars_the_best_fit_is_raised():
    def barred(x, k):
        if k > 0.5:
            raise ValueError("too fast")
        return plain(x, 3, k)

    with pytest.raises(ValueError, match="too fast"):
        th.fit(DATA, "y ~ normal(f(x, k), 0.05)", functions={"f": barred})


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x, a: x, "does not fit the function f"),
        (lambda x, a, k: None, "must return real numbers"),
        (lambda x, a, k: np.ones(3) * float(a), "returned 3 values"),
        ((plain, lambda x, a, k: -jacobian(x, a, k)), "derivative of f does not match"),
    ],
)
def test_a_faulty_function_is_named(f, words):
    with pytest.raises(th.ModelError, match=words):
        th.fit(DATA, MODEL, functions={"f": f})


def test_keywords_text_names_of_ours_and_changed_globals():
    settings = {"unit": 1}

    def linear(x, *, a, k, kind, terms):
        return sum(plain(x, a, k) for _ in range(terms)) / terms * {"decay": settings["unit"]}[kind]

    model = 'y ~ normal(linear(x, k=k, a=a, kind="decay", terms=2), sd)'
    first = th.fit(DATA, model, functions={"linear": linear})
    settings["unit"] = 10
    assert th.fit(DATA, model, functions={"linear": linear}).params["a"] == pytest.approx(first.params["a"] / 10)


@pytest.mark.parametrize("options", [{}, {"by": "g"}])
def test_a_saved_file_holds_no_code_and_needs_the_function_again(tmp_path, options):
    fit = th.fit(DATA | {"g": np.arange(30) % 2}, MODEL, functions={"f": converting}, **options)
    with zipfile.ZipFile(path := fit.save(tmp_path / "fit")) as archive:
        assert not any(b"converting" in archive.read(name) for name in archive.namelist())
    with pytest.raises(th.DataError, match="load it with functions="):
        th.load(path)
    assert repr(th.load(path, functions={"f": converting})) == repr(pickle.loads(pickle.dumps(fit))) == repr(fit)
    if not options:
        with pytest.raises(th.DataError, match="the very functions"):
            th.load(path, functions={"f": lambda x, a, k: a * x + k})


def test_nist_problems_from_the_far_start(shared):
    for folder in sorted((shared / "reference").glob("nist_nonlinear_*")):
        known, data = json.loads((folder / "expected.json").read_text()), pd.read_csv(folder / "data.csv")
        start, truth = known["starts"][0], known["expected"]["estimates"]
        names = ", ".join([*data.columns.drop("y"), *start])
        traced = eval(f"lambda {names}: {known['model']['mean'].replace('^', '**')}", dict(vars(np)))

        def called(*args, traced=traced):
            return traced(*map(np.asarray, args))

        for f in (traced, called) if len(start) < 4 else [traced]:
            model = f"{known['model']['response']} ~ normal(f({names}), sd)"
            fit = th.fit(data, model, functions={"f": f}, start=start, method="least_squares")
            assert {name: fit.params[name] for name in start} == pytest.approx(truth, rel=1e-6), folder.name


def test_a_function_whose_rows_depend_on_each_other_is_not_asked_for_rows_out_of_context():
    def total(x, rate):
        return np.cumsum(np.exp(-rate * x))

    x = np.arange(20.0)
    data = {"x": x, "y": np.random.default_rng(8).normal(total(x, 0.2), 0.1)}
    fit = th.fit(data, "y ~ normal(f(x, k), sd)", functions={"f": total})
    longer = np.arange(30.0)
    assert list(fit.predict({"x": longer})["estimate"]) == pytest.approx(total(longer, fit.params["k"]))
    assert max(line.get_ydata().max() for line in fit.plot().axes[0].lines) < data["y"].max() + 1
    for ask in (lambda: fit.predict({"x": [5, 6]}), lambda: fit.quantile(0.5, at={"x": 5})):
        with pytest.raises(th.Error, match="depends on the others"):
            ask()


@pytest.mark.parametrize(("origin", "width"), [(6563, 0.5), (1420.4e6, 1e3)])
def test_untraced_peaks_are_found_in_any_units(origin, width):
    def doublet(x, floor, *peaks):
        return floor + sum(
            h * np.exp(-0.5 * ((np.asarray(x, float) - c) / w) ** 2) for h, c, w in np.reshape(peaks, (2, 3))
        )

    x, truth = origin + width * np.linspace(-20, 20, 120), [2, 5, origin - 3 * width, width, 3, origin, 1.5 * width]
    y = doublet(x, *truth) + np.random.default_rng(0).normal(0, 0.2, 120)
    fit = th.fit({"x": x, "y": y}, "y ~ normal(f(x, b, h1, c1, w1, h2, c2, w2), sd)", functions={"f": doublet})
    assert fit.diagnostics["sum_of_squares"] <= np.square(y - doublet(x, *truth)).sum()
