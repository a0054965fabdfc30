"""The timer that the benchmarks share."""

import time
from typing import Any, NamedTuple


class TimedResult(NamedTuple):
    """A function's return value, with the time that the call took."""

    value: Any
    wall_seconds: float
    cpu_seconds: float


def time_call(function, *arguments, device="cpu"):
    """Call `function(*arguments)` once. If `device` is "cuda", wait for its kernels to finish."""
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    value = function(*arguments)
    if device == "cuda":
        import torch

        torch.cuda.synchronize()
    return TimedResult(value, time.perf_counter() - wall_start, time.process_time() - cpu_start)
