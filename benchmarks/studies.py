"""Time whole default studies, from raw files to the report, against an earlier commit.

Run: python -m benchmarks.studies DATA_ROOT DIRECTORY [STUDY ...] [--baseline REVISION] [--busy]
A study is a site's name, or a number of operations to simulate, which are cached in DIRECTORY.
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.baseline import REPOSITORY_ROOT, export_revision
from benchmarks.prepare import measure_process, read_index_entries, simulate_hospital

# Compiles the Numba kernels and Python's bytecode, and builds Matplotlib's font cache.
WARM_UP_PARAMS = "site=demo,models=random_forest,split.design=holdout,tabular.random_forest.trees=5"


def measure_study(params, directory, tree):
    """Run a study with `params` and the periop in `tree`, in an empty subdirectory of `directory`.

    Returns:
        The resource usage, the ensemble's AUROC if it has one, and the index entries by stage.
    """
    with tempfile.TemporaryDirectory(dir=directory) as output_directory:
        params += f",output_dir={output_directory}"
        usage = measure_process([sys.executable, "-m", "kedro", "run", "--params", params], tree)
        predictions = pl.read_parquet(Path(output_directory, "latest", "predictions.parquet"))
        rows = predictions.filter(model="ensemble")
        auroc = roc_auc_score(rows["outcome"], rows["risk"]) if len(rows) else None
        return usage, auroc, read_index_entries(output_directory)


@contextmanager
def occupy_one_core():
    """Keep one core busy with another process, within the block."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=lambda text: Path(text).absolute())
    parser.add_argument("directory", type=lambda text: Path(text).absolute())
    parser.add_argument(
        "studies", nargs="*", default=["vitaldb", "demo", "physionet2012", "13000", "130000"]
    )
    parser.add_argument("--baseline", metavar="REVISION", help="a commit to compare with")
    parser.add_argument("--busy", action="store_true", help="repeat with one core occupied")
    parser.add_argument("--no-warm-up", action="store_true", help="if kernels are compiled")
    options = parser.parse_args()
    directory, trees = options.directory, [REPOSITORY_ROOT]
    directory.mkdir(parents=True, exist_ok=True)
    if options.baseline:
        trees.append(export_revision(options.baseline, directory / options.baseline))
    for tree in () if options.no_warm_up else trees:
        measure_study(WARM_UP_PARAMS, directory, tree)
    for study in options.studies:
        params = f"site={study},data_root={options.data_root}"
        if study.isdigit():
            params = f"site=inspire,data_root={simulate_hospital(directory, int(study))}"
        usage, auroc, entries_by_stage = measure_study(params, directory, REPOSITORY_ROOT)
        print(f"{study}\n  {'periop':18}{usage}, AUROC {auroc:.4f}")
        for stage, entries in entries_by_stage.items():
            print(f"    {stage:16}{sum(entry['seconds'] for entry in entries):7.1f} s", flush=True)
        if options.busy:
            with occupy_one_core():
                busy_usage, *_ = measure_study(params, directory, REPOSITORY_ROOT)
            ratio = busy_usage.wall_seconds / usage.wall_seconds
            print(f"  {'One core busy':18}{busy_usage}, {ratio:.2f} times as long", flush=True)
        if options.baseline:
            baseline_usage, baseline_auroc, _ = measure_study(params, directory, trees[1])
            speed_up = baseline_usage.wall_seconds / usage.wall_seconds
            print(f"  {options.baseline:18}{baseline_usage}, AUROC {baseline_auroc:.4f}")
            print(f"  Speed-up: {speed_up:.2f} times", flush=True)


if __name__ == "__main__":
    main()
