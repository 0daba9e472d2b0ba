"""What keeps a short command short. Most of its time goes to imports."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from nearkin.cli.memory_cap import fit_under_cap


class _Deferred(ModuleType):
    """Stands in for a module until something in it is used."""

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def start_up(module: str = "sklearn.base") -> None:
    """Import this part of scikit-learn without pandas and scipy.stats, which take twice as long.

    It wants pandas only for frames, which no command gives it. Both can be imported afterwards.
    """
    fit_under_cap()
    if "pandas" in sys.modules or "scipy.stats" in sys.modules:
        return
    sys.modules["pandas"] = None  # type: ignore[assignment]
    stats = sys.modules["scipy.stats"] = _Deferred("scipy.stats")
    try:
        import_module(module)
    finally:
        del sys.modules["pandas"]
        stats.withdraw()
