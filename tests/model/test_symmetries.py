"""The symmetries that are read from a model's form, checked against its likelihood at random points."""

import numpy as np
import pytest

from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.api.request import Request
from thetahat.estimators.objective import log_prior_of
from thetahat.model.likelihood.assembly import log_likelihood

RNG = np.random.default_rng(0)
DATA = {name: RNG.normal(size=24) for name in ("y", "z", "x")} | {"g": list("abcd") * 6, "item": list("uvw") * 8}
EFFECT = "f[g] ~ normal(0, 1)"
THREE = "y ~ mixture(w, normal(a, 1), mixture(v, normal(b, 1), normal(c, 1)))"


def wide(names, centre=0.0):
    return "".join(f"; {name} ~ normal({centre * k}, 2)" for k, name in enumerate(names.split(), 1))


def bound(text):
    return Request.of(text, {}).bind(DATA)


def named(model, changes):
    return {" ".join(sorted(map(model.spec.name_of, each.change))) for each in changes}


CASES = {
    "y ~ x + (1 + x | g)": set(),
    "y ~ normal(a + b*x, s)": set(),
    f"y ~ normal(l*f[g], 1); {EFFECT}; l ~ normal(0.5, 2)": {"f l"},
    f"y ~ normal(l*f[g], 1); {EFFECT}; l ~ halfnormal(2)": set(),
    f"y ~ normal(l*f[g], 1); {EFFECT}; l ~ normal(0.5, 2); require l > 0": set(),
    "y ~ normal(l*f[g], 1); f[g] ~ normal(1, 1); l ~ normal(0.5, 2)": {"f l"},
    "y ~ normal(l*f[g], 1); f[g] ~ normal(1, t); l ~ normal(0.5, 2)": set(),
    "y ~ normal(l*f[g], 1); f[g] ~ halfnormal(1); l ~ normal(0.5, 2)": set(),
    "y ~ normal(l*f[g], 1); f[g] ~ student_t(4, m, 1)" + wide("l m"): {"f l m"},
    f"y ~ normal(l*f[g], 1); z ~ normal(m + k*f[g], 1); {EFFECT}" + wide("l k"): {"f k l"},
    f"y ~ normal(a[item]*(f[g] - b[item]), 1); {EFFECT}" + wide("a b"): {"a b f"},
    f"y ~ normal(linear(x)*f[g], 1); {EFFECT}" + wide("coef"): {"coef f"},
    f"y ~ normal(l*f[g], 1); z ~ normal(k*h[item], 1); {EFFECT}; h[item] ~ normal(0, 1)" + wide("l k"): {"f l", "h k"},
    f"y ~ normal(a*f[g] + b*h[g], 1); z ~ normal(c*f[g] + d*h[g], 1); {EFFECT}; h[g] ~ normal(0, 1)"
    + wide("a b c d", 1): {"a c f", "b d h", "a b c d f h"},
    "y ~ normal(b^2, 1); z ~ normal(c^2 + c, 1)" + wide("b c", 1): {"b"},
    "y ~ normal(b[g]^2, 1); b[g] ~ normal(0.5, 1)": {"b"},
    "y ~ normal(a*sin(k*x), 1)" + wide("a k", 1): {"a k"},
    "y ~ normal(a + b*logistic(k*x), 1)" + wide("a b k", 1): {"a b k"},
    "y ~ normal(a*exp(k*x) + exp(m*x)*b, 1)" + wide("a b k m", 1): {"a b k m"},
    "y ~ normal(a*exp(k*x) - b*exp(m*x), 1)" + wide("a b k m", 1): {"a b k m"},
    "y ~ normal(a*exp(k*x) + b*exp(m*x), 1)" + wide("a b k m"): set(),
    THREE: set(),
    THREE + wide("a b c", 1): {"a b v w", "a c v w", "b c v"},
    THREE + wide("a b") + "; c ~ normal(5, 1)": {"a c v w", "b c v"},
    "y ~ mixture(w, normal(a, 1), normal(b, 1)); w ~ beta(1, 5)": {"a b w"},
    "y ~ mixture(w, normal(a, 1), normal(b, 2))" + wide("a b", 1): set(),
    "y ~ mixture(0.3, normal(a, 1), normal(b, 1))" + wide("a b", 1): set(),
    "y ~ mixture(logistic(c + d*x), normal(a, 1), normal(b, 1))" + wide("a b", 1): {"a b c d"},
    "y ~ normal(f[g], 1); f[g] ~ mixture(w, normal(a, 1), normal(b, 1))" + wide("a b", 1): {"a b w", },
}  # fmt: skip


def moved(model, change, points):
    images = points.copy()
    for each, image in zip(change, evaluate_all(change.values(), model.at(points)), strict=True):
        images[:, :, model.slices[each]] = image
    return images


@pytest.mark.parametrize("text", CASES)
def test_reflections_are_found_and_keep_the_likelihood(text):
    model = bound(text)
    assert named(model, model.structure.reflections) == CASES[text]
    likelihood, point = log_likelihood(model), RNG.uniform(0.1, 0.9, (1, 1, len(model.names)))
    effects = [x for x in model.structure.effects if not x.has_fixed_prior]
    joint = sum((log_prior_of(x.symbol, x.prior) for x in effects), likelihood.expr)
    for each in model.structure.reflections:
        image, kept = moved(model, each.change, point), likelihood.expr if each.by_level else joint
        before, after = (evaluate(kept, likelihood.values | model.at(x)) for x in (point, image))
        assert after == pytest.approx(before)
        assert moved(model, each.change, image) == pytest.approx(point)
        slopes = (moved(model, each.change, point + 1e-7 * np.eye(point.size)) - image)[0] / 1e-7
        assert evaluate(each.log_jacobian, model.at(point)) == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-5)


def test_only_what_each_row_meets_at_one_level_changes_by_level():
    assert bound("y ~ normal(b[g]^2, 1); b[g] ~ normal(0.5, 1)").structure.reflections[0].by_level
    crossed = bound(f"y ~ normal(a[item]*f[g], 1); {EFFECT}" + wide("a"))
    assert not any(each.by_level for each in crossed.structure.reflections)
