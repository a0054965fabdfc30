"""Limits on the threads of the numerical libraries."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache
from typing import Any

_THREAD_LIMIT_ENVIRONMENT_VARIABLES = (
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "RAYON_NUM_THREADS",
)


@contextmanager
def limit_all_threads(thread_count: int) -> Iterator[None]:
    """Limit loaded libraries to `thread_count`, and later ones through environment variables."""
    limits = dict.fromkeys(_THREAD_LIMIT_ENVIRONMENT_VARIABLES, thread_count)
    openmp_count = cap_openmp_threads(thread_count)
    # PyTorch also reads its limit from MKL_NUM_THREADS.
    limits |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), openmp_count)
    with set_environment_variables(limits), limit_loaded_libraries(thread_count):
        yield


@contextmanager
def limit_loaded_libraries(thread_count: int) -> Iterator[None]:
    """Limit the loaded BLAS and OpenMP libraries and PyTorch to `thread_count` threads each."""
    openmp_count = cap_openmp_threads(thread_count)
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(openmp_count)
        limits = {"blas": thread_count, "openmp": openmp_count}
        stack.enter_context(_find_thread_pools(len(sys.modules)).limit(limits=limits))
        yield


def limit_blas_to_one_thread() -> AbstractContextManager[object]:
    """Return a context manager that limits BLAS to one thread.

    L-BFGS alternates between NumPy's BLAS and SciPy's, and each busy-waits while the other runs.
    """
    return _find_thread_pools(len(sys.modules)).limit(limits=1, user_api="blas")


def count_available_cores() -> int:
    """Count the cores that the process's affinity, its container and `OMP_NUM_THREADS` allow."""
    from joblib import cpu_count

    # On macOS the variable is periop's own, and concerns only OpenMP.
    limit = "" if sys.platform == "darwin" else os.environ.get("OMP_NUM_THREADS", "")
    return min(cpu_count(), max(1, int(limit))) if limit.isdecimal() else cpu_count()


def cap_openmp_threads(thread_count: int) -> int:
    """Return `thread_count`, or 1 under the limit on macOS that periop/__init__.py explains."""
    is_limited = sys.platform == "darwin" and os.environ.get("OMP_NUM_THREADS") == "1"
    return 1 if is_limited else thread_count


@contextmanager
def set_environment_variables(values: dict[str, Any]) -> Iterator[None]:
    """Set the environment variables in `values`, within the block."""
    with ExitStack() as stack:
        for name, value in values.items():
            if name in os.environ:
                stack.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                stack.callback(os.environ.pop, name, None)
            os.environ[name] = str(value)
        yield


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> Any:
    """Scan the loaded libraries. That takes milliseconds, so it is cached by `module_count`."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
