"""Messages name the command line's flags, and leave the user's own text alone."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.cli import main
from thetahat.cli.spelling import as_flags
from thetahat.messages import message

OPTIONS = {each.name for command in main.commands.values() for each in command.params if each.opts[0].startswith("-")}
# The keyword `kind` is the flag --interval.
KEYWORD = re.compile(rf"(?<![\w.\[-])({'|'.join([*OPTIONS, 'kind'])})=(?!=)")
CALL = re.compile(r"[\w}]\(([^()]|\([^()]*\))*(\)|$)")


def literals(node):
    """Each string of a syntax tree with its line, apart from docstrings. An f-string has `{}` for its fields."""
    if isinstance(node, ast.JoinedStr):
        yield node.lineno, "".join(each.value if isinstance(each, ast.Constant) else "{}" for each in node.values)
        for field in (each for each in node.values if isinstance(each, ast.FormattedValue)):
            yield from literals(field.value)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.lineno, node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from literals(child)


def spelled_in_python(source):
    """The strings that name an option as `name=`. Within a call that is model text, or an example of Python."""
    for line, text in literals(ast.parse(source)):
        rest, count = text, 1
        while count:
            rest, count = CALL.subn("_", rest)
        if KEYWORD.search(rest):
            yield line, text


def test_no_message_spells_an_option_for_python_alone():
    package = Path(th.__file__).parent
    found = [
        f"{path.relative_to(package)}:{line}: {text}"
        for path in sorted(package.rglob("*.py"))
        for line, text in spelled_in_python(path.read_text("utf-8"))
    ]
    assert not found, "build these with message():\n" + "\n".join(found)


def test_that_search_tells_options_from_other_text():
    source = """
"A docstring may say seed=1."
a = "binomial(n=10, p=logistic(a)), with axis=0"
b = message("set {skip}", skip=2)
c = f"{count} rows (set skip={count})"
d = 'use missing="drop"'
"""
    assert [line for line, _ in spelled_in_python(source)] == [5, 6]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"missing": "drop"}, "--missing drop"),
        ({"start": None}, "--start"),
        ({"per_year": 365}, "--per-year 365"),
        ({"kind": "wald"}, "--interval wald"),
        ({"client": None}, "--scheduler"),
        ({"where": "a > 1"}, '--where "a > 1"'),
        ({"priors": {"a": "normal(0, 5)"}}, '--prior "a ~ normal(0, 5)"'),
        ({"at": {"year": "...", "soi": 0.5}}, "--at year=... --at soi=0.5"),
        ({"skip": [3, 9]}, "--skip 3,9"),
        ({"skip": [3]}, "--skip 3,"),
        ({"by": ["a", "b"]}, "--by a --by b"),
        ({"discrete": True}, "--discrete"),
        ({"discrete": False}, "--continuous"),
        ({"axis": 0}, "axis=0"),
    ],
)
def test_keywords_become_flags(values, expected):
    assert as_flags(message("use {" + next(iter(values)) + "}.", **values)) == f"use {expected}."


@pytest.mark.parametrize("name", ["skip=2", "level", 'missing="drop"'])
def test_names_and_labels_that_look_like_options_are_printed_untouched(run, name):
    pd.DataFrame({name: [1, 2, np.nan, 4], "g": [name, name, name, "b"]}).to_csv("odd.csv", index=False)
    gap, unknown = run(f"fit odd.csv normal --column '{name}'", 3), run("fit odd.csv 'z ~ normal'", 4)
    by_group = run(f"fit odd.csv normal --column '{name}' --by g --where 'g != \"b\"'", 3)
    assert name in gap and name in unknown and name in by_group
    assert "--missing drop" in gap and "--missing drop" in by_group
    assert not re.search("--skip|--level|--missing", unknown)


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("rank counts.csv --column k", "--continuous"),
        ("rank gaps.csv 'y ~ normal' 'y ~ normal(a*x, s)'", "--missing drop"),
        ("fit gaps.csv 'x ~ normal' --by g", "--missing drop"),
        ("rank gaps.csv 'x ~ normal' --by g", "--missing drop"),
        ("compare gaps.csv 'y ~ normal' --methods mle,mcmc --sampler metropolis --proposal 99 --draws 20", "--sampler"),
    ],
)
def test_the_prose_of_a_table_names_flags_and_so_does_its_saved_copy(run, command, flag):
    rng = np.random.default_rng(0)
    pd.DataFrame({"k": rng.poisson(3, 40)}).to_csv("counts.csv", index=False)
    gaps = pd.DataFrame({"x": [np.nan, *rng.normal(size=19)], "y": rng.normal(size=20), "g": ["a", "b"] * 10})
    gaps.to_csv("gaps.csv", index=False)
    text = run(f"{command} --seed 1 --save result")
    assert flag in " ".join(text.split())
    assert run("show result") == text
