"""Check the keywords of a public call once, and sort them by the stage that uses them."""

from __future__ import annotations

import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from thetahat.errors import ModelError, unknown
from thetahat.estimators.base import Options
from thetahat.kernel.cuda.device import check_job
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.binding import RowOptions, bind
from thetahat.model.spec import ModelSource, ModelSpec
from thetahat.options import checked, must_be
from thetahat.tables import READ_OPTIONS, Table, as_table

_WORDING = ("priors", "fixed", "column", "threshold", "family", "link", "series")
_ROWS = tuple(field.name for field in fields(RowOptions))
_METHOD = tuple(field.name for field in fields(Options) if field.name not in ("equal_widths", "streams"))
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


def in_range(name: str, value: int, least: int, most: int) -> int:
    if not least <= value <= most:
        raise ModelError(must_be(name, f"a whole number from {least:,} to {most:.3g}", value))
    return value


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


def _checked(name: str, value: Any) -> Any:
    if name not in KEYWORDS:
        raise ModelError(unknown("option", name, [*KEYWORDS, *(each for each in BATCH_KEYWORDS if each != name)]))
    value = checked(name, value)
    if name in ("per_year", "years") and not value > 0:
        raise ModelError(must_be(name, "positive", value))
    return in_range(name, value, *_WHOLE[name]) if name in _WHOLE else value


@dataclass(frozen=True)
class Request:
    """`keywords` are those that the user gave, checked, and the seed."""

    text: str
    keywords: dict[str, Any]

    @classmethod
    def of(cls, model: Any, keywords: Mapping[str, Any]) -> Request:
        given = {name: _checked(name, value) for name, value in keywords.items() if value is not None}
        if (device := given.pop("device", "cpu")) not in ("cpu", "gpu"):
            raise ModelError(unknown("device", device, ["cpu", "gpu"]))
        if device == "gpu" and given.setdefault("backend", "gpu") != "gpu":
            raise ModelError(message("{device} has a back end of its own; leave out {backend}", device="gpu"))
        if "seed" not in given:
            given["seed"] = secrets.randbelow(2**31)
        return cls(model_text(model), given)

    def _some(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name, value in self.keywords.items() if name in names}

    def table(self, data: Any) -> Table:
        return as_table(data, **self._some(READ_OPTIONS))

    def source(self, reserved: tuple[str, ...] = (), started: tuple[str, ...] = ()) -> ModelSource:
        given: dict[str, Any] = {
            name: tuple(x.items()) if isinstance(x, dict) else x for name, x in self._some(_WORDING).items()
        }
        reserved = (*reserved, *self._some(("counts", "series")).values())
        return ModelSource(self.text, **given, reserved=reserved, started=(*started, *self.keywords.get("start", ())))

    @property
    def rows(self) -> RowOptions:
        return RowOptions(**self._some(_ROWS))

    @property
    def options(self) -> Options:
        return Options(**self._some(_METHOD))

    def bind(self, data: Any) -> Model:
        return self.bind_table(self.table(data))

    def bind_table(self, table: Table) -> Model:
        model = bind(table, self.source(), self.rows)
        self.check_device(model.spec)
        return model

    def check_device(self, spec: ModelSpec) -> None:
        if self.keywords.get("backend") == "gpu":
            check_job(grouped=bool(spec.structure.effects), dynamic=spec.dynamics.is_ordered)
