"""Measures the time and peak memory of a node."""

import time
from contextlib import suppress
from threading import Event, Thread

import psutil

_SAMPLING_SECONDS = 0.25


class ResourceMonitor:
    """Samples the resident memory of a process and its descendants, until `stop_sampling`.

    A shared page counts once for each process. Without `process_id`, this process is measured.
    """

    def __init__(self, process_id: int | None = None) -> None:
        self._start_time, self._stopped = time.perf_counter(), Event()
        self._process, self._peak_bytes = psutil.Process(process_id), 0
        self._sample_memory()
        Thread(target=self._sample_until_stopped, daemon=True).start()

    def stop_sampling(self) -> tuple[float, int]:
        """Return the elapsed seconds and the peak resident bytes."""
        self._stopped.set()
        self._sample_memory()
        return time.perf_counter() - self._start_time, self._peak_bytes

    def _sample_until_stopped(self) -> None:
        while not self._stopped.wait(_SAMPLING_SECONDS):
            self._sample_memory()

    def _sample_memory(self) -> None:
        with suppress(psutil.Error):  # a process has just ended
            processes = self._process, *self._process.children(recursive=True)
            total_bytes = sum(process.memory_info().rss for process in processes)
            self._peak_bytes = max(self._peak_bytes, total_bytes)
