"""The call that gives the same result again."""

from __future__ import annotations

import platform
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from thetahat import __version__
from thetahat.inference.intervals.sandwich import sandwich
from thetahat.inference.solution import Solution
from thetahat.output.answers import Answers
from thetahat.output.report.document import Section


def _spelled(value: Any) -> str:
    """Spell a value as Python source. An object of the user's, whose `repr` may hold anything, is only named."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_spelled(key)}: {_spelled(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, str):
        if "\n" in value and '"' not in value and "\\" not in value and value.replace("\n", "").isprintable():
            return f'"""{value}"""'
        return repr(value) if '"' in value else f'"{repr(value)[1:-1]}"'
    return repr(value) if isinstance(value, int | float | None) else getattr(value, "__name__", type(value).__name__)


def _argument(name: str, value: Any) -> str:
    """A result keeps only the names of its functions, and its covariance with its model."""
    if name == "covariance":
        return "matrix"
    return "{" + ", ".join(f"{_spelled(x)}: {x}" for x in value) + "}" if name == "functions" else _spelled(value)


def errors_of(solution: Solution) -> dict[str, Any]:
    """Return the keywords of `with_errors` that give a fit its errors. It keeps only their name and their matrix."""
    if (own := solution.memo.get("sandwich")) is None:
        return {}
    if kind := re.fullmatch(r"robust \((\w+)\)", own.name):
        # Sampling weights bring such errors unasked.
        return {} if solution.model.spec.source.weights and sandwich(solution).name == own.name else {"robust": kind[1]}
    columns = re.findall(r"(?:^clustered by| and) (.+?) \([\d,]+ clusters\)", own.name)
    if np.allclose(sandwich(solution, None, columns).covariance, own.covariance, 1e-9, 0, equal_nan=True):
        return {"cluster": columns}
    return {"robust": "HC1" if own.residual_df is None else "HC0", "cluster": columns}


def recipe(
    function: str, subject: Any, keywords: Mapping[str, Any], answers: Answers, errors: Mapping[str, Any] | None = None
) -> Section:
    """Return the section with the call. `subject` is the model or the candidates, or None for a user's function."""
    first = ["log_density", "start"] if subject is None else ["data", _spelled(subject)]
    arguments = [*first, *(f"{name}={_argument(name, value)}" for name, value in keywords.items())]
    call = f"th.{function}({', '.join(arguments)})"
    if len(call) > 90 or "\n" in call:
        call = f"th.{function}(\n" + "".join(f"    {each},\n" for each in arguments) + ")"
    call += ".average()" * answers.is_averaged
    call += f".with_errors({', '.join(f'{name}={_spelled(x)}' for name, x in errors.items())})" if errors else ""
    versions = f"NumPy {np.__version__}, SciPy {scipy.__version__} and Python {platform.python_version()}"
    asides = [
        "Give the same function and start, and any gradient, names and bounds."
        if subject is None
        else "Here data is the table or the file that was fitted.",
        f"Made by thetahat {__version__}, with {versions}.",
    ]
    return Section("To reproduce", ["import thetahat as th", "", call], asides=asides)
