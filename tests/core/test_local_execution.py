"""Execution in threads and in local worker processes."""

import logging
import os
import signal
import threading
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from polars.testing import assert_frame_equal

from periop.core.errors import PeriopError
from periop.core.parallel_execution import (
    apply_compute_settings,
    exhaust_in_threads,
    get_core_count,
    map_in_threads,
    run_tasks,
)
from periop.core.parameters import ComputeSettings
from periop.features.extraction import Features
from periop.training.worker_limit import compute_worker_limit
from tests.flat_site import generate_flat_site
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT


def use_cores(core_count):
    return apply_compute_settings(ComputeSettings(threads=core_count, scheduler=None))


def test_workers_return_ordered_results_forward_logs_and_stop(caplog):
    def describe_task(shared, index):
        logging.getLogger("periop.example").warning("Task %d ran.", index)
        shared[0] += 1  # in this task's copy
        nested = run_tasks(lambda _: os.getpid(), [1, 2], "Nested")
        return SimpleNamespace(
            value=shared[index], pid=os.getpid(), nested=nested, core_count=get_core_count()
        )

    shared = np.arange(1e6)
    with use_cores(4), caplog.at_level(logging.WARNING):
        results = run_tasks(partial(describe_task, shared), [2, 1], "Tasks")
        assert run_tasks(lambda _: os.getpid(), [1, 2], "Limited", 1) == [os.getpid()] * 2
    assert [result.value for result in results] == [2, 1]
    assert shared[0] == 0
    for result in results:
        assert result.nested == [result.pid] * 2 != [os.getpid()] * 2
        assert result.core_count == 2
        assert not psutil.pid_exists(result.pid)
    assert caplog.messages == ["Task 2 ran.", "Task 1 ran."]


def test_worker_error_and_worker_death_raise_periop_error():
    def raise_error(_):
        raise PeriopError("too few")

    with use_cores(2):
        with pytest.raises(PeriopError, match="too few"):
            run_tasks(raise_error, [1, 2], "Errors")
        with pytest.raises(PeriopError, match=r"compute\.threads below 2"):
            run_tasks(lambda _: os.kill(os.getpid(), signal.SIGKILL), [1, 2], "Folds")


def test_threads_run_concurrently_and_share_cores():
    barrier = threading.Barrier(2, timeout=30)
    with use_cores(4):
        results = map_in_threads(lambda item: (barrier.wait() < 2, item, get_core_count()), "ab")
    assert results == [(True, "a", 2), (True, "b", 2)]
    assert set(map_in_threads(lambda _: threading.get_ident(), "ab")) == {threading.get_ident()}


@pytest.mark.parametrize("core_count", [1, 3])
def test_iterators_are_exhausted_in_order_and_errors_propagate(core_count):
    logs = [[] for _ in range(5)]
    with use_cores(core_count):
        exhaust_in_threads(map(log.append, range(10 * index)) for index, log in enumerate(logs))
        with pytest.raises(ZeroDivisionError):
            exhaust_in_threads([iter(range(9)), (1 / value for value in (1, 0))])
    assert logs == [list(range(10 * index)) for index in range(5)]


@pytest.mark.parametrize(("variable", "expected"), [("3", 3), ("64", 8), ("", 8), ("4,2", 8)])
def test_auto_uses_all_cores_unless_openmp_is_limited(variable, expected, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    with use_cores("auto"):
        assert get_core_count() == expected


def test_worker_limit_follows_available_memory_and_device(monkeypatch):
    features = Features(np.zeros((100, 3)), None, None, np.zeros((100, 0, 0)))
    limits = []
    for available_bytes in (2**20, 2**32):
        memory = SimpleNamespace(available=available_bytes)
        monkeypatch.setattr(psutil, "virtual_memory", lambda memory=memory: memory)
        limits.append(compute_worker_limit(["logistic"], features, "auto"))
    assert limits == [1, 7]
    assert compute_worker_limit(["xgboost"], features, "cuda") == 1


@pytest.mark.parametrize(
    ("design", "model_names"),
    [("cross_validation", "xgboost+logistic"), ("holdout", "prime_moe+lstm+xgboost+random_forest")],
)
def test_results_do_not_depend_on_core_count(design, model_names, tmp_path):
    overrides = {"split.design": design, "split.folds": 2, "split.repeats": 1}
    overrides["models"] = model_names
    serial_run = generate_flat_site().write_files(tmp_path)
    serial_run.run_in_process(PIPELINES_WITHOUT_REPORT, overrides)
    parallel_run = replace(serial_run, output_dir=tmp_path / "parallel")
    parallel_run.run_in_process(PIPELINES_WITHOUT_REPORT, overrides | {"compute.threads": 2})
    assert_frame_equal(
        parallel_run.read_table("predictions"),
        serial_run.read_table("predictions"),
        check_exact=True,
    )
