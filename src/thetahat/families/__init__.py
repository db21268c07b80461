"""The distribution families, by the name that model text uses."""

import keyword
from importlib import import_module
from typing import Any, TypeVar

from thetahat.algebra.expr import CONSTANT, INFINITY, ONE, SYMBOL, ZERO, symbol
from thetahat.errors import ModelError
from thetahat.families.base import Argument, Family

__all__ = ["ALIASES", "FAMILIES", "Argument", "Family", "describe", "register"]

Declared = TypeVar("Declared", bound=type[Family])

# The modules that declare families, in the order in which users see them listed.
_MODULES = (
    "normal",
    "symmetric",
    "skewed",
    "gamma",
    "lifetime",
    "threshold",
    "pearson",
    "extreme",
    "pareto",
    "bounded",
    "by_mean",
    "circular",
    "discrete",
    "wrappers",
)
FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for module in (import_module(f"{__name__}.{name}") for name in _MODULES)
    for family in vars(module).values()
    if isinstance(family, type)
    and issubclass(family, Family)
    and family.__module__ == module.__name__
    and "name" in vars(family)
}

# Other usual spellings. SciPy's expon, geom and nbinom are left out, because their arguments mean something else.
_SPELLINGS = {
    "normal": "norm gaussian",
    "lognormal": "lnorm log_normal",
    "lognormal3": "lnorm3",
    "student_t": "t student studentt",
    "logistic": "logis",
    "laplace": "double_exponential",
    "halfnormal": "halfnorm half_normal",
    "halfcauchy": "half_cauchy",
    "half_student_t": "half_t halfstudentt",
    "skew_normal": "skewnormal skewnorm",
    "johnson_su": "johnsonsu",
    "birnbaum_saunders": "fatiguelife",
    "inverse_gaussian": "invgauss wald",
    "invgamma": "inverse_gamma inv_gamma",
    "chi2": "chisq chi_squared chi_square",
    "weibull": "weibull_min",
    "frechet": "invweibull",
    "loglogistic": "log_logistic llogis fisk",
    "pearson3": "pe3",
    "gengamma": "generalized_gamma generalised_gamma",
    "gumbel": "gumbel_r gumbel_max",
    "gumbel_min": "gumbel_l",
    "genlogistic": "glo generalized_logistic generalised_logistic",
    "genpareto": "gpd generalized_pareto generalised_pareto",
    "lomax": "pareto2",
    "burr": "burr12",
    "uniform": "unif",
    "loguniform": "log_uniform",
    "von_mises": "vonmises",
    "poisson": "pois",
    "binomial": "binom",
    "negbinom": "negative_binomial negbin",
    "beta_binomial": "betabinom betabinomial",
}
ALIASES: dict[str, str] = {alias: name for name, aliases in _SPELLINGS.items() for alias in aliases.split()}
# The distributions that model text reads in a way of their own.
OTHER_LAWS = (
    *("truncated", "mixture", "zero_inflated", "density", "hmm", "ordinal", "categorical", "cure", "first_of"),
    *("mvnormal", "mvt", "dirichlet", "multinomial", "dirichlet_multinomial", "lkj", "horseshoe"),
)
_BUILT_IN = frozenset({*FAMILIES, *ALIASES})


def register(family: Declared) -> Declared:
    """Make a family known to model text by its `name`. Use it as a class decorator."""
    if not (isinstance(family, type) and issubclass(family, Family)):
        raise ModelError(f"register takes a subclass of Family, not {family!r}")
    name = vars(family).get("name")
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise ModelError(f'{family.__name__} needs a name that model text can use, such as name = "my_family"')
    if name in _BUILT_IN or name in OTHER_LAWS:
        raise ModelError(f"{name} is already a built-in name; choose another")
    for method in ("log_density", "start"):
        if getattr(family, method) is getattr(Family, method):
            raise ModelError(f"{family.__name__} must define {method}")
    FAMILIES[name] = family
    return family


def _support(family: type[Family]) -> str:
    law = family(*(symbol(argument.name) for argument in family.arguments))
    lower, upper = law.support()
    if any(end.op not in (CONSTANT, SYMBOL) for end in (lower, upper)):
        return "from 0 to an end set by the parameters" if lower is ZERO else "has an end set by the parameters"
    first, last = (f"{end.label:g}" if end.op is CONSTANT else end.label for end in (lower, upper))
    if law.discrete:
        return f"{first}, 1" if upper is ONE else f"{first}, 1, 2, ..." + ("" if upper is INFINITY else f", {last}")
    return f"{'(['[law.includes_ends[0]]}{first}, {last}{')]'[law.includes_ends[1]]}"


def describe() -> list[dict[str, Any]]:
    """Return one record of plain text for each family. `parameters` maps each name to its range."""
    return [
        {
            "name": name,
            "parameters": {argument.name: argument.range for argument in family.arguments},
            "support": _support(family),
            "definition": (family.__doc__ or "").strip().partition("\n")[0],
            "aliases": [alias for alias, meant in ALIASES.items() if meant == name],
            "in_scipy": family.in_scipy,
            "in_r": family.in_r,
        }
        for name, family in FAMILIES.items()
    ]
