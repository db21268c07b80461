"""Sort the keywords of a public call, whose types `checks_options` has checked, by the stage that uses them."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from thetahat.errors import ModelError, unknown
from thetahat.estimators.base import Options
from thetahat.kernel.cuda.device import check_job
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.binding import RowOptions, bind
from thetahat.model.spec import ModelSource, ModelSpec
from thetahat.tables import READ_OPTIONS, Table, as_table

_SOURCE = ("priors", "fixed", "column", "threshold", "family", "link", "series")
_ROWS = tuple(field.name for field in fields(RowOptions))
_METHOD = tuple(field.name for field in fields(Options) if field.name not in ("equal_widths", "streams"))
BATCH_KEYWORDS = ("by", "axis", "client", "keep_draws")
KEYWORDS = (*_SOURCE, *_ROWS, *_METHOD, *READ_OPTIONS, "device")


def _model_text(model: Any) -> str:
    if isinstance(model, os.PathLike):
        try:
            with open(model, encoding="utf-8-sig") as file:
                return file.read(10**6)
        except (OSError, UnicodeError) as error:
            raise ModelError(f"cannot read the model file {os.fspath(model)}: {error}") from None
    if not isinstance(model, str):
        raise ModelError(f"the model must be text, such as 'gamma' or 'y ~ x', not {type(model).__name__}")
    return model


@dataclass(frozen=True)
class Request:
    """A model's text with the user's checked `keywords` and the seed. Those about many series are in `batch`."""

    text: str
    keywords: dict[str, Any]
    batch: dict[str, Any]

    @classmethod
    def of(cls, model: Any, keywords: Mapping[str, Any], known: Collection[str] = KEYWORDS + BATCH_KEYWORDS) -> Request:
        given = {name: value for name, value in keywords.items() if value is not None}
        for name in given:
            if name not in known:
                raise ModelError(unknown("option", name, known))
        if (device := given.pop("device", "cpu")) not in ("cpu", "gpu"):
            raise ModelError(unknown("device", device, ["cpu", "gpu"]))
        if device == "gpu" and given.setdefault("backend", "gpu") != "gpu":
            raise ModelError(message("{device} has a back end of its own; leave out {backend}", device="gpu"))
        if "seed" not in given:
            given["seed"] = secrets.randbelow(2**31)
        batch = {name: given.pop(name) for name in BATCH_KEYWORDS if name in given}
        return cls(_model_text(model), given, batch)

    def _some(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name, value in self.keywords.items() if name in names}

    @property
    def table(self) -> Callable[[Any], Table]:
        """The reader of the user's data. It travels to Dask's workers, so it must not hold the request's client."""
        return partial(as_table, **self._some(READ_OPTIONS))

    def source(self, reserved: tuple[str, ...] = (), started: tuple[str, ...] = ()) -> ModelSource:
        given: Any = {name: tuple(x.items()) if isinstance(x, dict) else x for name, x in self._some(_SOURCE).items()}
        reserved = (*reserved, *self._some(("counts", "series")).values())
        return ModelSource(self.text, **given, reserved=reserved, started=(*started, *self.keywords.get("start", ())))

    @property
    def rows(self) -> RowOptions:
        return RowOptions(**self._some(_ROWS))

    @property
    def options(self) -> Options:
        return Options(**self._some(_METHOD))

    def bind(self, data: Any) -> Model:
        model = bind(self.table(data), self.source(), self.rows)
        self.check_device(model.spec)
        return model

    def check_device(self, spec: ModelSpec) -> None:
        if self.keywords.get("backend") == "gpu":
            check_job(grouped=bool(spec.structure.effects), dynamic=spec.dynamics.is_ordered)
