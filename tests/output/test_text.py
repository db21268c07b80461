import json
import math
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from rich.cells import cell_len

import thetahat as th
from thetahat.output import numbers
from thetahat.output.grid import Grid
from thetahat.output.records import json_text

RNG = np.random.default_rng(11)
SAMPLE = RNG.gamma(3, 2, 200)
X = np.arange(-15.0, 16)
LINE = {"x": X, "y": 5 * X + RNG.normal(0, 10, X.size)}


def row(text, label):
    (line,) = (line for line in text.splitlines() if line.startswith(label + " "))
    return line.removeprefix(label).split()


def words(text):
    return " ".join(text.split())


class Markup(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("estimate", "se", "expected"),
    [
        (2.82910, 0.119813, ["2.8291", "0.1198"]),
        (0.90970, 0.042152, ["0.9097", "0.0422"]),
        (1e8 + 0.2, 0.0304, ["100000000.200", "0.030"]),
        (1.0904e-9, 1.68e-10, ["1.090e-09", "1.68e-10"]),
        (8.3339e11, 1.2084e11, ["8.334e+11", "1.208e+11"]),
        (12345.678, 310.2, ["12346", "310"]),
        (-1e-17, 1.5, ["0.0000", "1.5000"]),
        (0.00123456, math.nan, ["0.001235", "-"]),
        (math.inf, math.nan, ["inf", "-"]),
        (0.0, 0.0, ["0.0000", "0.0000"]),
    ],
)
def test_digits_follow_the_standard_error(estimate, se, expected):
    assert numbers.rounded([estimate, se], [estimate], [se]) == expected


def test_rounding_never_hides_a_tenth_of_an_error_and_stays_short():
    rng = np.random.default_rng(0)
    for _ in range(3000):
        estimate = rng.normal() * 10.0 ** (rng.uniform(-1, 1) * rng.choice([12, 280]))
        se = abs(estimate) * 10.0 ** rng.uniform(-13, 3)
        texts = numbers.rounded([estimate, se], [estimate], [se])
        assert abs(float(texts[0]) - estimate) < se / 10 > abs(float(texts[1]) - se)
        assert max(map(len, texts)) <= 23


def test_wide_characters_and_decimal_points_align():
    rows = [["温度", "1.25", "a"], ["débit", "-130.5", "b"], ["e\u0301", "7", "c"]]
    lines = Grid("", ["", "value", "note"], rows).text().splitlines()[2:]
    assert len({cell_len(line) for line in lines}) == 1
    assert cell_len(lines[0].partition(".")[0]) == cell_len(lines[1].partition(".")[0])


def test_a_table_too_wide_continues_below_and_loses_nothing():
    cells = [f"{1000 + i}.5" for i in range(30)]
    text = Grid("", ["", *(f"c{i}" for i in range(30))], [["r", *cells], ["s", "why " * 50]]).text(60)
    assert max(map(len, text.splitlines())) <= 60
    assert re.findall(r"\d{4}\.5", text) == cells
    assert text.count("why") == 50


def test_a_fit_shows_what_it_holds():
    fit = th.fit(SAMPLE, "gamma")
    text = repr(fit)
    for name, interval in fit.interval().items():
        expected = [fit.params[name], fit.se[name], interval.lower, interval.upper]
        assert list(map(float, row(text, name))) == pytest.approx(expected, abs=5.1e-5)
    for fact in ("mle", "n = 200", "status: ok", fit.model, "95% profile", f"{fit.loglik:.2f}", f"AIC {fit.aic:.2f}"):
        assert fact in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_posterior_shows_its_priors_and_its_sampler():
    fit = th.fit(SAMPLE, "gamma", priors={"shape": "chi2(2)"}, seed=1)
    text = repr(fit)
    assert "shape ~ chi2(df=2)\n" in text
    assert re.search(r"scale ~ .*# default", text)
    assert f"{fit.diagnostics['acceptance_rate']:.1%}" in text
    assert row(text, "shape")[4:6] == [
        f"{fit.diagnostics['rhat']['shape']:.3f}",
        f"{fit.diagnostics['ess_bulk']['shape']:,.0f}",
    ]
    assert fit.diagnostics["sampler"] in text and "equal-tailed" in text
    assert max(map(len, text.splitlines())) <= 100


def test_least_squares_shows_the_classical_table():
    from scipy import stats

    known = stats.linregress(LINE["x"], LINE["y"])
    text = repr(th.fit(LINE, "y ~ normal(a*x + b, sd)", method="least_squares"))
    *_, t, p = map(float, row(text, "a"))
    assert t == pytest.approx(known.slope / known.stderr, abs=0.005)
    assert p == pytest.approx(known.pvalue, rel=0.06, abs=0)
    assert f"R-squared {known.rvalue**2:.4f}" in text


def test_every_note_is_shown():
    fit = th.fit([*np.linspace(0, 1, 60), math.nan], "student_t", missing="drop")
    assert fit.status == "boundary" and len(fit.notes) >= 2
    for shown in (repr(fit), Markup(fit._repr_html_()).text):
        assert all(note in words(shown) for note in fit.notes)
    assert row(repr(fit), "df")[0] == "inf"


