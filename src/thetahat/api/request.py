"""Check the keywords of a public call once, and sort them by the stage that uses them."""

from __future__ import annotations

import math
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from thetahat.errors import ModelError, unknown
from thetahat.estimators.base import Options
from thetahat.kernel.cuda.device import check_job
from thetahat.model.binding import RowOptions, bind
from thetahat.model.blueprint import Blueprint, Wording
from thetahat.model.bound import Model
from thetahat.tables import READ_OPTIONS, Table, as_table

_WORDING = ("priors", "fixed", "column", "threshold", "family", "link", "series")
_ROWS = tuple(field.name for field in fields(RowOptions))
_METHOD = tuple(field.name for field in fields(Options) if field.name not in ("thorough", "streams"))
BATCH_KEYWORDS = ("by", "axis", "client", "keep_draws")
KEYWORDS = (*_WORDING, *_ROWS, *_METHOD, *READ_OPTIONS, "device")
# The least and the most of each whole-number option.
_WHOLE = {
    "seed": (0, 2**128),
    "ddof": (0, 1),
    "bins": (2, 1_000_000),
    "chains": (1, 1000),
    "draws": (4, 100_000_000),
    "warmup": (0, 100_000_000),
    "threads": (1, 4096),
}
_TEXT = ("column", "family", "link", "series", "counts", "missing", "where", "backend", "search", "sampler")


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or not least <= value <= most:
        raise ModelError(f"{name} must be a whole number from {least:,} to {most:.3g}, not {value!r}")
    return int(value)


def finite_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ModelError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def checked_seed(seed: Any) -> int:
    """With no seed a fresh one is drawn, which the result records."""
    return secrets.randbelow(2**31) if seed is None else whole_number("seed", seed, *_WHOLE["seed"])


def model_text(model: Any) -> str:
    if isinstance(model, os.PathLike):
        try:
            with open(model, encoding="utf-8-sig") as file:
                return file.read(10**6)
        except (OSError, UnicodeError) as error:
            raise ModelError(f"cannot read the model file {os.fspath(model)}: {error}") from None
    if not isinstance(model, str):
        raise ModelError(
            f"the model must be text, such as 'gamma' or 'y ~ normal(a*x, sd)', not {type(model).__name__}"
        )
    return model


def by_name(option: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise ModelError(f"{option} must be a dict by parameter name, not {value!r}")
    return dict(value)


def _checked(name: str, value: Any) -> Any:
    if name not in KEYWORDS:
        raise ModelError(unknown("option", name, [*KEYWORDS, *(each for each in BATCH_KEYWORDS if each != name)]))
    if name in _WHOLE:
        return whole_number(name, value, *_WHOLE[name])
    if name in _TEXT and not isinstance(value, str):
        raise ModelError(f"{name} must be text, not {type(value).__name__}")
    if name == "per_year" and not finite_number(name, value) > 0:
        raise ModelError(f"per_year must be positive, not {value!r}")
    if name in ("threshold", "per_year"):
        return finite_number(name, value)
    if name == "fixed":
        return {key: finite_number(f"the fixed value of {key}", x) for key, x in by_name(name, value).items()}
    if name == "priors" and not all(isinstance(text, str) for text in by_name(name, value).values()):
        raise ModelError('each prior must be text, as in priors={"a": "normal(0, 5)"}; to fix a value, use fixed=')
    return by_name(name, value) if name in ("priors", "start") else value


@dataclass(frozen=True)
class Request:
    """`keywords` are those that the user gave, checked, and the seed."""

    text: str
    keywords: dict[str, Any]

    @classmethod
    def of(cls, model: Any, keywords: Mapping[str, Any]) -> Request:
        checked = {name: _checked(name, value) for name, value in keywords.items() if value is not None}
        if (device := checked.pop("device", "cpu")) not in ("cpu", "gpu"):
            raise ModelError(unknown("device", device, ["cpu", "gpu"]))
        if device == "gpu" and checked.setdefault("backend", "gpu") != "gpu":
            raise ModelError(f'device="gpu" has a back end of its own; leave out backend={checked["backend"]!r}')
        return cls(model_text(model), {**checked, "seed": checked_seed(checked.get("seed"))})

    def _some(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name, value in self.keywords.items() if name in names}

    def table(self, data: Any) -> Table:
        return as_table(data, **self._some(READ_OPTIONS))

    def wording(self, reserved: tuple[str, ...] = (), started: tuple[str, ...] = ()) -> Wording:
        given: dict[str, Any] = {
            name: tuple(x.items()) if isinstance(x, dict) else x for name, x in self._some(_WORDING).items()
        }
        reserved = (*reserved, *self._some(("counts", "series")).values())
        return Wording(self.text, **given, reserved=reserved, started=(*started, *self.keywords.get("start", ())))

    @property
    def rows(self) -> RowOptions:
        return RowOptions(**self._some(_ROWS))

    @property
    def options(self) -> Options:
        return Options(**self._some(_METHOD))

    def bind(self, data: Any) -> Model:
        return self.bind_table(self.table(data))

    def bind_table(self, table: Table) -> Model:
        model = bind(table, self.wording(), self.rows)
        self.check_device(model.blueprint)
        return model

    def check_device(self, blueprint: Blueprint) -> None:
        if self.keywords.get("backend") == "gpu":
            check_job(grouped=blueprint.has_latent, dynamic=bool(blueprint.dynamics))
