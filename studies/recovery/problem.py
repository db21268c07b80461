"""One simulated sample, and the models that make them."""

import inspect
import pkgutil
import zlib
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import numpy as np

SETS = ("models", "held_out")


@dataclass(frozen=True)
class Problem:
    data: dict[str, np.ndarray]
    model: str
    truth: dict[str, float]  # every parameter but group effects, named as in fit.params
    options: dict = field(default_factory=dict)  # keywords of th.fit, such as family= or link=; never start=


@cache
def models(sets=SETS):
    """Return the public functions of every module in these packages, by name."""
    found = {}
    for package in filter(find_spec, (f"recovery.{each}" for each in sets)):
        for entry in pkgutil.iter_modules(import_module(package).__path__):
            if entry.name.startswith("_"):
                continue
            module = import_module(f"{package}.{entry.name}")
            for name, function in inspect.getmembers(module, inspect.isfunction):
                if function.__module__ == module.__name__ and not name.startswith("_"):
                    # A held-out model may have been given a name that the other set has too.
                    found[f"{package.partition('.')[2]}.{name}" if name in found else name] = function
    return found


def sample(name, seed):
    """Return the named model's sample for this seed."""
    function = models()[name]
    return function(np.random.default_rng([seed, zlib.crc32(function.__name__.encode())]))
