"""Exports each fold's arrays for `benchmarks.peers`, runs its worker, and reads its results."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.baseline import REPOSITORY_ROOT
from benchmarks.peers import PEERS, build_padded_array, load_arrays, save_arrays
from periop.core.checksums import compute_digest
from periop.training.fold_preparation import build_fold_training_data

MAX_BIN_COUNT = 96
WORKER_ENVIRONMENT = dict.fromkeys(
    (
        *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT"),
        *("DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_OFFLINE"),
    ),
    "1",
)


class PeerJob(NamedTuple):
    """One fit of a peer in one fold."""

    peer: str
    description: str
    input_path: Path
    result_path: Path
    test_indices: np.ndarray


def compute_array_digest(arrays):
    """Hash the names, types, shapes and values in the dict `arrays`."""
    return compute_digest(
        [
            (name, array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest())
            for name, array in sorted(arrays.items())
        ]
    )


def build_fold_arrays(study, prepared_fold, seed):
    """Return the arrays of `study`'s `prepared_fold` at `seed`, by `Peer.input_format`.

    They hold no outcome of a test row.
    """
    fold, has_series = prepared_fold.fold, bool(study.predictors.series)
    training_data = build_fold_training_data(
        prepared_fold, study.features, None, seed, "cpu", with_sequences=has_series
    )
    test_inputs = prepared_fold.preprocessor.transform_rows(
        study.features, fold.test_indices, include_sequences=has_series
    )
    converters = {
        "imputed": lambda inputs: inputs.tabular,
        "with_missing": lambda inputs: np.where(inputs.missing_mask, np.nan, inputs.tabular),
    }
    if has_series:
        bin_count = min(MAX_BIN_COUNT, np.diff(training_data.inputs.offsets).max())
        converters["sequences"] = lambda inputs: build_padded_array(inputs, bin_count)
    return {
        input_format: {
            "inputs": convert(training_data.inputs),
            "test_inputs": convert(test_inputs),
            "outcome": training_data.outcome,
            "inner_fold_ids": training_data.inner_fold_ids,
            "patient_keys": study.patient_keys[fold.train_indices],
            "seed": np.array(training_data.seed),
        }
        for input_format, convert in converters.items()
    }


def export_jobs(study, prepared_folds, seed, description, output_directory):
    """Return each applicable peer's jobs in `prepared_folds` of `study` at `seed`, by its name.

    Paths in `output_directory` are hashes of the arrays and of the peer's settings. The arrays are
    written if a job has no result. `description` identifies the jobs in the worker's log.
    """
    jobs = {}
    for prepared_fold in prepared_folds.folds:
        fold, arrays_by_format = prepared_fold.fold, build_fold_arrays(study, prepared_fold, seed)
        digests = {key: compute_array_digest(arrays) for key, arrays in arrays_by_format.items()}
        for name, peer in PEERS.items():
            if not (digest := digests.get(peer.input_format)):
                continue
            input_path = output_directory / "inputs" / f"{digest}.npz"
            result_path = output_directory / name / f"{digest}.{compute_digest(peer.settings)}.npz"
            if not (result_path.exists() or input_path.exists()):
                save_arrays(input_path, arrays_by_format[peer.input_format])
            label = f"{description}, fold {fold.number}, {name}"
            job = PeerJob(name, label, input_path, result_path, fold.test_indices)
            jobs.setdefault(name, []).append(job)
    return jobs


def run_jobs(jobs, python_path, cpu_minutes):
    """Run the unfinished `jobs` in order with `python_path`, starting none after `cpu_minutes`."""
    queue = [job._replace(test_indices=None)._asdict() for job in jobs]
    with TemporaryDirectory() as directory:
        queue_path = Path(directory, "queue.json")
        queue_path.write_text(json.dumps(queue, default=str), encoding="utf-8")
        command = [python_path, "-m", "benchmarks.peers", queue_path, str(cpu_minutes)]
        environment = os.environ | WORKER_ENVIRONMENT
        subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, check=True, stdout=sys.stderr)


def load_peer_result(jobs, case_count):
    """Pool the results of one peer's `jobs` over `case_count` cases, or None if any is missing."""
    if not all(job.result_path.exists() for job in jobs):
        return None
    results, risks = [load_arrays(job.result_path) for job in jobs], np.full(case_count, np.nan)
    for job, result in zip(jobs, results, strict=True):
        risks[job.test_indices] = result["risks"]
    return {
        "risks": risks,
        "cpu_seconds": sum(float(result["cpu_seconds"]) for result in results),
        "versions": {str(result["version"]) for result in results},
    }
