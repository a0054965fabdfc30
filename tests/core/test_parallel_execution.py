"""Task execution on a local Dask cluster, with one process per worker."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

import pytest
from polars.testing import assert_frame_equal

from periop.core.errors import PeriopError
from periop.core.parallel_execution import apply_compute_settings, run_tasks
from periop.core.parameters import ComputeSettings
from tests.flat_site import generate_flat_site
from tests.instrumented_kedro import count_threads
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT, start_fork_server


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed", reason="Dask is not installed")
    import dask

    start_fork_server()  # so that each worker need not import PyTorch again
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=2,
            memory_limit=0,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "allowed_failures": 1},
            silence_logs=100,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def use_cluster(client, threads="auto"):
    return apply_compute_settings(
        ComputeSettings(threads=threads, scheduler=client.scheduler.address)
    )


def get_process_ids(_):
    return os.getpid(), run_tasks(lambda _: os.getpid(), [1, 2], "Nested")


def measure_task_interval(_):
    start_time = time.monotonic()
    time.sleep(0.05)
    return os.getpid(), start_time, time.monotonic()


def raise_periop_error(message, _):
    raise PeriopError(message)


def kill_current_process(_):
    os.kill(os.getpid(), signal.SIGKILL)


def test_results_are_ordered_and_nested_tasks_run_on_same_worker(client):
    with use_cluster(client):
        assert run_tasks(partial(pow, 2), range(8), "Powers") == [2**n for n in range(8)]
        process_ids = run_tasks(get_process_ids, range(4), "Processes")
    assert all(nested == [outer, outer] and outer != os.getpid() for outer, nested in process_ids)
    assert run_tasks(get_process_ids, [0], "Processes")[0][0] == os.getpid()


def test_multithreaded_worker_runs_tasks_serially(client):
    with use_cluster(client):
        intervals = sorted(run_tasks(measure_task_interval, range(8), "Intervals"))
    for (process_id, _, end), (next_process_id, next_start, _) in pairwise(intervals):
        assert process_id != next_process_id or end <= next_start


def test_task_error_and_version_mismatch_raise_periop_error(client, monkeypatch):
    with use_cluster(client), pytest.raises(PeriopError, match="too few"):
        run_tasks(partial(raise_periop_error, "too few"), [1], "Errors")
    monkeypatch.setattr("periop.core.cluster.__version__", "0.0")
    with use_cluster(client), pytest.raises(PeriopError, match="same release"):
        run_tasks(abs, [1], "Numbers")


def test_cluster_results_match_local_after_worker_loss(client, tmp_path):
    from distributed import WorkerPlugin

    class KillFirstWorker(WorkerPlugin):
        """Kills the first worker that starts to train."""

        def transition(self, key, start, finish, **_):
            if finish == "executing" and str(key).startswith("_run_worker_task"):
                with suppress(FileExistsError):
                    (tmp_path / "killed").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)

    overrides = {"split.design": "cross_validation", "split.folds": 2, "split.repeats": 1}
    overrides["models"] = "prime_moe+xgboost"
    local_run = generate_flat_site().write_files(tmp_path)
    local_run.run_in_process(PIPELINES_WITHOUT_REPORT, overrides)
    cluster_run = replace(local_run, output_dir=tmp_path / "cluster")
    overrides["compute.scheduler"] = client.scheduler.address
    cluster_run.run_in_process("prepare", overrides)
    client.register_plugin(KillFirstWorker())
    cluster_run.run_in_process(PIPELINES_WITHOUT_REPORT, overrides)
    assert (tmp_path / "killed").exists()
    for table in ("predictions", "metrics"):
        assert_frame_equal(
            cluster_run.read_table(table), local_run.read_table(table), check_exact=True
        )


def test_thread_limit_applies_on_workers(client):
    with use_cluster(client, threads=2):  # Dask starts its workers with a limit of 1
        (threads,) = run_tasks(lambda _: count_threads(), [1], "Threads")
    assert {count for name, count in threads.items() if "blas" in name or name == "torch"} == {2}


def test_task_that_kills_every_worker_raises_periop_error(client):
    with use_cluster(client), pytest.raises(PeriopError, match="lack of memory"):
        run_tasks(kill_current_process, [1], "Folds")


def test_thread_limit_applies_to_loaded_libraries_and_is_restored():
    import torch

    before = torch.get_num_threads(), dict(os.environ)
    with apply_compute_settings(ComputeSettings(threads=before[0] + 1, scheduler=None)):
        assert torch.get_num_threads() == before[0] + 1
    assert (torch.get_num_threads(), dict(os.environ)) == before
