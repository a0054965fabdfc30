"""The execution of independent work: in threads, in local worker processes or on a cluster."""

import ctypes
import os
import platform
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from periop.core.cluster import connect_to_scheduler, stream_cluster_tasks
from periop.core.local_workers import stop_local_workers, stream_local_tasks
from periop.core.parameters import ComputeSettings
from periop.core.progress import track_progress
from periop.core.thread_limits import (
    cap_openmp_threads,
    count_available_cores,
    limit_all_threads,
    limit_loaded_libraries,
    set_environment_variables,
)

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class _ComputeResources:
    core_count: int = 1
    can_start_workers: bool = False
    cluster_client: Any = None
    cluster_thread_count: int = 1  # of each task


_resources = ContextVar("resources", default=_ComputeResources())  # noqa: B039, as it is frozen


@contextmanager
def apply_compute_settings(settings: ComputeSettings) -> Iterator[None]:
    """Use the cores and the Dask scheduler of `settings`, within the block.

    Enter it before the numerical libraries are imported: Polars reads its limit only once.
    """
    with ExitStack() as stack:
        # A busy-waiting OpenMP thread takes the core from the one that it waits for, if another
        # process is running.
        wait_policy = os.environ.get("OMP_WAIT_POLICY", "PASSIVE")
        stack.enter_context(set_environment_variables({"OMP_WAIT_POLICY": wait_policy}))
        if settings.threads != "auto":
            stack.enter_context(limit_all_threads(settings.threads))
        client = None
        if settings.scheduler:
            client = stack.enter_context(connect_to_scheduler(settings.scheduler))
        if settings.threads == "auto":
            resources = _ComputeResources(count_available_cores(), True, client)
        else:
            resources = _ComputeResources(settings.threads, True, client, settings.threads)
        stack.callback(stop_local_workers)
        stack.callback(_resources.reset, _resources.set(resources))
        yield


def get_core_count() -> int:
    """Return the number of cores that the caller may use, which is 1 outside a run."""
    return _resources.get().core_count


def is_cluster_active() -> bool:
    """Return whether tasks are sent to a Dask cluster."""
    return _resources.get().cluster_client is not None


def release_unused_memory() -> None:
    """Return freed memory to the operating system, so that it does not add to the next peak."""
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def prefetch_items(items: Iterable[ItemT]) -> Iterator[ItemT]:
    """Yield `items`, producing each in a background thread while the caller uses the previous."""
    iterator = iter(items)
    if os.environ.get("POLARS_MAX_THREADS") == "1":  # set by `compute.threads`
        yield from iterator
        return
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(list, islice(iterator, 1))
        while batch := future.result():
            future = executor.submit(list, islice(iterator, 1))
            yield batch.pop()


def map_in_threads(function: Callable[[ItemT], ResultT], items: Sequence[ItemT]) -> list[ResultT]:
    """Return `function(item)` for each of `items`, using a thread for each available core.

    This gains only if `function` releases the GIL. Loaded libraries share the remaining cores.
    """
    thread_count = min(get_core_count(), len(items))
    if thread_count <= 1:
        return list(map(function, items))
    resources = _ComputeResources(cap_openmp_threads(get_core_count() // thread_count))
    with (
        limit_loaded_libraries(resources.core_count),
        ThreadPoolExecutor(thread_count, initializer=_resources.set, initargs=(resources,)) as pool,
    ):
        return list(pool.map(function, items))


def exhaust_in_threads(iterators: Iterable[Iterator[object]]) -> None:
    """Advance `iterators` in turn until all end, so that five of them keep two cores busy."""
    pending = deque(iterators)

    def advance_pending(_: int) -> None:
        while True:
            try:
                iterator = pending.popleft()
            except IndexError:
                return
            with suppress(StopIteration):
                next(iterator)
                pending.append(iterator)

    map_in_threads(advance_pending, range(min(get_core_count(), len(pending))))


def run_tasks(
    task_function: Callable[[ItemT], ResultT],
    items: Sequence[ItemT],
    description: str,
    max_worker_count: int = sys.maxsize,
) -> list[ResultT]:
    """Return `task_function(item)` for each item, computed on the cluster or else on local cores.

    Args:
        task_function: It is pickled, with the data that is bound to it.
        items: One per task.
        description: The label of the progress bar and of the error if workers die.
        max_worker_count: The limit on local worker processes. With 1, this process runs the tasks.
    """
    resources = _resources.get()
    worker_count = min(resources.core_count, len(items), max_worker_count)
    if is_cluster_active() or not resources.can_start_workers or worker_count <= 1:
        return list(stream_tasks(task_function, items, description))
    thread_count = resources.core_count // worker_count
    worker_function = partial(_run_in_worker, task_function, thread_count)
    results = stream_local_tasks(worker_function, items, description, worker_count, thread_count)
    return list(track_progress(results, description, len(items)))


def stream_tasks(
    task_function: Callable[[ItemT], ResultT], items: Sequence[ItemT], description: str
) -> Iterator[ResultT]:
    """Yield `task_function(item)` for each item in order, from the cluster or else this process.

    This suits tasks that use every core themselves. The parameters are those of `run_tasks`.
    """
    resources = _resources.get()
    results: Iterator[ResultT] = map(task_function, items)
    if is_cluster_active():
        worker_function = partial(_run_in_worker, task_function, resources.cluster_thread_count)
        client = resources.cluster_client
        results = stream_cluster_tasks(client, worker_function, items, description)
    return track_progress(results, description, len(items))


def _run_in_worker(
    task_function: Callable[[ItemT], ResultT], thread_count: int, item: ItemT
) -> ResultT:
    """Run one task on `thread_count` cores. Nested tasks run in the same process."""
    with ExitStack() as stack:
        stack.enter_context(limit_all_threads(thread_count))
        stack.callback(_resources.reset, _resources.set(_ComputeResources(thread_count)))
        return task_function(item)
