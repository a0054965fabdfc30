"""Time a run with several outcomes against a run of the first. Run: python -m benchmarks.outcomes

It also prints the paired gain of the auxiliary targets, since both runs have the same splits if
the first outcome is the rarest.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.timing import time_call
from periop.core.discrimination import compute_auroc


def run_study(outcomes, parameters, output_directory):
    """Run the pipeline `full` for `outcomes` and `parameters`, into `output_directory`."""
    parameters = f"{parameters},cohort.outcome={outcomes},output_dir={output_directory}"
    command = [sys.executable, "-m", "periop", "--pipelines", "full", "--params", parameters]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def compute_ensemble_aurocs(results_directory):
    """Return the AUROC of the ensemble in each repeat of the run in `results_directory`."""
    predictions = pl.read_parquet(results_directory / "predictions.parquet").with_columns(repeat=1)
    if (path := results_directory / "predictions_later_repeats.parquet").exists():
        predictions = pl.concat([predictions, pl.read_parquet(path)], how="diagonal_relaxed")
    return pl.Series(
        compute_auroc(rows["outcome"].to_numpy(), rows["risk"].to_numpy())
        for rows in predictions.filter(model="ensemble").partition_by("repeat")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outcomes", default="in_hospital+icu_admission")
    parser.add_argument("--params", default="site=vitaldb,data_root=../shared/data")
    options = parser.parse_args()
    seconds, aurocs = [], []
    for outcomes in (options.outcomes.split("+")[0], options.outcomes):
        with tempfile.TemporaryDirectory() as directory:
            seconds.append(time_call(run_study, outcomes, options.params, directory).wall_seconds)
            aurocs.append(compute_ensemble_aurocs(Path(directory, "latest")))
        print(f"{outcomes}: {seconds[-1]:.0f} s")
    print(f"Time ratio: {seconds[1] / seconds[0]:.2f}")
    if len(aurocs[0]):
        print(
            f"Mean AUROC of the first outcome's ensemble over {len(aurocs[0])} repeats: "
            f"{aurocs[0].mean():.4f} alone, {aurocs[1].mean():.4f} with the other outcomes"
        )


if __name__ == "__main__":
    main()
