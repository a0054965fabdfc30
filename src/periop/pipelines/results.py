"""Publishes a successful run: writes it to runs/, copies it to latest/ and prints a summary."""

from pathlib import Path
from typing import Any

import polars as pl
import rich
import yaml
from pydantic_core import to_jsonable_python
from rich.table import Table
from rich.text import Text

from periop.core.checksums import list_files
from periop.core.disk_errors import translate_disk_errors
from periop.core.run_names import LATEST
from periop.core.scratch import copy_files, open_new_path
from periop.evaluation.group_results import GROUP_TABLE_NAMES
from periop.evaluation.study_outputs import DevelopmentSummary
from periop.pipelines.catalog import IndexedCatalog
from periop.pipelines.latest import update_latest
from periop.pipelines.namespaces import (
    SINGLE_SITE,
    list_outcome_namespaces,
    list_site_namespaces,
    qualify_dataset,
)
from periop.pipelines.run_record import build_run_record
from periop.pipelines.tables import build_cases_table, build_splits_table, convert_predictions
from periop.pipelines.tracking import log_run_to_mlflow
from periop.reporting.overview_layout import (
    MANUSCRIPT_DIRECTORY,
    OVERVIEW_FILENAME,
    get_outcome_directory,
)
from periop.runs.record import RUN_RECORD_FILENAME
from periop.runs.results import USED_PARAMETERS
from periop.schema.cohort import Cohort
from periop.sources.files import SIMULATED_MARKER_FILE

_SUMMARY_METRICS = {
    "auroc": "AUROC",
    "auprc": "Average precision",
    "brier": "Brier",
    "calibration_slope": "Slope",
}


def load_site_records(catalog: IndexedCatalog, dataset: str, outcome: str = "") -> list[Any]:
    """Load the resolved `dataset` of each site in `catalog`, for the namespace `outcome`."""
    sites = (*SINGLE_SITE, *list_site_namespaces(len(catalog.settings.external_site)))
    names = dict.fromkeys(qualify_dataset(dataset, site, outcome) for site in sites)
    return [catalog.load(name) for name in names if name in catalog.entries]


def publish_results(catalog: IndexedCatalog, run_id: str) -> None:
    """Write the results in `catalog` to `runs/<run_id>-...`, update `latest/` and print both."""
    outcomes = list_outcome_namespaces(len(catalog.settings.cohort.outcome))
    cohorts = {outcome: load_site_records(catalog, "cohort", outcome) for outcome in outcomes}
    if not cohorts[""]:
        return
    output_dir = catalog.settings.output_dir
    subdirectories = {
        outcome: get_outcome_directory(index, cohorts[outcome][0].site.outcome)
        for index, outcome in enumerate(outcomes)
    }
    fingerprint = list(catalog.entries.values())[-1].fingerprint
    run_directory = output_dir / "runs" / f"{run_id}-{fingerprint[:6]}"
    with open_new_path(run_directory) as directory:
        notes = {
            outcome: _write_results(catalog, outcome, cohorts[outcome], directory / subdirectory)
            for outcome, subdirectory in subdirectories.items()
        }
        _copy_dataset(catalog, "overview", directory)

    with translate_disk_errors(output_dir / LATEST):
        has_bundles = "bundles" in catalog.entries
        results_directory, latest_notes = update_latest(output_dir, run_directory, has_bundles)
    for outcome, subdirectory in subdirectories.items():
        if len(outcomes) > 1:
            site = cohorts[outcome][0].site
            _print_lines([f"\nOutcome {site.outcome}: {site.outcome_label}"])
        _print_metrics(run_directory / subdirectory / "metrics.parquet")
        _print_lines(notes[outcome])
        directory = results_directory / subdirectory
        _print_paths(
            {
                "Report": directory / "report.html",
                "Manuscript": directory / MANUSCRIPT_DIRECTORY,
                "Bundle": directory / "bundle",
            }
        )
    _print_lines([*([""] if len(outcomes) > 1 else []), *latest_notes])
    _print_paths({"Overview": results_directory / OVERVIEW_FILENAME, "Kept in": run_directory})
    log_run_to_mlflow(run_directory)


