"""The execution of tasks in worker processes on this machine."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any

from periop.core.errors import PeriopError


def stream_local_tasks(
    task_function: Callable[[Any], Any],
    items: Sequence[Any],
    description: str,
    worker_count: int,
    threads_per_worker: int,
) -> Iterator[Any]:
    """Yield `task_function(item)` for each item in order, and log what the task logged.

    Args:
        task_function: Its large arrays are shared with the workers as copy-on-write memory maps.
        items: One per task.
        description: Names the tasks in the error if a worker dies.
        worker_count: The number of processes, which later calls reuse.
        threads_per_worker: The limit for libraries that read it when a process starts.
    """
    from joblib import Parallel, delayed, parallel_config

    log_level = logging.getLogger("periop").getEffectiveLevel()
    with parallel_config("loky", inner_max_num_threads=threads_per_worker):
        parallel = Parallel(worker_count, return_as="generator", batch_size=1, mmap_mode="c")
    try:
        for result, records in parallel(
            delayed(_capture_log_records)(task_function, log_level, item) for item in items
        ):
            for record in records:
                logging.getLogger(record.name).handle(record)
            yield result
    except BrokenExecutor:
        raise PeriopError(
            f"{description}: a worker process died, most likely for lack of memory. Set "
            f"compute.threads below {worker_count} and run again: finished stages are reused."
        ) from None


def stop_local_workers() -> None:
    """End the worker processes, if any were started, so that they hold no patient data."""
    executors = sys.modules.get("joblib.externals.loky.reusable_executor")
    if executor := getattr(executors, "_executor", None):  # joblib has no public accessor
        executor.shutdown(kill_workers=True)


def _capture_log_records(
    task_function: Callable[[Any], Any], log_level: int, item: Any
) -> tuple[Any, list[logging.LogRecord]]:
    logger, records = logging.getLogger("periop"), SimpleQueue[logging.LogRecord]()
    logger.handlers, logger.propagate = [QueueHandler(records)], False
    logger.setLevel(log_level)
    result = task_function(item)
    return result, [records.get() for _ in range(records.qsize())]
