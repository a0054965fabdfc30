"""A reader can recompute each regression's risks from the report's CSV tables alone."""

import csv
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from periop.explanation.specification import build_specification
from periop.features.constants import EXTENDED_STATISTICS
from periop.features.extraction import extract_features
from periop.models.registry import MODELS
from periop.reporting.context import ReportContext
from periop.reporting.html_writer import HtmlReportWriter
from periop.reporting.sections import checklist, specification
from tests.models.cohort_factories import FAST_PARAMETERS
from tests.reporting.factories import get_tables_by_name, make_report_arguments
from tests.reversed_study import fit_reversed_study, load_reversed_cohort

REGRESSIONS = ("additive", "logistic", "multitask", "asa")
SELECTED_AND_BINNED = (("preprocessing.keep_importance", 0.9), ("calibration.method", "histogram"))


def build_context(study, overrides=(), recommended_model="prime_moe", **report_settings):
    arguments = make_report_arguments(**report_settings)
    rows = study.fold.prepared_fold.fold.train_indices
    tables = build_specification(study.risk_models, study.features, rows, study.predictors)
    development = replace(arguments["developments"]["A"], recommended_model=recommended_model)
    return ReportContext(
        **arguments
        | {
            "predictors": study.predictors,
            "parameters": arguments["parameters"].copy_with_overrides(dict(overrides)),
            "developments": {"A": development},
            "explanations": {"A": replace(arguments["explanations"]["A"], specification=tables)},
        }
    )


