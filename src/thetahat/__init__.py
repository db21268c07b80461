"""Give it data and a model; get every estimate side by side, each verified."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from thetahat.errors import DataError, Error, FitError, ModelError

if TYPE_CHECKING:
    from thetahat.api.fitting import compare as compare
    from thetahat.api.fitting import fit as fit
    from thetahat.api.loading import load as load
    from thetahat.api.ranking import lr_test as lr_test
    from thetahat.api.ranking import rank as rank
    from thetahat.api.sampling import sample as sample
    from thetahat.api.simulation import simulate as simulate
    from thetahat.results.candidates import Comparisons as Comparisons
    from thetahat.results.candidates import Rankings as Rankings
    from thetahat.results.comparison import Comparison as Comparison
    from thetahat.results.fit import Fit as Fit
    from thetahat.results.fits import Fits as Fits
    from thetahat.results.ranking import Ranking as Ranking
    from thetahat.tables import read as read

__version__ = "0.1.0"

# Each name loads at its first use, so that `thetahat --help` does not wait for NumPy.
_HOMES = {
    "Comparison": "results.comparison",
    "Fit": "results.fit",
    "Fits": "results.fits",
    "Comparisons": "results.candidates",
    "Ranking": "results.ranking",
    "Rankings": "results.candidates",
    "compare": "api.fitting",
    "fit": "api.fitting",
    "load": "api.loading",
    "lr_test": "api.ranking",
    "rank": "api.ranking",
    "read": "tables",
    "sample": "api.sampling",
    "simulate": "api.simulation",
}
__all__ = ["DataError", "Error", "FitError", "ModelError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'thetahat' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"thetahat.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
