"""Comparison of two runs: what changed, and the paired differences that followed."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from periop.core.outputs import check_output, open_output_directory
from periop.core.parameters import load_parameters
from periop.core.paths import parse_path
from periop.reporting.formatting import SIMULATED_CAUTION
from periop.reporting.suppression import SmallCellSuppression
from periop.runs.changes import Change, find_data_changes, find_setting_changes
from periop.runs.comparison_report import write_comparison_report
from periop.runs.paired_differences import PairedDifferences
from periop.runs.record import RUN_RECORD_FILENAME
from periop.runs.results import RunResults, resolve_run

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. A is the first run, and B the second.

    Attributes:
        changes: What differs: `kind`, `item`, and its value in `a` and in `b`, as text.
        differences: The table of `differences.parquet`, with B minus A for each metric.
        cautions: What could not be compared, and why.
    """

    changes: "pd.DataFrame"
    differences: "pd.DataFrame"
    cautions: list[str]


def compare(
    run_a: Path | str,
    run_b: Path | str,
    out: Path | str | None = None,
    *,
    output_dir: Path | str = "data",
) -> Comparison:
    """Compare two finished runs. This is the Python form of `periop compare`.

    Args:
        run_a: The reference run: the path of its results, or its name or directory name in
            `output_dir`, or `latest`.
        run_b: The other run. Differences are this run's metrics minus those of `run_a`.
        out: Directory to write `report.html`, its tables and figures, and `differences.parquet` to.
            By default, nothing is written.
        output_dir: The directory in which to look up names.

    Raises:
        PeriopError: If a run is not found or is damaged, or if `out` cannot be written.
    """
    runs = [resolve_run(reference, parse_path(output_dir)) for reference in (run_a, run_b)]
    if out is not None:
        check_output(out, [run.directory / "report.html" for run in runs])
    defaults = load_parameters()
    min_count = max(run.parameters.get("report.suppress_below", 0) for run in runs)
    suppression = SmallCellSuppression(min_count)
    paired = PairedDifferences(defaults.evaluation.resamples, defaults.seed, suppression)
    paired.cautions += _list_run_cautions(*runs)
    changes = find_setting_changes(*runs)

    outcomes_a, outcomes_b = ({item.outcome: item for item in run.list_outcomes()} for run in runs)
    for name in outcomes_a | outcomes_b:
        if name in outcomes_a and name in outcomes_b:
            changes += find_data_changes(outcomes_a[name], outcomes_b[name], suppression)
            paired.add_outcome(outcomes_a[name], outcomes_b[name])
        elif name:
            label = "A" if name in outcomes_a else "B"
            paired.cautions.append(f"Only {label} has the outcome {name}, so it is not compared.")
    if not outcomes_a.keys() & outcomes_b.keys():
        changes += find_data_changes(runs[0], runs[1], suppression)

    differences, is_simulated = paired.build_table(), any(run.is_simulated for run in runs)
    if out is not None:
        labels = [run.name or run.directory.resolve().name for run in runs]
        with open_output_directory(out) as directory:
            write_comparison_report(
                directory, labels, changes, differences, paired.cautions, is_simulated
            )
            differences.write_parquet(directory / "differences.parquet")
    change_table = pl.DataFrame(changes, dict.fromkeys(Change._fields, pl.String), orient="row")
    cautions = paired.cautions + [SIMULATED_CAUTION] * is_simulated
    return Comparison(change_table.to_pandas(), differences.to_pandas(), cautions)


def _list_run_cautions(run_a: RunResults, run_b: RunResults) -> list[str]:
    cautions = ["A and B are the same run."] * run_a.directory.samefile(run_b.directory)
    for label, run in (("A", run_a), ("B", run_b)):
        if not (run.directory / RUN_RECORD_FILENAME).exists():
            cautions.append(
                f"{label} did not record its libraries, mapping or series, which are not compared."
            )
        if run.parameters.get("prediction_time") == "during_surgery":
            cautions.append(
                f"{label} predicts during surgery. Only its risk at the end is compared."
            )
    return cautions
