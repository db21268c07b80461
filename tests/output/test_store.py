import io
import json
import math
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.api.request import KEYWORDS
from thetahat.estimators.base import Options
from thetahat.output import archive, store
from thetahat.tables import READ_OPTIONS

# Never regenerate these files: they stand for those that users have kept.
KEPT = Path(__file__).with_name("format-1")
FORMAT_1 = KEPT / "comparison.thetahat"
RNG = np.random.default_rng(5)
X = RNG.normal(size=60)
DATA = {
    "x": X,
    "y": 1 + 2 * X + RNG.normal(size=60),
    "amount": RNG.gamma(2, 10, 60),
    "gappy": np.where(np.arange(60) % 9, RNG.gamma(2, 10, 60), math.nan),
    "site": np.tile(["north", "南", "$array"], 20),
    "code": np.tile(["007", "08", "12"], 20),
    "dose": np.tile(np.float32([0.1, 0.2, 0.4]), 20),
    "failed": np.tile(["yes", "no", "yes"], 20),
    "times": RNG.integers(0, 4, 60),
    "secret": np.tile(["confidential"], 60),
}
CASES = {
    "dropped rows": ("gappy ~ gamma", {"missing": "drop", "where": "x > -1"}, None),
    "bootstrap": ("gamma", {"column": "amount", "method": "moments", "ddof": 0, "counts": "times"}, None),
    "histogram": ("amount ~ gamma", {"method": "least_squares", "bins": 8}, None),
    "threshold": ("amount ~ genpareto", {"threshold": 8, "per_year": 12}, None),
    "censored": ("survival(amount, failed) ~ weibull", {"fixed": {"shape": 1.5}}, None),
    "limit": ("times ~ student_t", {}, None),
    "text levels": ("y ~ normal(m[site] + b*x, sd); twice = 2*b", {}, {"site": "南", "x": 1}),
    "codes": ("y ~ normal(m[code], sd)", {"where": "code != '12'"}, {"code": "007"}),
    "formula": ("y ~ x + C(dose) * x", {"method": "least_squares"}, {"x": 1, "dose": 0.2}),
    "mode": ("log(amount) ~ normal", {"method": "map", "priors": {"loc": "normal(2, 1)"}}, None),
    "posterior": ("y ~ normal(a + b*x, sd)", {"method": "mcmc", "draws": 200}, {"x": 1}),
    "group effects": ("y ~ x + (1 | site)", {"method": "mle"}, {"x": 1, "site": "north"}),
    "lags": ("y ~ normal(a + b*lag(y), sd)", {"series": "site"}, ...),
    "gaps in lags": ("gappy ~ normal(a + b*lag(gappy), sd)", {"missing": "drop", "where": "x > -1"}, ...),
}


def reopened(result, folder):
    return th.load(result.save(folder / "result.thetahat"))