def read_rows(directory, name):
    with (directory / f"tables/{name}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def select_constants(constants, pattern):
    """Return the number in each name that matches `pattern`, and the values."""
    matches = [(re.fullmatch(pattern, name), value) for name, value in constants.items()]
    return [float(m[1]) for m, _ in matches if m], [value for m, value in matches if m]


def compute_encoded_value(column, case, columns, constants):
    """Return x as the section's text defines it, or None if it is missing."""
    encoding, level, value = column["Encoding"], column["Level"], case.get(column["Variable"])
    siblings = [row for row in columns if row["Variable"] == column["Variable"]]
    if encoding == "word":
        words = re.findall("[a-z]+", (value or "").lower())
        idfs = {row["Level"]: float(row["IDF"]) for row in siblings if row["Level"] in words}
        return idfs.get(level, 0) * constants["Text norm"] / max(1, math.hypot(*idfs.values()))
    if encoding == "summary":
        return case[column["Variable"], level]
    if encoding in ("time score", "ended", "time score × ended"):
        score = np.interp(case["minute"], *select_constants(constants, "Time score at minute (.*)"))
        return {"time score": score, "ended": case["ended"]}.get(encoding, score * case["ended"])
    if encoding == "at least":
        return value is not None and value >= float(level)
    is_other = value is not None and value not in [row["Level"] for row in siblings]
    values = {"value": value, "missing": value is None, "level": value == level}
    return (values | {"other level": is_other})[encoding]


def compute_scaled_value(column, x, constants):
    x = float(column["If missing"]) if x is None or math.isnan(x) else x
    if column.get("Log unit"):
        x = math.log(1 + max(x, 0) / float(column["Log unit"]))
    z, limit = (x - float(column["Centre"])) * float(column["Scale"]), constants["Tail limit"]
    if abs(z) > limit:
        z = math.copysign(limit + constants["Tail weight"] * math.log(1 + abs(z) - limit), z)
    return z


def compute_term(term, z, time_score, constants):
    if term == "z":
        return z
    centre, width = constants[f"Basis centre {term[1]}"], constants["Basis width"]
    value = constants["Basis height"] * (
        math.tanh((z - centre) / width) + math.tanh(centre / width)
    )
    return value * time_score if term.endswith("× t") else value


def calibrate_score(score, constants, suffix=""):
    knots = select_constants(constants, rf"Calibration knot (\d+){suffix}")[1]
    shifts = select_constants(constants, rf"Calibration shift (\d+){suffix}")[1]
    score += np.interp(score, knots, shifts) if knots else 0
    intercept = constants[f"Calibration intercept{suffix}"]
    return intercept + constants[f"Calibration slope{suffix}"] * score


def recompute_risks(directory, model, cases):
    columns = read_rows(directory, "model_transformations")
    coefficients = read_rows(directory, f"model_coefficients_{model}")
    constants = {
        row["Constant"]: float(row["Value"])
        for row in read_rows(directory, "model_constants")
        if row["Model"] in ("All models", MODELS[model].label)
    }
    for case in cases:
        scaled, time_score = {}, None
        for column in columns:
            x = compute_encoded_value(column, case, columns, constants)
            scaled[column["Column"]] = compute_scaled_value(column, x, constants)
            time_score = x if column["Encoding"] == "time score" else time_score
        score = constants["Intercept"] + sum(
            float(value) * compute_term(term, scaled[row["Column"]], time_score, constants)
            for row in coefficients
            for term, value in list(row.items())[2:]
        )
        log_odds = calibrate_score(score, constants)
        if not case.get("ended", True):
            minutes, _ = select_constants(constants, "Calibration slope at minute (.*)")
            by_minute = [calibrate_score(score, constants, f" at minute {m:.7g}") for m in minutes]
            log_odds = np.interp(case["minute"], minutes, by_minute)
        yield 1 / (1 + math.exp(-log_odds))


@pytest.mark.parametrize(
    ("prediction_time", "overrides"),
    [("before_surgery", ()), ("before_surgery", SELECTED_AND_BINNED), ("during_surgery", ())],
)
def test_csv_tables_reproduce_the_risks(tmp_path, prediction_time, overrides):
    study, cohort = (
        fit_reversed_study(REGRESSIONS, prediction_time, overrides),
        load_reversed_cohort(),
    )
    section = specification.build_section(build_context(study, overrides))
    HtmlReportWriter(tmp_path, False, False).write_report("Title", "Subtitle", [section])

    table = cohort.study_cases[[*range(500, 525), 200, 300, 301]]  # with rare and extreme values
    cutoffs = np.where(np.arange(len(table)) % 2, np.nan, 5.0 + np.arange(len(table)))
    features = extract_features(
        table, cohort.events, study.predictors, FAST_PARAMETERS.features, cutoffs
    )
    cases = table.to_dicts()
    for index, case in enumerate(cases if features.progress else ()):
        case["minute"] = features.progress.minutes[index]
        case["ended"] = features.progress.is_finished[index]
        for name, summaries in zip(
            study.predictors.all_series, features.summaries[index], strict=True
        ):
            case |= {(name, s): x for s, x in zip(EXTENDED_STATISTICS, summaries, strict=True)}
    for name, risk_model in study.risk_models.items():
        actual = list(recompute_risks(tmp_path, name, cases))
        assert_allclose(actual, risk_model.predict_risk(features), rtol=2e-5, err_msg=name)
    assert "rare a" not in (tmp_path / "report.html").read_text("utf-8")


def test_small_count_hides_the_constants_that_imply_it():
    context = build_context(
        fit_reversed_study(REGRESSIONS, "before_surgery", ()), suppress_below=11
    )
    table = get_tables_by_name(specification.build_section(context))["model_transformations"]
    centre_index = table.header.index("Centre")
    hidden_variables = {row[2] for row in table.rows if row[centre_index] == "hidden"}
    assert hidden_variables == {"diabetes", "department"}  # 7 patients; 6 in the pooled level


@pytest.mark.parametrize(
    ("prediction_time", "overrides", "model", "expected_items"),
    [
        ("before_surgery", (), "logistic", {"12b", "22"}),
        ("before_surgery", (), "xgboost", {"12b"}),
        ("before_surgery", (("report.suppress_below", 11),), "logistic", set()),
        ("before_surgery", (("preprocessing.imputation", "matching"),), "logistic", set()),
        ("during_surgery", (), "logistic", set()),
    ],
)
def test_checklist_is_answered_only_by_a_complete_specification(
    prediction_time, overrides, model, expected_items
):
    context = build_context(fit_reversed_study(REGRESSIONS, prediction_time, ()), overrides, model)
    rows = checklist.build_section(context, [specification.build_section(context)]).blocks[0].rows
    assert {row[1] for row in rows if row[4] == "Answered"} == expected_items
