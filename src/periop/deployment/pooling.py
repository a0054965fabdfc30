"""Meta-analysis of one bundle's validations at several sites, from their aggregates alone."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from periop import __version__
from periop.core.disk_errors import translate_disk_errors
from periop.core.outputs import check_output, open_output_directory
from periop.deployment.aggregates import ValidationAggregates
from periop.deployment.pooling_inputs import (
    assign_site_labels,
    find_aggregate_files,
    require_poolable,
)
from periop.evaluation.group_results import record_meta_analysis
from periop.evaluation.recorder import EvaluationRecorder
from periop.reporting.blocks import Table
from periop.reporting.formatting import (
    MISSING_CELL,
    SIMULATED_CAUTION,
    format_inline_label,
    join_with_and,
)
from periop.reporting.meta_analysis_text import format_pooled_summary, list_pooling_cautions
from periop.reporting.meta_analysis_view import MetaAnalysisView
from periop.reporting.pooled_report import write_pooled_report
from periop.reporting.terminology import Terminology
from periop.schema.outcome_terms import DEATH_TERMS, OutcomeTerms
from periop.sources.files import SIMULATED_MARKER_FILE

_IN_SAMPLE_MARK = "†"

SiteResults = Mapping[str, ValidationAggregates]  # by label


def pool(
    results: Iterable[Path | str] | Path | str,
    out: Path | str | None = None,
    *,
    labels: Sequence[str] = (),
) -> pd.DataFrame:
    """Pool the results of `periop validate` at several sites by random-effects meta-analysis.

    This is the Python form of `periop pool`. It reads only each site's `aggregates.json`.

    Args:
        results: Those files, under any name, or directories that hold them.
        out: Directory to write `report.html` with its tables and figures, `group_metrics.parquet`
            and `group_heterogeneity.parquet` to. By default, nothing is written.
        labels: A name for each site, in order. The default is the name of its mapping.

    Returns:
        The table of `group_metrics.parquet`: for each `metric`, a row for each site (`group`) and
        one for the group `pooled`. `attrs["heterogeneity"]` has the rows of
        `group_heterogeneity.parquet`, `attrs["summary"]` a line on each pooled metric, and
        `attrs["cautions"]` the limitations of the result.

    Raises:
        PeriopError: If a file is absent, damaged, edited or given twice; if there is only one; if
            the sites differ in bundle or outcome, share patients, or mix simulated and real data;
            or if `out` has result files that periop did not write.
    """
    with translate_disk_errors():
        files = find_aggregate_files([results] if isinstance(results, str | Path) else [*results])
        aggregates = [ValidationAggregates.read_file(file) for file in files]
    require_poolable(files, aggregates)
    sites = dict(zip(assign_site_labels(files, aggregates, labels), aggregates, strict=True))
    if out is not None:
        check_output(out, files)
    view = _build_view(sites)
    cautions = _list_site_cautions(sites, has_given_labels=bool(labels))
    is_simulated = aggregates[0].site.is_simulated or aggregates[0].bundle.is_simulated
    if out is not None:
        with open_output_directory(out) as directory:
            _write_report(directory, sites, view, cautions, is_simulated=is_simulated)
            view.metrics.write_parquet(directory / "group_metrics.parquet")
            view.heterogeneity.write_parquet(directory / "group_heterogeneity.parquet")
            if is_simulated:  # the tables cannot hold this note
                (directory / SIMULATED_MARKER_FILE).write_text(f"{SIMULATED_CAUTION}\n", "utf-8")
    metrics = view.metrics.to_pandas()
    metrics.attrs = {
        "heterogeneity": view.heterogeneity.to_dicts(),
        "summary": format_pooled_summary(view),
        "cautions": cautions + list_pooling_cautions(view) + [SIMULATED_CAUTION] * is_simulated,
    }
    return metrics


def _build_view(sites: SiteResults) -> MetaAnalysisView:
    first = next(iter(sites.values()))
    recorder = EvaluationRecorder().bind_keys(train_site="", test_site="", model=first.bundle.model)
    record_meta_analysis(recorder, {label: result.statistics for label, result in sites.items()})
    tables = {
        name: table.drop("train_site", "test_site")
        for name, table in recorder.build_tables().items()
    }
    nouns = {result.site.case_noun for result in sites.values()}
    terms = Terminology(
        nouns.pop() if len(nouns) == 1 else "case",
        all(result.site.has_patient_ids for result in sites.values()),
        replace(
            DEATH_TERMS if first.outcome.is_death else OutcomeTerms(), label=first.outcome.label
        ),
    )
    labels = {
        label: f"{_IN_SAMPLE_MARK} " * result.site.overlaps_training_data + label
        for label, result in sites.items()
    }
    return MetaAnalysisView(
        tables["group_metrics"], tables["group_heterogeneity"], terms, "site", "Site", labels
    )


def _list_site_cautions(sites: SiteResults, *, has_given_labels: bool) -> list[str]:
    first = next(iter(sites.values()))
    cautions = [f"About the model: {text}" for text in first.bundle.warnings]
    if labels := [label for label, result in sites.items() if result.site.overlaps_training_data]:
        cautions.append(
            f"The bundle was trained or recalibrated on patients of {join_with_and(labels)} "
            f"({_IN_SAMPLE_MARK}). Those results, and so the pooled ones, are optimistically "
            "biased. For an external validation, pool the other sites only."
        )
    name_counts = Counter(result.site.name for result in sites.values())
    cautions += [
        f"{count} files have the mapping name '{name}', and were pooled as different sites. If any "
        "two are from the same hospital, leave one out. Otherwise name the sites with --label."
        for name, count in name_counts.items()
        if count > 1 and not has_given_labels
    ]
    if first.outcome.label.casefold() != first.bundle.outcome_label.casefold():
        cautions.append(
            f"The bundle predicts {format_inline_label(first.bundle.outcome_label)}, and the sites "
            f"recorded {format_inline_label(first.outcome.label)}."
        )
    if len({result.outcome.definition for result in sites.values()}) > 1:
        cautions.append(
            "The sites' definitions of the outcome differ, which can cause heterogeneity. Compare "
            "them in the report's table of sites."
        )
    if labels := [label for label, result in sites.items() if result.site.missing_inputs]:
        cautions.append(
            f"Some of the model's inputs are missing for every case at {join_with_and(labels)}. "
            "The report's table of sites lists them."
        )
    return cautions


def _write_report(
    output_directory: Path,
    sites: SiteResults,
    view: MetaAnalysisView,
    cautions: list[str],
    *,
    is_simulated: bool,
) -> None:
    bundle, terms = next(iter(sites.values())).bundle, view.terms
    is_in_sample = any(result.site.overlaps_training_data for result in sites.values())
    study_type = "Partly in-sample validation" if is_in_sample else "External validation"
    time = terms.describe_prediction_time(bundle.prediction_time)
    if bundle.prediction_time == "during_surgery":
        time += f" and evaluated {terms.describe_prediction_time('end_of_surgery')}"
    rows = [
        [
            view.labels[label],
            result.site.title,
            result.outcome.definition,
            "; ".join(result.site.missing_inputs) or MISSING_CELL,
            result.periop_version,
        ]
        for label, result in sites.items()
    ]
    header = ["Site", "Title", "Outcome", "Inputs that the site lacks", "periop"]
    write_pooled_report(
        output_directory,
        view,
        title=f"Risk of {terms.outcome.inline_label}, predicted {time}",
        subtitle=f"{study_type} at {len(sites)} sites: a meta-analysis of aggregates",
        model_label=bundle.label,
        cautions=cautions,
        site_table=Table("sites", "The sites, as their mappings describe them", header, rows),
        provenance={
            "periop": __version__,
            "Bundle": f"{bundle.label}, {bundle.origin}",
            "Bundle's fingerprint": bundle.fingerprint,
        },
        is_simulated=is_simulated,
    )