def rewritten(source, target, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        members = {name: old.read(name) for name in old.namelist()}
        manifest = json.loads(members["manifest.json"])
        change(manifest, members)
        for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
            new.writestr(name, content)
    return target


@pytest.mark.parametrize(("model", "keywords", "at"), CASES.values(), ids=CASES)
def test_a_loaded_fit_answers_as_the_original(model, keywords, at, tmp_path):
    fit = th.fit(DATA, model, seed=2, **keywords)
    loaded = reopened(reopened(fit, tmp_path), tmp_path)
    np.testing.assert_equal(loaded.to_dict(), fit.to_dict())
    np.testing.assert_equal(loaded.draws, fit.draws)
    assert repr(loaded) == repr(fit)
    if at is not ...:
        np.testing.assert_equal(vars(loaded.return_level(20, at=at)), vars(fit.return_level(20, at=at)))
    assert loaded.predict().equals(fit.predict())


def test_loading_does_not_refit(tmp_path):
    def change(manifest, _):
        manifest["fits"][0]["point"] = [7.0, 0.5]

    path = th.fit(X, "normal").save(tmp_path / "a")
    assert th.load(rewritten(path, tmp_path / "b", change)).params == {"loc": 7, "scale": 0.5}


def test_only_the_used_rows_and_columns_are_saved(tmp_path):
    path = th.fit(DATA, "y ~ normal", where="x > 0").save(tmp_path / "fit")
    with np.load(path, allow_pickle=False) as members:
        assert b"confidential" not in members["manifest.json"]
        (name,) = set(members.files) - {"manifest.json"}
        np.testing.assert_equal(members[name], DATA["y"][X > 0])


def test_a_comparison_keeps_its_failures_and_truth(tmp_path):
    methods = th.compare(
        DATA, "y ~ normal(a + b*x, sd)", methods=["lmoments", "mle", "mcmc"], truth={"b": 2}, draws=200
    )
    loaded = reopened(methods, tmp_path)
    assert repr(loaded) == repr(methods)
    assert type(loaded.failures["lmoments"]) is type(methods.failures["lmoments"])


def test_a_ranking_keeps_its_order_and_one_copy_of_the_data(tmp_path):
    ranking = th.rank(DATA["amount"], ["normal", "gamma", "beta", "weibull"])
    assert repr(reopened(ranking, tmp_path)) == repr(ranking)
    assert list(ranking.failures) == ["beta"]
    with zipfile.ZipFile(tmp_path / "result.thetahat") as saved:
        assert len(saved.namelist()) == 2


def test_draws_from_python_functions_are_saved_without_the_functions(tmp_path):
    def walk(current, rng):
        return current + rng.normal(size=current.shape), 0.0

    fit = th.sample(lambda point: -point @ point / 2, [0.0, 1.0], sampler="metropolis", proposal=walk, draws=50)
    loaded = reopened(fit, tmp_path)
    np.testing.assert_equal(loaded.draws, fit.draws)
    assert repr(loaded) == repr(fit)


def test_a_comparison_of_format_1_still_opens():
    methods = th.load(FORMAT_1)
    assert methods.methods == ("moments", "mle", "mcmc") and methods.truth == {"sd": 1}
    mle, posterior = methods["mle"], methods["mcmc"]
    # The data are 1, 2, 3, 6 at "north" and 10, 12, 14, 12 at "南", after one missing value was dropped.
    sd = math.sqrt(22 / 8)
    assert mle.params == pytest.approx({"m[north]": 3, "m[南]": 12, "sd": sd})
    assert mle.quantile(0.9, at={"site": "南"}).estimate == pytest.approx(stats.norm.ppf(0.9, 12, sd))
    assert "Left out 1 of 9 rows" in repr(methods)
    assert posterior.draws["sd"].shape == (2, 100)
    assert posterior.params["sd"] == pytest.approx(posterior.draws["sd"].mean())


def test_a_posterior_of_format_1_still_opens():
    """Eight counts that add up to 31, under a gamma prior of shape 2 and rate 2."""
    fit, exact = th.load(KEPT / "posterior.thetahat"), stats.gamma(33, scale=1 / 10)
    error = fit.diagnostics["mcse"]["rate"]
    assert fit.draws["rate"].shape == (2, 200)
    assert fit.params["rate"] == pytest.approx(exact.mean(), abs=4 * error)
    assert fit.cdf(0).estimate == pytest.approx(np.exp(-fit.draws["rate"]).mean())


def test_a_formula_of_format_1_still_opens():
    """The design is balanced, so the estimates come from the sums of squares."""
    fit, y = (
        th.load(KEPT / "formula.thetahat"),
        np.reshape([1, 2, 4, 5, 5, 7, 8, 8, 10, 9, 12, 15, 4, 4, 7, 5], (4, 2, 2)),
    )
    arms, sites = y.mean((0, 2)), y.mean((1, 2)) - y.mean()
    within = ((y - arms[:, None] - sites[:, None, None]) ** 2).sum() / 12
    between = (sites**2).mean() - within / 4
    expected = [arms[0], arms[1] - arms[0], math.sqrt(within), math.sqrt(between)]
    found = [fit.params[name] for name in ("coef[Intercept]", "coef[arm[T.药]]", "scale", "sd_site")]
    assert found == pytest.approx(expected, rel=1e-4)
    predicted = fit.predict({"arm": ["药"], "site": ["c"]})["estimate"]
    assert predicted[0] == pytest.approx(arms[1] + sites[2] * between / (between + within / 4), rel=1e-4)


def test_a_ranking_of_format_1_still_opens():
    """Eight values with a mean of 11."""
    ranking = th.load(KEPT / "ranking.thetahat")
    assert list(ranking.names) == ["exponential", "lognormal", "normal"] and list(ranking.failures) == ["beta"]
    assert ranking.best.sf(11).estimate == pytest.approx(math.exp(-1))


def test_peaks_over_a_threshold_of_format_1_still_open():
    """Two years of five rows, with four excesses over 10 whose mean is 5."""
    fit = th.load(KEPT / "threshold.thetahat")
    assert fit.return_level(50).estimate == pytest.approx(10 + 5 * math.log(2 * 50))


def test_every_keyword_that_shapes_a_model_is_saved():
    others = {*vars(Options(seed=0)), *READ_OPTIONS, "device", "where", "per_year", "years"}
    assert {*store._MODEL_KEYWORDS, *store._APART} == set(KEYWORDS) - others


def pickled(_, members):
    np.save(stream := io.BytesIO(), np.array([{}], dtype=object), allow_pickle=True)
    members["arrays/0.npy"] = stream.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest, _: manifest.update(version=2, written_by="9.0"), "format 2, from thetahat 9.0.*upgrade"),
        (lambda manifest, _: manifest.update(kind="tree"), "holds a tree.*upgrade"),
        (lambda manifest, _: manifest.update(format="other"), "not a result that thetahat saved"),
        (lambda manifest, _: manifest.pop("models"), "damaged"),
        (lambda manifest, _: manifest["fits"][1].update(point=[1.0]), "damaged"),
        (lambda manifest, _: manifest["models"][0].update(text="y ~ normal(m, sd)"), "damaged"),
        (lambda manifest, _: manifest["models"][0].update(text="y ~ homemade"), "homemade"),
        (lambda _, members: members.pop("arrays/0.npy"), "damaged"),
        (lambda manifest, _: manifest["models"][0].update(text="y ~ gumbel(m[site], sd)"), "no longer give"),
        (pickled, "damaged"),
    ],
)
def test_a_file_that_breaks_the_format_is_refused(change, message, tmp_path):
    with pytest.raises(th.DataError, match=message):
        th.load(rewritten(FORMAT_1, tmp_path / "changed", change))


