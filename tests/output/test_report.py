"""Reports are parsed as a browser would parse them."""

import re
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thetahat as th

# Evenly spread quantiles fit their distribution better than any random sample, so no verdict rests on luck.
P = (np.arange(80) + 0.5) / 80
GAMMA, X = stats.gamma(3).ppf(P), np.linspace(0, 10, 80)
NOISE = stats.norm.ppf(P)[np.arange(80) * 31 % 80]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.attributes, self.texts = path.read_text("utf-8"), [], [], []
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append((self.tags[-1] if self.tags else "", data))

    def text(self, tag=None):
        return "".join(text for where, text in self.texts if tag in (None, where))

    def rerun(self, data):
        """The result of the call that the page gives."""
        source = self.text("pre")
        return eval(source[source.index("\nth.") + 1 :], {"th": th, "data": data})


def test_a_fit_is_self_contained_private_and_reproducible(tmp_path):
    path = tmp_path / "flows.csv"
    pd.DataFrame({"flow": GAMMA, "salary": 987654.25}).to_csv(path, index=False)
    fit, settings = th.fit(path, "flow ~ gamma\n", priors={"shape": "chi2(2)"}), dict(matplotlib.rcParams)
    page = Page(fit.report(tmp_path / "report.html"))
    for wanted in ("shape ~ chi2(df=2)", "The sampler has converged", "consistent with the model", th.__version__):
        assert wanted.replace(" ", "") in page.text().replace(" ", "")
    assert "Default priors were used" in page.text()
    assert page.tags.count("svg") == 8
    for name, value in page.attributes:
        assert not name.endswith(("href", "src")) or value.startswith(("#", "data:"))
    identifiers = [value for name, value in page.attributes if name == "id"]
    assert len(identifiers) == len(set(identifiers))
    assert set(re.findall(r'(?:url\(|href=")#(\w+)', page.source)) <= set(identifiers)
    for secret in (tmp_path.name, "salary", "987654", "http:"):
        assert secret not in page.source
    assert page.rerun(path).params == fit.params
    assert dict(matplotlib.rcParams) == settings
    assert sorted(each.name for each in tmp_path.iterdir()) == ["flows.csv", "report.html"]


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_the_page_and_its_pictures(tmp_path):
    names = ["<script>alert(1)</script>", '</svg><b onclick="x">', "北京 $a$ {{ 7*7 }}"]
    data = {names[0]: X + NOISE, names[1]: X, "g": np.resize([names[2], "<img src=x>"], 80)}
    fit = th.fit(data, f"`{names[0]}` ~ `{names[1]}` + g")
    page = Page(fit.report(tmp_path / "report.html"))
    assert not {"script", "b", "img"} & set(page.tags)
    assert "onclick" not in dict(page.attributes)
    assert page.source.count("</svg>") == page.tags.count("svg")
    assert all(name in page.text("text") for name in names)
    assert page.rerun(data).params == fit.params


@pytest.mark.parametrize(
    ("data", "model", "grade", "words"),
    [
        ({"y": GAMMA}, "y ~ gamma", "good", "Anderson-Darling"),
        ({"y": GAMMA}, "y ~ exponential", "bad", "p ≤ 0.001"),
        ({"x": X, "y": X + NOISE}, "y ~ x", "good", "Anderson-Darling"),
        ({"x": X, "y": 2 * np.sin(2 * X) + NOISE}, "y ~ x", "doubtful", "a pattern along the fitted values"),
        ({"t": np.minimum(GAMMA, 5), "e": GAMMA < 5}, "survival(t, e) ~ gamma", "good", "Anderson-Darling"),
        ({"y": NOISE}, "y ~ density(-(y - m)^2/2)", "neutral", "No test applies"),
    ],
)
def test_the_verdict_tells_a_good_model_from_a_bad_one(data, model, grade, words, tmp_path):
    source = th.fit(data, model, seed=1).report(tmp_path / "fit.html").read_text("utf-8")
    _, (found, text) = re.findall(r'<li class="(\w+)">(.*?)</li>', source)
    assert found == grade
    assert words in text


def test_an_unconverged_chain_heads_the_report(tmp_path):
    options = {"sampler": "metropolis", "proposal": {"rate": 1e-4}, "draws": 200, "seed": 1}
    page = Page(th.fit(np.round(GAMMA), "poisson", **options).report(tmp_path / "report.html"))
    assert page.text("strong").startswith("The sampler has not converged")


def test_a_comparison_gives_the_reason_for_a_missing_row(tmp_path):
    data, truth = {"x": X, "y": X + NOISE}, {"a": 1.0, "sd": 1.0}
    table = th.compare(data, "y ~ normal(a*x, sd)", methods=["lmoments", "least_squares", "mle"], truth=truth)
    page = Page(table.report(tmp_path / "report.html"))
    assert str(table.failures["lmoments"]) in page.text()
    again = page.rerun(data)
    assert (again.methods, again.truth, again["mle"].seed) == (table.methods, truth, table["mle"].seed)


def test_a_ranking_names_the_best_and_its_close_rivals(tmp_path):
    ranking = th.rank(GAMMA, ["exponential", "gamma", "pearson3", "weibull"])
    page = Page(ranking.report(tmp_path / "report.html"))
    assert page.text("strong").startswith("The best candidate is gamma")
    assert [fit.loglik for fit in page.rerun(GAMMA)] == [fit.loglik for fit in ranking]


def test_a_batch_explains_the_group_that_failed(tmp_path):
    data = {"status": np.repeat(["<a>", "b", "c"], 80), "y": np.r_[GAMMA, np.ones(80), 2 * GAMMA]}
    fits = th.fit(data, "y ~ gamma", by="status")
    page = Page(fits.report(tmp_path / "report.html"))
    assert page.text("strong").startswith("2 of 3 groups were fitted")
    assert "b (failed): 'y' is constant" in page.text("p")
    assert f"{fits['c'].params['scale']:.4f}" in page.text("td")
    assert page.rerun(data)["<a>"].params == fits["<a>"].params


def test_draws_from_a_function_have_chains_but_no_data(tmp_path):
    fit = th.sample(lambda x: -(x**2).sum(-1) / 2, [0.0], vectorized=True, seed=1)
    assert Page(fit.report(tmp_path / "report.html")).tags.count("svg") == len(fit.plot().axes) == 2
    with pytest.raises(th.ModelError, match="needs a model with data; this fit has coefficients, trace"):
        fit.plot("loglik")
