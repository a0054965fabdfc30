"""The execution of tasks on a Dask cluster."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from threading import Lock
from typing import Any

from periop import __version__
from periop.core.errors import PeriopError

logger = logging.getLogger(__name__)

# PyTorch has one random generator per process, so concurrent tasks would not be reproducible.
_task_lock = Lock()


def connect_to_scheduler(address: str) -> Any:
    """Return a Dask client of the scheduler at `address`, or raise `PeriopError`."""
    try:
        from distributed import Client
    except ImportError:
        raise PeriopError('compute.scheduler needs Dask: pip install ".[dask]"') from None
    try:
        client = Client(address, set_as_default=False, timeout=15)
    except (OSError, ValueError) as error:
        raise PeriopError(
            f"compute.scheduler: no Dask scheduler answers at {address} ({error}). "
            "Start one, or set it to null."
        ) from None
    if worker_count := len(client.nthreads()):
        logger.info("Patient data will be sent to the cluster's %d workers.", worker_count)
    else:
        logger.warning("The cluster has no workers yet. Training will wait until one joins.")
    return client


def stream_cluster_tasks(
    client: Any, task_function: Callable[[Any], Any], items: Sequence[Any], description: str
) -> Iterator[Any]:
    """Yield `task_function(item)` for each of `items` in order, computed through `client`.

    `task_function` is sent once, with its bound data. `description` names the tasks in an error.
    """
    from dask.delayed import delayed
    from distributed import KilledWorker

    # A value in the graph survives the loss of a worker; a scattered one does not.
    shared_function = delayed(_OpaqueValue(task_function), traverse=False)
    tasks = [
        delayed(_run_worker_task)(shared_function, _OpaqueValue(item), __version__)
        for item in items
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        futures = client.compute(tasks)
    try:
        yield from (future.result() for future in futures)
    except KilledWorker:
        raise PeriopError(
            f"{description}: one task killed every Dask worker that ran it, most likely for lack "
            "of memory. Give each worker more memory and run again: finished stages are reused."
        ) from None


class _OpaqueValue:
    """A wrapper that stops Dask from traversing dataclasses and from calling callables."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _run_worker_task(task_function: _OpaqueValue, item: _OpaqueValue, client_version: str) -> Any:
    if client_version != __version__:
        raise PeriopError(
            f"A Dask worker has periop {__version__} and this run has {client_version}. "
            "Install the same release on every machine."
        )
    with _task_lock:
        return task_function.value(item.value)
