"""Imports run one way: each stage may import only those before it."""

import ast
from pathlib import Path

import pytest

import thetahat

PACKAGE = Path(thetahat.__file__).parent
STAGES = [
    "messages", "errors", "options", "arrays", "progress", "threads", "solvers", "tables", "algebra", "families",
    "kernel", "precision", "diagnostics", "dynamics", "model", "target", "optimize", "starts", "functions", "samplers",
    "estimators", "inference", "output", "batch", "results", "api", "cli", "__main__",
]  # fmt: skip


def imported_stages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (module.split(".")[1] for module in modules if module.startswith("thetahat."))


def test_every_stage_has_its_place():
    assert {path.stem for path in PACKAGE.iterdir()} - {"__init__", "__pycache__", "py"} == set(STAGES)


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_imports_only_earlier_ones(stage):
    later = set(STAGES[STAGES.index(stage) + 1 :])
    paths = [*PACKAGE.glob(f"{stage}.py"), *PACKAGE.glob(f"{stage}/**/*.py")]
    assert not [(path.name, name) for path in paths for name in imported_stages(path) if name in later]