def test_hundreds_of_levels_fold_but_other_terms_stay():
    groups = np.repeat(np.arange(120), 3)
    x = RNG.normal(size=groups.size)
    fit = th.fit({"g": groups, "x": x, "y": x + RNG.normal(size=x.size)}, "y ~ C(g) + x", method="map")
    text = repr(fit)
    assert len(text.splitlines()) < 30
    assert "115 more, from" in text
    assert float(row(text, "coef[x]")[0]) == pytest.approx(fit.params["coef[x]"], abs=5.1e-5)
    assert len(fit.to_dict()["params"]) == 122


def test_labels_have_no_effect_on_a_terminal_or_a_page():
    labels = ["<script>alert(1)</script>", "\x1b[2J\u202e", "[bold]$a$", "two\nlines"]
    fit = th.fit({"<i>": np.repeat(labels, 5), "y": RNG.normal(size=20)}, "y ~ normal(m[`<i>`], sd)")
    text, page = repr(fit), Markup(fit._repr_html_())
    assert not re.search("[\x1b\u202e]", text + page.text)
    assert not page.tags & {"script", "i"}
    for shown in (labels[0], r"\x1b[2J\u202e", "[bold]$a$", r"two\nlines"):
        assert shown in text and shown in page.text


def test_the_partial_result_of_a_failure_prints_and_claims_no_estimate():
    with pytest.raises(th.FitError) as caught:
        th.fit({"x": X, "y": X > 0}, "y ~ bernoulli(logistic(a + b*x))")
    partial = caught.value.partial
    assert "status: failed" in repr(partial) and "not estimates" in partial._repr_html_()
    assert str(caught.value) in words(repr(partial))
    assert partial.to_dict()["params"] == {}


def test_draws_from_a_function_print_without_data():
    text = repr(th.sample(lambda point: -point @ point / 2, [0.0, 1.0], names=["u", "v"], draws=200, seed=1))
    assert "n =" not in text and float(row(text, "v")[1]) == pytest.approx(1, abs=0.3)


@pytest.fixture(scope="module")
def comparison():
    methods, priors = ["lmoments", "least_squares", "mle", "map", "mcmc"], {"a": "uniform(0, 10)"}
    return th.compare(LINE, "y ~ normal(a*x + b, sd)", methods=methods, priors=priors, truth={"a": 5}, seed=1)


def test_a_comparison_is_one_table(comparison):
    text = repr(comparison)
    assert row(text, "mle")[:2] == [f"{comparison['mle'].params['a']:.4f}", f"({comparison['mle'].se['a']:.4f})"]
    assert row(text, "truth") == ["5.0000"]
    assert [row(text, method)[0] == "*" for method in comparison] == [False, False, True, True]
    assert "* Rests on default priors for b and sd." in text
    for shown in (text, Markup(comparison._repr_html_()).text):
        assert f"not applicable: {comparison.failures['lmoments']}" in words(shown)


def test_a_likelihood_given_the_group_effects_is_not_set_beside_a_marginal_one():
    groups = np.repeat(np.arange(20), 5)
    data = {"g": groups, "y": RNG.normal(0, 2, 20)[groups] + RNG.normal(size=100)}
    methods = th.compare(data, "y ~ 1 + (1 | g)", methods=["mle", "mcmc"], seed=1)
    text = repr(methods)
    assert row(text, "mle")[-1] == f"{methods['mle'].loglik:.2f}" and row(text, "mcmc")[-1] == "-"
    assert "20 levels" in text and "given the group effects" in repr(methods["mcmc"])


def test_a_comparison_as_a_frame_and_as_a_dict(comparison):
    table, record = comparison.table, comparison.to_dict()
    assert list(table.index) == [*record, "truth"] == [*comparison.methods, "truth"]
    assert table.loc["map", "sd"] == record["map"]["params"]["sd"] == comparison["map"].params["sd"]
    assert table.loc["mle", "b_se"] == record["mle"]["se"]["b"] == comparison["mle"].se["b"]
    assert table.loc["lmoments", "status"] == record["lmoments"]["status"] == "not_applicable"
    assert table.loc["truth", "a"] == 5


def test_the_first_study_reads_to_four_decimals(shared):
    priors = {"shape": "chi2(2)", "scale": "chi2(3)"}
    text = repr(th.compare(shared / "studies/invgamma.csv", "invgamma", priors=priors, seed=1))
    assert row(text, "moments")[:3:2] == ["3.3378", "1.1419"]
    assert row(text, "mle")[:3:2] == ["2.8291", "0.9097"]
    assert row(text, "map")[:3:2] == ["2.8222", "0.9075"]


def test_json_is_strict():
    text = json_text({"a": [math.nan, math.inf, np.float32("-inf")], "b": np.array([[1.5, math.nan]]), 3: np.int64(2)})
    assert json.loads(text, parse_constant=pytest.fail) == {
        "a": [None, "Infinity", "-Infinity"],
        "b": [[1.5, None]],
        "3": 2,
    }


def test_a_last_column_of_remarks_stays_beside_its_row():
    text = Grid("", ["name", "a", "b", "remark"], [["x", "1.5", "2.5", "long " * 10]]).text(30)
    assert text.count("name") == 1
