"""Living under `ulimit -v`, which counts what libraries reserve and never use."""

import ctypes
import os
import sys

_LEAST_MEGABYTES = 850  # below this a library may fail to load, abort the process, or spin
_M_ARENA_MAX = -8  # of glibc's malloc.h


def fit_under_cap() -> None:
    """Stop each thread from reserving 64 MB for malloc, and 40 MB in each BLAS library.

    This must come before the imports that start threads.
    """
    if sys.platform != "linux":
        return
    import resource

    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    if cap == resource.RLIM_INFINITY:
        return
    if cap < _LEAST_MEGABYTES * 10**6:
        raise ValueError(
            f"The address space is capped at {cap // 10**6} MB, and nearkin's libraries need "
            f"{_LEAST_MEGABYTES} MB of it. Raise the cap (ulimit -v)."
        )
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,retain:false")  # Polars' allocator