def _write_results(
    catalog: IndexedCatalog, outcome: str, cohorts: list[Cohort], directory: Path
) -> list[str]:
    """Write the results of the namespace `outcome` into `directory`, and return notes on them."""
    developments = load_site_records(catalog, "development", outcome)
    simulation_notes = [
        f"{cohort.site.name} is SIMULATED: its figures say nothing about patients."
        for cohort in cohorts
        if cohort.site.simulated
    ]
    tables = _collect_tables(catalog, outcome, cohorts)
    directory.mkdir(parents=True)
    for name, table in tables.items():
        table.write_parquet(directory / f"{name}.parquet")
    for name, target in (("bundles", "bundles"), ("report", ""), ("ablation_report", "")):
        _copy_dataset(catalog, qualify_dataset(name, "", outcome), directory / target)
    for development in developments[:1]:
        source = directory / "bundles" / development.site / development.recommended_model
        copy_files(source, list_files(source), directory / "bundle")
    parameters = to_jsonable_python(catalog.load("parameters"), fallback=str)
    content = yaml.safe_dump(parameters, sort_keys=False)
    (directory / USED_PARAMETERS).write_text(content, encoding="utf-8")
    mappings = [tables.mapping for tables in load_site_records(catalog, "raw_tables")]
    recommended_model = developments[0].recommended_model if developments else None
    record = build_run_record(cohorts, mappings, recommended_model)
    (directory / RUN_RECORD_FILENAME).write_text(record.model_dump_json(indent=1), "utf-8")
    if simulation_notes:  # the tables cannot hold this note
        (directory / SIMULATED_MARKER_FILE).write_text("\n".join([*simulation_notes, ""]), "utf-8")

    predictors = load_site_records(catalog, "predictors", outcome)
    notes = [note for record in predictors for note in record.notes] + simulation_notes
    notes += [
        f"Recommended for {record.site}: {record.recommended_model}" for record in developments
    ]
    notes += [
        f"At {record.site}, {model.name} is {model.sole_member} alone, so it is no further model."
        for record in developments
        for model in record.models
        if model.is_member_in_all_folds
    ]
    notes += [line for record in developments for line in _describe_pooling(tables, record)]
    if "predictions" in tables and tables["predictions"]["asa_imputed"].any():
        notes.append(
            "asa is evaluated on cases with a recorded class. The report has paired comparisons."
        )
    return notes


def _describe_pooling(
    tables: dict[str, pl.DataFrame], development: DevelopmentSummary
) -> list[str]:
    """Return lines on the held-out groups in `tables`, for the model that `development` chose."""
    if not tables.keys() >= set(GROUP_TABLE_NAMES):
        return []
    from periop.reporting.meta_analysis_text import format_pooled_summary  # imports Matplotlib
    from periop.reporting.meta_analysis_view import MetaAnalysisView

    keys = {"train_site": development.site, "model": development.recommended_model}
    metrics, heterogeneity = (tables[name].filter(**keys) for name in GROUP_TABLE_NAMES)
    heading = (
        f"The table is for all held-out rows together. Within the groups of {development.group_by} "
        f"at {development.site}, for {development.recommended_model}:"
    )
    lines = format_pooled_summary(MetaAnalysisView(metrics, heterogeneity))
    return [heading, *(f"  {line}" for line in lines)]


def _copy_dataset(catalog: IndexedCatalog, name: str, directory: Path) -> None:
    entry = catalog.entries.get(name)
    if entry and (source := catalog.get_local_path(name, entry.version)):
        copy_files(source, entry.outputs[name].checksums or (), directory)


def _collect_tables(
    catalog: IndexedCatalog, outcome: str, cohorts: list[Cohort]
) -> dict[str, pl.DataFrame]:
    """Return the result tables in their released types, whatever the catalog entries' formats."""

    def load_dataset(name: str) -> Any:
        """Return the dataset `name` of `outcome`, or None if the run did not produce it."""
        name = qualify_dataset(name, "", outcome)
        return catalog.load(name) if name in catalog.entries else None

    tables = {"cases": build_cases_table(cohorts)}
    if len(folds := load_site_records(catalog, "folds", outcome)) == len(cohorts):
        assignments = (site_folds.assignment for site_folds in folds)
        tables["splits"] = pl.concat(map(build_splits_table, cohorts, assignments))
    if (predictions := load_dataset("predictions")) is not None:
        held_out = convert_predictions(
            predictions, load_dataset("predictions_later_repeats"), cohorts
        )
        tables["predictions"] = held_out.filter(repeat=1).drop("repeat")
        if len(later_repeats := held_out.filter(pl.col("repeat") > 1)):
            tables["predictions_later_repeats"] = later_repeats
    if evaluation := load_dataset("evaluation"):
        tables["metrics"] = evaluation.metrics
        if len(evaluation.group_metrics):
            tables |= {name: getattr(evaluation, name) for name in GROUP_TABLE_NAMES}
    if landmarks := load_dataset("landmark_results"):
        tables |= landmarks.build_result_tables(load_dataset("landmark_evaluation"))
    return tables


def _print_metrics(path: Path) -> None:
    if path.exists():
        metrics = pl.read_parquet(path, glob=False)
        for pair, rows in metrics.group_by("train_site", "test_site", maintain_order=True):
            title = "Trained at {}, tested at {}".format(*pair)
            rich.get_console().print(_build_metrics_table(title, rows))


def _print_paths(paths: dict[str, Path]) -> None:
    _print_lines([f"{label}: {path}" for label, path in paths.items() if path.exists()])


def _print_lines(lines: list[str]) -> None:
    for line in lines:
        rich.get_console().print(Text(line), soft_wrap=True)


def _build_metrics_table(title: str, metrics: pl.DataFrame) -> Table:
    table = Table(
        "Model", *_SUMMARY_METRICS.values(), title=Text(title), title_justify="left", box=None
    )
    for (model,), rows in metrics.group_by("model", maintain_order=True):
        by_metric = {row["metric"]: row for row in rows.iter_rows(named=True)}
        cells = [
            _format_number(by_metric[name]["value"], 4 if name == "brier" else 3)
            for name in _SUMMARY_METRICS
        ]
        if by_metric["auroc"]["low"] is not None:
            cells[0] += " ({low:.3f} to {high:.3f})".format(**by_metric["auroc"])
        table.add_row(model, *cells)
    return table


def _format_number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}f}"
