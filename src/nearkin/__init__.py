"""Exact, fast classification by nearest labelled neighbours."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearkin.estimators.classifier import NeighborClassifier
    from nearkin.estimators.drop_in import KNeighborsClassifier, NearestNeighbors
    from nearkin.estimators.model_file import load
    from nearkin.estimators.tuned import NeighborClassifierCV
    from nearkin.evaluation import Evaluation, evaluate, mb_knn
    from nearkin.tables import Table, read_table
    from nearkin.verdicts import Verdicts

__all__ = [
    "Evaluation",
    "KNeighborsClassifier",
    "NearestNeighbors",
    "NeighborClassifier",
    "NeighborClassifierCV",
    "Table",
    "Verdicts",
    "evaluate",
    "load",
    "mb_knn",
    "read_table",
]

# Names load on first use, so that `nearkin --help` waits for neither Numba nor scikit-learn.
_HOMES = {
    "Evaluation": "evaluation",
    "KNeighborsClassifier": "estimators.drop_in",
    "NearestNeighbors": "estimators.drop_in",
    "NeighborClassifier": "estimators.classifier",
    "NeighborClassifierCV": "estimators.tuned",
    "Table": "tables",
    "Verdicts": "verdicts",
    "evaluate": "evaluation",
    "load": "estimators.model_file",
    "mb_knn": "evaluation",
    "read_table": "tables",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in ("distributed", "evaluation", "tables"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
