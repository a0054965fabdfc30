"""Evaluation of predictions that the user supplies."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from periop import __version__
from periop.core.errors import PeriopError
from periop.core.outputs import check_output, open_output_directory
from periop.core.parameters import load_parameters
from periop.evaluation.evaluator import evaluate_predictions
from periop.evaluation.prediction_validation import KEY_COLUMNS
from periop.evaluation.results import METRIC_LABELS, SUPPLIED_SITE
from periop.reporting.formatting import format_estimate
from periop.reporting.report import write_predictions_report
from periop.reporting.result_tables import PRIMARY_METRICS
from periop.schema.codes import normalize_code
from periop.schema.outcome_terms import DEATH_TERMS, OutcomeTerms
from periop.schema.outcomes import is_death_label
from periop.schema.spellings import normalize_variable_name
from periop.sources.files import open_table
from periop.sources.typed_columns import read_typed_columns

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

OPTIONAL_COLUMNS = ("case_id", "patient_id", "asa_imputed", *KEY_COLUMNS)


def evaluate(
    predictions: "pd.DataFrame | Path | str",
    out: Path | str | None = None,
    *,
    outcome_label: str | None = None,
    thresholds: Sequence[float] = (),
    subgroups: Sequence[str] = (),
    seed: int | None = None,
    resamples: int | None = None,
    suppress_below: int | None = None,
    simulated: bool = False,
) -> "pd.DataFrame":
    """Evaluate `risk` against `outcome`, without altering the risks.

    Options that are None take their defaults from conf/parameters.yml.

    Args:
        predictions: A data frame, or a CSV, Parquet or Excel file, with the columns `outcome`
            and `risk`, and optionally `case_id`, `patient_id` and `model`.
        out: The directory for metrics.parquet, report.html, tables/ and figures/. If None,
            nothing is written.
        outcome_label: What the outcome is, such as "Kidney injury". It sets the report's wording
            and risk tiers. The default is death.
        thresholds: Risks, from 0 to 1, at which to evaluate an alert.
        subgroups: Columns of `predictions` by which to stratify the results.
        seed: The seed of the bootstrap.
        resamples: The number of bootstrap resamples.
        suppress_below: Suppress non-zero counts below this value in the report.
        simulated: Mark the report, tables and figures as simulated.

    Returns:
        A row for each model and metric, with its 95% confidence interval.

    Raises:
        PeriopError: If the predictions or options are invalid, or `out` cannot be written.
    """
    parameters = load_parameters(
        **_drop_none_values(seed=seed),
        evaluation=_drop_none_values(resamples=resamples, subgroups=subgroups),
        report=_drop_none_values(suppress_below=suppress_below),
    )
    subgroups, outcome = parameters.evaluation.subgroups, _parse_outcome_label(outcome_label)
    if out is not None:
        check_output(out, [Path(predictions)] if isinstance(predictions, str | Path) else [])
    if isinstance(predictions, str | Path):
        table = _read_predictions_file(Path(predictions), subgroups)
    else:
        table = _convert_predictions_frame(predictions, subgroups)
    evaluation = evaluate_predictions(
        table,
        parameters.thresholds,
        parameters.evaluation,
        parameters.seed,
        thresholds,
        is_death=outcome.is_death,
    )
    clustering_note = "By the column patient_id"
    has_patient_ids = bool(_find_matching_headers(table.columns, ["patient_id"]))
    if not has_patient_ids:
        clustering_note = (
            "There is no column patient_id, so each case is treated as a separate patient."
        )
        logger.warning(clustering_note)
    if out is not None:
        provenance = {"periop": __version__, "Patients": clustering_note}
        with open_output_directory(out) as directory:
            write_predictions_report(
                directory,
                evaluation,
                parameters=parameters,
                provenance=provenance,
                simulated=simulated,
                has_patient_ids=has_patient_ids,
                outcome=outcome,
            )
            evaluation.metrics.write_parquet(directory / "metrics.parquet")
    return evaluation.metrics.to_pandas()


def format_metrics_summary(metrics: "pd.DataFrame") -> str:
    """Format the main `metrics` of each model, as `evaluate` returns them, for a terminal."""
    lines = []
    groups = pl.from_pandas(metrics).partition_by(KEY_COLUMNS, as_dict=True)
    for (train, test, model), rows in groups.items():
        sites = "" if train == test == SUPPLIED_SITE else f", trained at {train}, tested at {test}"
        lines.append(f"{model}{sites}")
        lines += [
            f"  {METRIC_LABELS[row['metric']]:<26}{format_estimate(row['metric'], row)}"
            for row in rows.to_dicts()
            if row["metric"] in (*PRIMARY_METRICS, "calibration_slope")
        ]
    # Some Windows code pages have no minus sign.
    return "\n".join(lines).replace("−", "-")


def _parse_outcome_label(label: str | None) -> OutcomeTerms:
    if label is None:
        return DEATH_TERMS
    if not isinstance(label, str) or not label.strip():
        raise PeriopError(f"outcome_label must be text such as 'Kidney injury', not {label!r}.")
    terms = DEATH_TERMS if is_death_label(label) else OutcomeTerms()
    return replace(terms, label=" ".join(label.split()))


def _drop_none_values(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _find_matching_headers(headers: Iterable[str], names: Iterable[str]) -> list[str]:
    """Return the `headers` that match one of `names`, ignoring case and punctuation."""
    keys = {normalize_variable_name(name) for name in names}
    return [header for header in headers if normalize_variable_name(header) in keys]


def _read_predictions_file(path: Path, subgroups: Sequence[str]) -> pl.DataFrame:
    file = open_table(path, ["outcome", "risk", *OPTIONAL_COLUMNS, *subgroups])
    for name in subgroups:
        if not _find_matching_headers(file.header, [name]):
            raise PeriopError(file.describe_missing_column(name))
    text_names = [*_find_matching_headers(file.header, OPTIONAL_COLUMNS), "outcome"]
    table = read_typed_columns(
        file, text_names, ["risk"], _find_matching_headers(file.header, subgroups)
    )
    codes = {text: normalize_code(text) for text in table["outcome"].drop_nulls().unique()}
    return table.with_columns(pl.col("outcome").replace(codes))


def _convert_predictions_frame(frame: "pd.DataFrame", subgroups: Sequence[str]) -> pl.DataFrame:
    index_names = [
        name for name in frame.index.names if name is not None and name not in frame.columns
    ]
    frame = (frame.reset_index(index_names) if index_names else frame).rename(columns=str)
    used_columns = _find_matching_headers(
        frame.columns, ["outcome", "risk", *OPTIONAL_COLUMNS, *subgroups]
    )
    if duplicates := [name for name in used_columns if used_columns.count(name) > 1]:
        raise PeriopError(f"The predictions have several columns '{duplicates[0]}'. Keep one.")
    # Unused columns are kept as nulls, so that errors can suggest their names.
    return pl.DataFrame(
        [
            pl.from_pandas(column.astype("string") if column.dtype == object else column)
            if name in used_columns
            else pl.repeat(None, len(frame), eager=True).alias(str(name))
            for name, column in frame.loc[:, ~frame.columns.duplicated()].items()
        ]
    )