def test_an_oversized_file_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_ALWAYS_ALLOWED", 2**20)
    path = rewritten(FORMAT_1, tmp_path / "big", lambda _, all: all.update(big=bytes(2**23)), zipfile.ZIP_DEFLATED)
    with pytest.raises(th.DataError, match="would unpack to 8,"):
        th.load(path)


def test_damage_is_an_error_or_changes_nothing(tmp_path):
    whole, path = FORMAT_1.read_bytes(), tmp_path / "damaged"
    expected, refused = th.load(FORMAT_1)["mcmc"].draws, 0
    for place in np.random.default_rng(0).integers(len(whole), size=150):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            try:
                np.testing.assert_equal(th.load(path)["mcmc"].draws, expected)
            except th.DataError:
                refused += 1
    assert refused > 270


@pytest.mark.parametrize("name", ["absent", ".", "table.csv"])
def test_what_is_no_saved_result_is_refused(name, tmp_path):
    (tmp_path / "table.csv").write_text("x\n1\n")
    with pytest.raises(th.DataError, match="cannot open"):
        th.load(tmp_path / name)


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    (path := tmp_path / "fit").write_text("old")
    fit = th.fit(X, "normal")
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_released_interaction_keeps_the_short_name_that_its_prior_uses():
    fit = th.load(KEPT / "interaction.thetahat")
    assert list(fit.params) == ["coef[Intercept]", "coef[x]", "coef[scale(z)]", "scale"]
    assert fit.loglik == pytest.approx(-102.18542)


def test_a_saved_beta_binomial_regression_keeps_its_formula_in_a():
    fit = th.load(KEPT / "beta_binomial.thetahat")
    a = math.exp(fit.params["coef[Intercept]"] + 4.5 * fit.params["coef[x]"])
    assert fit.predict({"x": [4.5]}).estimate[0] == pytest.approx(12 * a / (a + fit.params["b"]))
