"""What model text means, and how typos in it are caught."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import thetahat as th
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import show

rng = np.random.default_rng(0)
X = np.linspace(1, 3, 40)
DATA = {"x": X, "y": rng.normal(2 * X + 1, 0.3), "site": np.tile(["a", "b"], 20), "height": rng.normal(size=40)}
SLOPE, INTERCEPT = np.polyfit(X, DATA["y"], 1)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ normal(a*x + b, sd)",
        "y~normal(scale=sd,loc=b+x*a)  # any order",
        "y ~ normal(mu, sd)\nmu = a*x +\n  b",
        "\ufeff\r\nmu = b + a*x^1;; y ~ normal(mu,\r\n sd);",
        "`y` ~ norm(a*x**2/x − (−b), sd)",
    ],
)
def test_spellings_of_one_model(text):
    fit = th.fit(DATA, text)
    assert (fit.params["a"], fit.params["b"]) == pytest.approx((SLOPE, INTERCEPT))


@pytest.mark.parametrize("name", ["lambda", "Sepal.Length", "流量", "class", "ﬁt", "pi"])
def test_any_word_can_name_a_column(name):
    assert th.fit({name: X, "y": DATA["y"]}, f"y ~ normal({name}*a + b)").params["a"] == pytest.approx(SLOPE)


def test_keywords_and_families_can_name_parameters():
    fit = th.fit(DATA, "y ~ normal(lambda*x + beta, gamma)")
    assert list(fit.params) == ["lambda", "beta", "gamma"]


def test_power_binds_tighter_than_minus_and_from_the_right():
    fit = th.fit(DATA, "y ~ normal(m); one = -2^2 + (m > 99); two = 2^3^2 + (m > 99); three = 8/2/2 - 1 - 1 + (m > 99)")
    assert [fit.params[name] for name in ("one", "two", "three")] == [-4, 512, 0]


def test_model_is_printed_as_it_was_read():
    fit = th.fit(DATA, "y ~ normal(a*(x - 2)); a ~ normal(0, 5)", method="map")
    assert fit.model.splitlines()[:2] == ["y ~ normal(loc=a*(x - 2), scale=scale)", "a ~ normal(loc=0, scale=5)"]
    assert fit.model.splitlines()[2].endswith("# default")


def test_left_out_arguments_are_numbered_and_never_columns():
    fit = th.fit({**DATA, "scale": X}, "y ~ normal; height ~ normal(0)")
    assert list(fit.params) == ["loc", "scale1", "scale2"]
    assert fit.params["scale1"] == pytest.approx(DATA["y"].std())


def test_three_ways_to_fix_an_argument():
    wanted = np.sqrt(np.mean((DATA["y"] - 4) ** 2))
    for fit in (
        th.fit(DATA, "y ~ normal(4)"),
        th.fit(DATA, "y ~ normal; loc = 4"),
        th.fit(DATA, "y ~ normal", fixed={"loc": 4}),
    ):
        assert fit.params == pytest.approx({"scale": wanted})


def test_indexed_parameters_and_derived_quantities():
    fit = th.fit(DATA, 'y ~ normal(m[site], sd); gap = m["b"] - m["a"]; twice[site] = 2*m[site]')
    first, second = DATA["y"][::2].mean(), DATA["y"][1::2].mean()
    assert [fit.params[name] for name in ("m[a]", "gap", "twice[b]")] == pytest.approx(
        [first, second - first, 2 * second]
    )
    assert fit.se["gap"] == pytest.approx(fit.params["sd"] * np.sqrt(2 / 20), rel=1e-4)


def test_where_and_text_comparisons():
    fit = th.fit(DATA, "y ~ normal", where='site == "a" and x > 2')
    assert fit.params["loc"] == pytest.approx(DATA["y"][(DATA["site"] == "a") & (X > 2)].mean())


def test_transformed_left_side_includes_its_jacobian():
    assert th.fit(DATA, "log10(y) ~ normal").loglik == pytest.approx(th.fit(DATA, "y ~ lognormal").loglik)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("y ~ nromal", "did you mean 'normal'"),
        ("gama", "did you mean 'gamma'"),
        ("normal", "3 numeric columns"),
        ("y ~ normal(a*x", "never closed"),
        ("y ~ normal(a x)", "missing or out of place"),
        ("y ~ normal(1, 2, 3)", "at most 2"),
        ("y ~ normal(mean=a)", "no argument 'mean'"),
        ("y ~ normal(a, -1)", "scale must lie in"),
        ("y ~ normal(a*X + b)", "the column 'x'"),
        ("y ~ normal(a*hieght + b)", "the column 'height'"),
        ("y ~ normal(a + b)", "cannot identify a and b"),
        ("y ~ normal(a*b*x)", "cannot identify a and b"),
        ("y ~ normal(a*x); x ~ normal(0, 1)", "is a column"),
        ("y ~ normal(a*x); aa ~ normal(0, 1)", "no line uses it"),
        ("y ~ normal(a*x); a ~ normal(0, 1); a ~ flat", "two priors"),
        ("y ~ normal(a*x); a ~ normal(0)", "needs all its arguments"),
        ("y ~ normal(a*x); a ~ uniform(2, 1)", "no values"),
        ("y ~ normal(a, s); s ~ uniform(-2, -1)", "no value of 's'"),
        ("y ~ normal(m); m = k; k = m", "itself"),
        ("y ~ normal(expp(a))", "did you mean 'exp'"),
        ("y ~ normal(a*site)", "holds text"),
        ("y ~ normal(u[place])", "unknown column 'place'"),
        ("y = a*x + b", "y ~ normal"),
        ("yy ~ normal", "did you mean 'y'"),
        ("y ~ normal ~ gamma", "more than one"),
        ("y ~ normal(a); require a == 1", "inequality"),
        ("y ~ gamma(2, scale=a, rate=b)", "both"),
    ],
)
def test_slips_name_their_cause(text, cause):
    with pytest.raises(th.ModelError, match=cause):
        th.fit(DATA, text)


@pytest.mark.parametrize(
    "payload",
    [
        "y ~ normal(open('{}', 'w'))",
        "y ~ normal(__import__('pathlib').Path('{}').touch())",
        "y ~ x + open('{}', 'w')",
        "y ~ I(open('{}', 'w').write('1')*x)",
        "y ~ normal(linear(x + {{open('{}', 'w')}}))",
        "y ~ normal([open('{}', 'w') for a in x])",
    ],
)
def test_model_text_is_never_run(tmp_path, payload):
    with pytest.raises(th.ModelError):
        th.fit(DATA, payload.format(tmp_path / "made"))
    assert not (tmp_path / "made").exists()


CHAIN = "; ".join(f"m{i} = m{i + 1} + 1" for i in range(2000))
DOUBLING = "; ".join(f"m{i} = m{i + 1}*m{i + 1} + sin(m{i + 1})" for i in range(2000))


@pytest.mark.parametrize(
    "text",
    [
        "y ~ normal(" + "(" * 500 + "a" + ")" * 500 + ")",
        "y ~ normal(" + "-" * 5000 + "a)",
        "y ~ normal(" + "a^" * 5000 + "a)",
        "y ~ normal(" + "a + " * 50_000 + "a)",
        f"y ~ normal(m0); {CHAIN}",
        f"y ~ normal(m0); {DOUBLING}",
    ],
    ids=["brackets", "signs", "powers", "length", "definitions", "doubling"],
)
def test_text_past_a_limit_is_refused(text):
    with pytest.raises(th.ModelError, match=r"limit|deep|too long"):
        th.fit(DATA, text)


WORDS = ["y", "x", "site", "a", "b", "u", "normal", "gamma", "mixture", "truncated", "density", "log", "where",
         "linear", "survival", "between", "require", "flat", "lag", "0", "2.5", "1e999", '"a"', "`x`", "and", "not",
         *"~=()[],;+-*/^<>|:\n#'`"]  # fmt: skip
ARITHMETIC = st.recursive(
    st.sampled_from(["x", "a", "b", "0", "2", "0.5", "u[site]"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*/^<", "and"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["-", "log", "exp", "sqrt", "abs"]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["", "y ~ ", "y ~ normal(", "y ~ normal(a);"]),
    st.lists(st.sampled_from(WORDS), max_size=10),
    st.text(max_size=2),
)
def test_any_text_gives_a_fit_or_our_error(opening, words, noise):
    try:
        fit = th.fit(DATA, opening + " ".join(words) + noise + ")" * opening.endswith("("), method="mle")
    except th.Error as error:
        assert str(error)
    else:
        assert fit.status in ("ok", "boundary")


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(ARITHMETIC)
def test_any_arithmetic_prints_back_and_fits_or_is_refused(text):
    assert parse(show(parse(text))) == parse(text)
    try:
        fit = th.fit(DATA, f"y ~ normal({text}, sd)")
    except th.Error as error:
        assert str(error)
    else:
        assert np.isfinite(fit.loglik)


def test_one_equals_sign_in_a_condition_suggests_two():
    with pytest.raises(th.ModelError, match="write '=='"):
        th.fit({"g": ["a", "b"] * 5, "y": range(10)}, "y ~ normal", where="g = a")


@pytest.mark.parametrize("right", ["normal", "x"])
@pytest.mark.parametrize("name", ["peak (m3/s)", "annual peak", "log(flow)"])
def test_a_whole_left_side_needs_no_backticks(name, right):
    data = {name: [1.0, 2.0, 4.0, 9.0], "x": [0, 1, 3, 4]}
    assert th.fit(data, f"{name} ~ {right}").params == th.fit(data, f"`{name}` ~ {right}").params


def test_a_left_side_in_other_columns_stays_a_formula():
    data = {"log(y)": [5.0, 6.0, 9.0], "y": np.exp([1.0, 2.0, 6.0])}
    assert th.fit(data, "log(y) ~ normal").params["loc"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("model", "family"), [("y ~ x", "logistic"), ("y ~ x", "logit"), ("y ~ x", "probit"), ("y ~ logistic(b*x)", None)]
)
def test_logistic_regression_under_a_wrong_name_points_to_bernoulli(model, family):
    with pytest.raises(th.Error, match='family="bernoulli"'):
        th.fit({"y": [0, 1, 0, 1, 1], "x": [1, 2, 3, 4, 5]}, model, **({"family": family} if family else {}))
