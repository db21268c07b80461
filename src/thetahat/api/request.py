"""Sort the keywords of a public call, whose types `checks_options` has checked, by the stage that uses them."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from thetahat.errors import ModelError, unknown
from thetahat.estimators.base import Options
from thetahat.kernel.cuda.device import check_job
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.data.binding import RowOptions, bind
from thetahat.model.data.covariance import MATRIX_ROW, KnownCovariance
from thetahat.model.reading.functions import PythonFunction, functions_from, is_distribution
from thetahat.model.spec import ModelSource, ModelSpec
from thetahat.options import unknown_option
from thetahat.tables import READ_OPTIONS, Table, as_table

_SOURCE = ("priors", "fixed", "column", "threshold", "family", "link", "series", "weights", "time")
_ROWS = tuple(field.name for field in fields(RowOptions))
_METHOD = tuple(field.name for field in fields(Options) if field.name not in ("equal_widths", "streams"))
BATCH_KEYWORDS = ("by", "axis", "client", "keep_draws")
KEYWORDS = (*_SOURCE, *_ROWS, *_METHOD, *READ_OPTIONS, "device", "functions", "covariance")


def _model_text(model: Any) -> str:
    if isinstance(model, os.PathLike):
        try:
            with open(model, encoding="utf-8-sig") as file:
                return file.read(10**6)
        except (OSError, UnicodeError) as error:
            raise ModelError(f"cannot read the model file {os.fspath(model)}: {error}") from None
    if is_distribution(getattr(model, "dist", None)):
        fault = f"give scipy.stats.{model.dist.name} itself, with no arguments; to hold a parameter, use "
        raise ModelError(fault + message("{fixed}", fixed={"loc": 0}))
    if callable(model):
        raise ModelError(
            "the model must be text, or a distribution such as scipy.stats.gamma. For a Python function, write "
            '"y ~ normal(f(x, a, b), sd)" with functions={"f": f}'
        )
    if not isinstance(model, str):
        raise ModelError(f"the model must be text, such as 'gamma' or 'y ~ x', not {type(model).__name__}")
    return model


def is_censored_sample(data: Any) -> bool:
    """Whether it is SciPy's `CensoredData`, which is slow to import and so is known by its name."""
    return type(data).__name__ == "CensoredData"


def _as_table(data: Any, **options: Any) -> Table:
    """Return the data as a table. SciPy's censored sample, which shows its values no other way, becomes two columns."""
    if is_censored_sample(data):
        lower = data._uncensored, data._left * np.nan, data._right, data._interval[:, 0]
        upper = data._uncensored, data._left, data._right * np.nan, data._interval[:, 1]
        data = {"lower": np.concatenate(lower), "upper": np.concatenate(upper)}
    return as_table(data, **options)


def _numbered(read: Callable[[Any], Table], covariance: KnownCovariance, data: Any) -> Table:
    return covariance.numbering(read(data))


@dataclass(frozen=True)
class Request:
    """A model's text with the user's checked `keywords` and the seed. Those about many series are in `batch`."""

    text: str
    keywords: dict[str, Any]
    batch: dict[str, Any]
    functions: tuple[PythonFunction, ...] = ()
    covariance: KnownCovariance | None = None

    @classmethod
    def of(cls, model: Any, keywords: Mapping[str, Any], known: Collection[str] = KEYWORDS + BATCH_KEYWORDS) -> Request:
        given = {name: value for name, value in keywords.items() if value is not None}
        for name in given:
            if name not in known:
                raise ModelError(unknown_option(name, known))
        if (device := given.pop("device", "cpu")) not in ("cpu", "gpu"):
            raise ModelError(unknown("device", device, ["cpu", "gpu"]))
        if device == "gpu" and given.setdefault("backend", "gpu") != "gpu":
            raise ModelError(message("{device} has a back end of its own; leave out {backend}", device="gpu"))
        if "weights" in given and ("counts" in given or "covariance" in given or "axis" in given):
            raise ModelError(message("{weights:bare} cannot go with {counts:bare}, {covariance:bare} or {axis:bare}"))
        if "seed" not in given:
            given["seed"] = secrets.randbelow(2**31)
        batch = {name: given.pop(name) for name in BATCH_KEYWORDS if name in given}
        functions = functions_from(given.get("functions", {}))
        if functions:
            # The keywords are saved with a result, which holds no code.
            given["functions"] = [each.name for each in functions]
        if (covariance := given.get("covariance")) is not None:
            if "counts" in given or "axis" in batch:
                raise ModelError(
                    message("{covariance:bare} has a row for each row of a table, so it takes no {counts} or {axis}")
                )
            covariance, given["covariance"] = KnownCovariance.of(covariance), "matrix"
        return cls("", given, batch, functions, covariance).about(model)

    def about(self, model: Any) -> Request:
        """Return the same request for a model: text, a file of it, or a distribution of SciPy's."""
        if not is_distribution(model):
            return replace(self, text=_model_text(model))
        from thetahat.families.from_scipy import PREFIX, is_scipys, plain_name

        if is_scipys(model):
            return replace(self, text=PREFIX + model.name)
        functions = (*self.functions, PythonFunction(name := plain_name(model), model))
        return replace(
            self, text=name, keywords=self.keywords | {"functions": [x.name for x in functions]}, functions=functions
        )

    def _some(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name, value in self.keywords.items() if name in names}

    @property
    def table(self) -> Callable[[Any], Table]:
        """The reader of the user's data. It travels to Dask's workers, so it must not hold the request's client."""
        read = partial(_as_table, **self._some(READ_OPTIONS))
        return partial(_numbered, read, self.covariance) if self.covariance else read

    def source(self, reserved: tuple[str, ...] = (), started: tuple[str, ...] = ()) -> ModelSource:
        given: Any = {name: tuple(x.items()) if isinstance(x, dict) else x for name, x in self._some(_SOURCE).items()}
        reserved = (
            *reserved,
            *self._some(("counts", "weights", "series", "time")).values(),
            *[MATRIX_ROW] * bool(self.covariance),
        )
        started = (*started, *self.keywords.get("start", ()))
        return ModelSource(
            self.text, **given, reserved=reserved, started=started, functions=self.functions, covariance=self.covariance
        )

    @property
    def rows(self) -> RowOptions:
        return RowOptions(**{"counts": self.keywords.get("weights"), **self._some(_ROWS)})

    @property
    def options(self) -> Options:
        return Options(**self._some(_METHOD))

    def bind(self, data: Any) -> Model:
        is_censored = is_censored_sample(data) and "~" not in self.text
        own = replace(self, text=f"between(lower, upper) ~ {self.text}") if is_censored else self
        model = bind(self.table(data), own.source(), self.rows)
        self.check_device(model.spec)
        return model

    def check_device(self, spec: ModelSpec) -> None:
        if self.keywords.get("backend") == "gpu":
            check_job(grouped=bool(spec.structure.effects), dynamic=spec.dependence.is_ordered)
