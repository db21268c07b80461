"""What all results share: their methods check their options, and they can be pickled."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from types import FunctionType
from typing import Any, Self

import thetahat
from thetahat.options import checks_options


class Portable:
    """A result travels between processes in its saved form, since a model's graph and kernels belong to one process."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name, member in list(vars(cls).items()):
            if isinstance(member, FunctionType) and not name.startswith("_"):
                setattr(cls, name, checks_options(member))

    def save(self, path: str | PathLike[str]) -> Path:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        from tempfile import TemporaryDirectory

        with TemporaryDirectory() as folder:
            return _restored, (self.save(Path(folder, "result")).read_bytes(),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _restored(content: bytes) -> Any:
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder:
        (path := Path(folder, "result")).write_bytes(content)
        return thetahat.load(path)
