"""How kernels are compiled and cached.

Kernels work on arrays that Python allocated, so they run without the GIL and without
reference counts. Nothing compiles before its first call.
"""

import hashlib
import math
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": False,
    "no_cfunc_wrapper": True,
}
_PACKAGE = Path(__file__).resolve().parents[1]


@cache
def _digest(layer: str) -> str:
    """Marks every source that a kernel of this layer can call into."""
    folders = sorted({layer, "search", "runtime"})
    sources = [path for folder in folders for path in sorted((_PACKAGE / folder).rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


class _KernelCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Numba's public method first imports all that a compilation needs, which is slow.
            compiled = self._load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):  # cut short by a crash
            with suppress(OSError):
                self.flush()
            return None
        # Two processes that save at once can leave one's code under the other's key.
        return compiled if compiled and compiled.signature.args == signature else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs the next run a compilation, and no more
            super().save_overload(signature, compiled)


class _HelperCode(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Only a copy of it ever runs, and is optimised with the kernel that it joins."""


class _HelperCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, _library: Any, *others: Any) -> None:
        super().__init__(typing, target, _HelperCode(target.codegen(), "helper"), *others)


_HELPER_OPTIONS = OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _HelperCompiler}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that Python calls, with IEEE arithmetic in the order written."""
    # Numba names its cache files after this, and would miss edits to other files.
    function.__qualname__ += "_" + _digest(function.__module__.split(".")[1])
    compiled = numba.njit(nogil=True, **OPTIONS | options)(function)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _KernelCache(function)
    return compiled


def filter_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel over finite numbers whose rounding a bound absorbs, in any order."""
    return kernel(function, fastmath={"reassoc", "nsz", "nnan", "contract"})


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(forceinline=True, **_HELPER_OPTIONS)(function)


def spliced(function: Callable[..., Any]) -> Any:
    """Paste a function into the one kernel that calls it, so that its helpers compile once less."""
    return numba.njit(inline="always", **OPTIONS)(function)


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and too seldom to be worth inlining."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only, C-ordered view, since Numba compiles anew for each flag and layout."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector in it straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + size].view(dtype).reshape(shape)
