"""Compare periop's default models with peer models on every real task, with learning curves.

Run: python -m benchmarks.accuracy DATA_ROOT OUTPUT_DIRECTORY [--peer-python PATH]

Each estimate is the mean over the seeds, with a 95% confidence interval from a patient bootstrap.
Cross-validation pools its folds. A model without a result is shown as absent. OUTPUT_DIRECTORY
caches the peers' results until their inputs or settings change, and periop's until its data, code
or parameters change, so an interrupted run resumes.
"""

import argparse
import logging
import math
import shutil
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from benchmarks.accuracy_tables import (
    ENSEMBLE,
    TaskResults,
    format_accuracy_table,
    format_detail_table,
    format_time_table,
)
from benchmarks.accuracy_tasks import OPTIONAL_PRIORITY, TASKS, load_study
from benchmarks.peer_jobs import export_jobs, load_peer_result, run_jobs
from benchmarks.peers import PEERS, load_arrays, save_arrays
from periop.core.checksums import compute_digest

# Under `models=auto` the ensemble can fall back to the ASA class, so it needs that fit.
ENSEMBLE_MODEL_NAMES = (ENSEMBLE, "asa?")


class Experiment:
    """One `task` at one `seed`, under the command line's `options`."""

    def __init__(self, task, seed, options):
        self.task, self.seed, self.options = task, seed, options
        self.description = f"{task.name}, seed {seed}"
        params = ("compute.threads=1", "device=cpu", *task.params, *options.params)
        study_directory = options.output_directory / "studies" / compute_digest(task.params)
        self.study = load_study(
            (*params, f"data_root={options.data_root}", f"output_dir={study_directory}")
        )
        self.folds = self.study.prepare_test_folds(task, seed)
        self.peer_jobs = export_jobs(
            self.study, self.folds, seed, self.description, options.output_directory / "peers"
        )

    def get_sort_key(self):
        """Order the peers' fits: optional tasks last, and otherwise the first seed first."""
        priority = self.task.priority
        return priority == OPTIONAL_PRIORITY, self.seed > 1, priority, self.seed

    def load_periop_result(self):
        """Return the risks by model and the CPU seconds, fitting first if `--fit` allows it."""
        model_names = ("auto",) if self.options.all_models else ENSEMBLE_MODEL_NAMES
        fingerprint = self.study.compute_fingerprint(self.task, self.seed, model_names)
        path = self.options.output_directory / "periop" / f"{fingerprint}.npz"
        if not path.exists():
            if self.options.fit not in ("all", "periop"):
                return {ENSEMBLE: None}, None
            risks, timing = self.study.predict_held_out(self.folds, self.seed, model_names)
            save_arrays(path, risks | {"cpu_seconds": timing.cpu_seconds})
            print(
                f"{self.description}, periop: {timing.cpu_seconds:.1f} CPU seconds", file=sys.stderr
            )
        risks = load_arrays(path)
        cpu_seconds = float(risks.pop("cpu_seconds"))
        return risks, cpu_seconds

    def add_results(self, task_results, library_versions):
        """Add this seed to `task_results`, and each peer's versions to `library_versions`."""
        scores, periop_seconds = self.load_periop_result()
        scores.pop("asa", None)  # its risks, pooled over folds, discriminate worse than the class
        periop_names, cpu_seconds = tuple(scores), {ENSEMBLE: periop_seconds}
        case_count = len(self.study.cases)
        for name, jobs in self.peer_jobs.items():
            label, scores[PEERS[name].label] = PEERS[name].label, None
            if result := load_peer_result(jobs, case_count):
                scores[label], cpu_seconds[label] = result["risks"], result["cpu_seconds"]
                library_versions[PEERS[name].module] |= result["versions"]
        if not self.options.detail:
            task_results.add_seed(self.seed, scores, cpu_seconds)
            return
        test_indices = np.concatenate([prepared.fold.test_indices for prepared in self.folds.folds])
        is_test = np.isin(np.arange(case_count), test_indices)
        for label, values in self.study.clinical_scores.items():
            scores[label] = np.where(is_test, values, np.nan)
        task_results.add_seed(self.seed, scores, cpu_seconds, periop_names)


