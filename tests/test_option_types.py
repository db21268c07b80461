"""Every option of every public call refuses a value of the wrong type, with one of thetahat's errors."""

import inspect

import numpy as np
import pytest

import thetahat as th
from thetahat.api.request import BATCH_KEYWORDS, KEYWORDS
from thetahat.messages import spelled
from thetahat.output.plots import KINDS

X = np.random.default_rng(0).gumbel(10, 2, 40)
TABLE = {"x": X, "g": ["a", "b"] * 20}
VALUES = {"flag": True, "text": "0.9", "number": 2.5, "list": [[True], "a"], "dict": {"loc": True}, "other": object()}
# Which of those values have the right type, for the options that take any of them.
RIGHT = {
    "flag": "robust vectorized discrete keep_draws gof gradient",
    "number": "threshold per_year years p period x quantile return_level cdf sf hazard given proposal na not_na start",
    "text": "of ask cluster path name expression expect na not_na where names",
    "dict": "at",
}
NEEDED = {"path": "never.html", "p": 0.5, "period": 10, "x": 9.0, "column": "g"}


def assert_refuses_wrong_types(call, names, **valid):
    for name in names:
        for kind, value in VALUES.items():
            if name not in RIGHT.get(kind, "").split():
                try:
                    call(**valid | {name: value})
                except th.Error:
                    continue
                pytest.fail(f"{call.__qualname__} took {name}={value!r}")


def named_parameters(call):
    return [each for each in inspect.signature(call).parameters.values() if each.kind is not each.VAR_KEYWORD]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.csv").write_text("x\n" + "\n".join(map(str, X)))


@pytest.mark.parametrize(
    ("call", "valid", "more"),
    [
        ("fit", {"data": "x.csv", "model": "gumbel"}, KEYWORDS + BATCH_KEYWORDS),
        ("compare", {"data": "x.csv", "model": "gumbel"}, KEYWORDS + BATCH_KEYWORDS),
        ("rank", {"data": "x.csv", "families": ["gumbel"]}, KEYWORDS + BATCH_KEYWORDS),
        ("simulate", {"model": "normal", "params": {"loc": 0, "scale": 1}, "n": 3}, KEYWORDS),
        ("sample", {"log_density": lambda x: -x * x, "start": 0.0}, KEYWORDS),
        ("read", {"path": "x.csv"}, ()),
        ("load", {"path": "x.thetahat"}, ()),
        ("lr_test", {"a": 1, "b": 2}, ()),
    ],
)
def test_calls_refuse_wrong_types(call, valid, more):
    names = [each.name for each in named_parameters(getattr(th, call))]
    assert_refuses_wrong_types(getattr(th, call), {*names, *more, "no_such_option"}, **valid)


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("fit", {"model": "x ~ gumbel"}),
        ("compare", {"model": "x ~ gumbel", "methods": "mle"}),
        ("rank", {"families": "x ~ gumbel"}),
    ],
)
def test_methods_of_results_refuse_wrong_types(call, arguments, by):
    result = getattr(th, call)(TABLE, by=by, **arguments)
    for name, member in inspect.getmembers(type(result), inspect.isfunction):
        if not name.startswith("_") and member.__module__.startswith("thetahat"):
            method = getattr(result, name)
            parameters = named_parameters(method)
            valid = {each.name: NEEDED.get(each.name) for each in parameters if each.default is each.empty}
            # Matplotlib's axes and tables of data have their own tests.
            names = {each.name for each in parameters} - {"new_data", "predict", "table", "ax"}
            assert_refuses_wrong_types(method, [*names, "no_such_option"], **valid)


def test_plots_refuse_wrong_types():
    fit = th.fit(X, "gumbel")
    for kind, each in KINDS.items():
        for name in list(inspect.signature(each.build).parameters)[1:]:
            for value in (True, [[True], "a"], object()):
                with pytest.raises(th.ModelError, match=f"^{name} must be"):
                    fit.plot(kind, **{name: value})


@pytest.mark.parametrize(("level", "advice"), [(95, "0.95"), ("0.9", "0.9"), ("99.5%", "0.995")])
def test_a_level_is_refused_with_its_right_spelling(level, advice):
    with pytest.raises(th.ModelError, match=f"between 0 and 1.*; write {advice}$"):
        th.fit(X, "gumbel").interval(level=level)


def test_numpy_scalars_and_iterators_are_taken():
    fit = th.fit({"y": X, "t": np.arange(40)}, "y ~ t", method=np.str_("least_squares"), seed=np.int8(3))
    assert fit.summary(robust=np.True_, level=np.float32(0.5)).equals(fit.summary(robust=True, level=0.5))
    assert fit.predictive(draws=np.int64(2))["y"].shape == (2, 40)
    assert list(th.compare(X, "gumbel", methods=iter(["mle", "moments"]))) == ["mle", "moments"]


def test_text_is_one_name_and_not_its_letters():
    with pytest.raises(th.ModelError, match="2 different names"):
        th.sample(lambda p: -p @ p, [0.0, 0.0], names="ab")


def test_an_option_out_of_place_is_named():
    with pytest.raises(th.ModelError, match="by name, such as level="):
        th.fit(X, "gumbel").quantile(0.5, 0.9)
    with pytest.raises(th.ModelError, match="unknown option 'where'"):
        th.simulate("normal", {"loc": 0, "scale": 1}, n=5, where="x > 0")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("gumbel", {"seed": -1}),
        ("gumbel", {"priors": {"loc": 1}}),
        ("gumbel", {"start": {"scale": -1}}),
        ("gumbel", {"fixed": {"lock": 1}}),
        ("gumbel", {"series": "g"}),
        ("gumbel", {"draws": 100, "method": "mle"}),
        ("gumbel", {"link": "log"}),
        ("x ~ g", {"family": "logit"}),
        ("gumbel", {"by": "g", "start": {"scale": -1}}),
    ],
)
def test_an_error_knows_where_it_names_an_option(model, options):
    with pytest.raises(th.ModelError) as caught:
        th.fit(TABLE, model, **options)
    text = spelled(caught.value, lambda option: "<>")
    assert "<>" in text and "=" not in text
