"""The kinds of posterior, by set and name."""

import inspect
import pkgutil
import re
import zlib
from functools import cache
from importlib import import_module

import numpy as np

from calibration import development, small

SETS = ("development", "small", "held_out")


@cache
def kinds(group):
    """Return the set's kinds by name. Each is a function from a random generator to a `Sample`."""
    if group == "small":
        return {re.sub(r"\W+", "_", kind.name.lower()): kind for kind in small.KINDS}
    topics = [f"development.{entry.name}" for entry in pkgutil.iter_modules(development.__path__)]
    modules = [import_module(f"calibration.{name}") for name in (topics if group == "development" else [group])]
    return {
        name: function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }


def find(name):
    return next((kinds(group)[name] for group in SETS if name in kinds(group)), None)


def sample(name, seed):
    """Return the named kind's sample for this seed. The study fits it with the same seed."""
    return find(name)(np.random.default_rng([seed, zlib.crc32(name.encode())]))