def print_tables(results, library_versions, options):
    """Print `results`, a `TaskResults` by task, with `library_versions`, as `options` request."""
    full_tasks = [result for task, result in results.items() if not task.training_event_count]
    curve_points = [result for task, result in results.items() if task.training_event_count]
    periop_label = "periop, all default models" if options.all_models else f"`{ENSEMBLE}`"
    sections = {}
    if full_tasks:
        sections["AUROC / average precision"] = format_accuracy_table(full_tasks)
    if curve_points:
        title = "Learning curves, by the number of events in training"
        sections[title] = format_accuracy_table(curve_points)
    title = "CPU seconds to fit all folds of one seed"
    sections[title] = format_time_table(results.values(), periop_label)
    if options.detail:
        sections |= {result.name: format_detail_table(result) for result in results.values()}
    print(f"Means over seeds 1 to {options.seeds}, except where brackets list fewer.")
    for title, table in sections.items():
        print(f"\n## {title}\n\n{table}")
    versions = (f"{name} {' and '.join(sorted(v))}" for name, v in library_versions.items())
    print("\nPeer libraries:", ", ".join(versions) or "none")


def parse_options():
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=lambda text: Path(text).absolute())
    parser.add_argument("output_directory", type=lambda text: Path(text).absolute())
    task_names = [task.name for task in TASKS]
    parser.add_argument("--tasks", nargs="+", choices=task_names, default=task_names)
    parser.add_argument("--seeds", type=int, default=3, help="use the seeds 1 to SEEDS")
    parser.add_argument("--params", nargs="+", default=[], help="key=value, as for kedro run")
    parser.add_argument(
        "--fit",
        choices=("all", "periop", "peers", "none"),
        default="all",
        help="the models to fit if they have no cached result",
    )
    parser.add_argument("--all-models", action="store_true", help="fit all of periop's defaults")
    parser.add_argument(
        "--detail",
        action="store_true",
        help="add a table for each task, with calibration slopes and clinical scores",
    )
    parser.add_argument("--peer-python", default=sys.executable, help="the peers' interpreter")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="the peers to fit")
    parser.add_argument(
        "--peer-minutes",
        type=float,
        default=math.inf,
        help="start no further fit of a peer after this much CPU time",
    )
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error(f"--seeds must be at least 1, not {options.seeds}")
    if any(param.startswith("compute.") for param in options.params):
        parser.error("--params cannot set compute.*: CPU times are measured in one process")
    if not (python_path := shutil.which(options.peer_python)):
        parser.error(f"--peer-python {options.peer_python} is not an executable")
    options.peer_python = Path(python_path).absolute()
    return options


def run_experiments(options):
    """Fit what `options` request. Return a `TaskResults` by task, and the peers' versions."""
    seeds = range(1, options.seeds + 1)
    tasks = [task for task in TASKS if task.name in options.tasks]
    experiments = [Experiment(task, seed, options) for task in tasks for seed in seeds]
    if options.fit in ("all", "peers"):
        jobs = [
            job
            for experiment in sorted(experiments, key=Experiment.get_sort_key)
            for name in options.peers
            for job in experiment.peer_jobs.get(name, ())
        ]
        run_jobs(jobs, options.peer_python, options.peer_minutes)
    results, library_versions = {}, defaultdict(set)
    for experiment in experiments:
        task, study = experiment.task, experiment.study
        if task not in results:
            results[task] = TaskResults(task.name, seeds, study.outcome, study.patient_keys)
        experiment.add_results(results[task], library_versions)
    return results, library_versions


def main():
    options = parse_options()
    logging.disable(logging.INFO)
    with redirect_stdout(sys.stderr):  # periop logs to stdout, which is reserved for the tables
        results, library_versions = run_experiments(options)
    print_tables(results, library_versions, options)


if __name__ == "__main__":
    main()
