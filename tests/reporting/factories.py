"""Seeded report inputs whose labels contain HTML, mathtext and spreadsheet formulas."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from periop.core.parameters import load_parameters
from periop.evaluation.evaluator import evaluate_predictions
from periop.evaluation.study_outputs import DevelopmentSummary, ModelSummary, StudyExplanations
from periop.features.predictors import Predictors
from periop.reporting.blocks import Table
from periop.reporting.context import ReportContext
from periop.schema.variables import Variable
from tests.evaluation.factories import SyntheticStudy
from tests.outcome_wording import replace_site_fields

MARKUP_SITE_TITLE = "<b id=marked>St $A$</b>"
MARKUP_MODEL_LABEL = "<i id=marked>$x^$"
MARKUP_CATEGORY = "=1+<u id=marked>$^$"
VARIABLE_LABELS = {
    "asa": "ASA class",
    "surgical_site": "Surgical category",
    "duration_minutes": "Duration",
}
VARIABLE_KINDS = {"asa": "ordinal", "emergency": "flag"}


def _add_report_metadata(cohort, title):
    variables = {
        name: Variable(
            label=VARIABLE_LABELS.get(name, name.title()),
            kind=VARIABLE_KINDS.get(name, variable.kind),
            known="before",
            group="patient",
            categories=tuple(cohort.cases[name].unique().sort()) if name == "surgical_site" else (),
        )
        for name, variable in cohort.variables.items()
        if name != "comparator_own"
    }
    case_count = len(cohort.cases)
    return replace(
        cohort,
        site=cohort.site.model_copy(update={"title": title, "outcome_definition": "Death."}),
        variables=variables,
        cases=cohort.cases.with_columns(pl.col("ethnicity").replace("a", MARKUP_CATEGORY)),
        flow=pl.DataFrame(
            {
                "step": ["All operations", "Under 18", "Too short", "Not general anaesthesia"],
                "excluded": [0, 3, 40, 157],
                "remaining": [case_count + 200, case_count + 197, case_count + 157, case_count],
            }
        ),
        findings=pl.DataFrame(
            [("warning", "range", "age", 3, "3 ages were over 120")],
            ["severity", "check", "subject", "count", "message"],
            orient="row",
        ),
    )


def _build_development(study):
    events = "deaths" if study.cohorts["A"].site.outcome_is_death else "events"
    return DevelopmentSummary(
        site="A",
        design="cross_validation",
        design_reason=f"A test set would hold about 4 {events}.",
        repeat_count=2,
        inner_fold_count=3,
        split_assignment=study.cohorts["A"].cases.select(
            "case_id", part=pl.format("fold {}", pl.col("patient_id").cast(int) % 3 + 1)
        ),
        series_density=pl.DataFrame(),
        candidate_parameter_count=20,
        models=tuple(
            ModelSummary(
                name=name,
                label=label,
                method="Fitted.",
                parameter_count=9,
                training_seconds=1,
                latency_ms=2,
            )
            for name, label in {"prime_moe": MARKUP_MODEL_LABEL, "lstm": "LSTM"}.items()
        ),
        excluded_models={},
        recommended_model="prime_moe",
    )


@cache
def build_evaluated_study(is_death):
    study = SyntheticStudy(1500, resamples=40)
    study.cohorts = {
        "A": _add_report_metadata(study.cohorts["A"], MARKUP_SITE_TITLE),
        "B": _add_report_metadata(study.cohorts["B"], "Hospital B"),
    }
    if not is_death:
        study.cohorts = {site: replace_site_fields(c) for site, c in study.cohorts.items()}
    return study, study.run_evaluation([_build_development(study)])


def make_report_arguments(sites=("A",), simulated=False, is_death=True, **report_settings):
    """Return the arguments of `write_study_report` for site A's models, tested at `sites`."""
    study, evaluation = build_evaluated_study(is_death)
    cohorts = {
        site: replace(cohort, site=cohort.site.model_copy(update={"simulated": simulated}))
        for site, cohort in study.cohorts.items()
        if site in sites
    }
    tables = {
        name: table.filter(pl.col("test_site").is_in(sites))
        for name, table in vars(evaluation).items()
    }
    variables = study.cohorts["A"].variables
    development = _build_development(study)
    method = {"model": "prime_moe", "method": "integrated gradients"}
    explanations = StudyExplanations(
        "A",
        pl.DataFrame(
            method | {"part": "static", "label": ["Age", MARKUP_CATEGORY], "importance": [1.0, 0.5]}
        ),
        pl.DataFrame(method | {"cases": 100, "mean_error": 0.01, "max_error": 0.02}),
        study.routing_weights,
        pl.DataFrame(
            {
                "label": ["Age", "Pulse", "Pulse"],
                "minute": [None, 0, 5],
                "attribution": [1.0, -1, 2],
            }
        ),
        pl.DataFrame({"expert": [1, 2], "weight": [0.7, 0.3], "risk": 0.4}),
    )
    return {
        "cohorts": cohorts,
        "predictors": Predictors(
            prediction_time="end_of_surgery", step_minutes=5, variables=variables, left_out={}
        ),
        "developments": {"A": development} if "A" in sites else {},
        "evaluation": replace(evaluation, **tables),
        "explanations": {"A": explanations} if "A" in sites else {},
        "parameters": load_parameters(report=report_settings, evaluation={"resamples": 40}),
        "provenance": {"periop": "test"},
    }


def make_predictions_context(outcome, risks, **report_settings):
    """Return the context for supplied predictions; `risks` maps model names to risk arrays."""
    parameters = load_parameters(report=report_settings, evaluation={"resamples": 100})
    table = pl.concat(
        pl.DataFrame(
            {"case_id": np.arange(len(risk)), "outcome": outcome, "risk": risk, "model": model}
        )
        for model, risk in risks.items()
    )
    evaluation = evaluate_predictions(table, parameters.thresholds, parameters.evaluation, 1)
    return ReportContext(evaluation, parameters, {})


def get_tables_by_name(section):
    return {block.name: block for block in section.visible_blocks if isinstance(block, Table)}
