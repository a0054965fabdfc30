"""`periop check` reports each fault that is injected into a valid site."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from periop.cli.main import app
from periop.core.errors import PeriopError
from periop.harmonization.cohort_checks import (
    _compute_max_univariate_auroc,
    require_trainable_cohort,
)
from periop.harmonization.quality_report import compute_missingness
from tests.flat_site import FLAT_SITE_MAPPING, generate_flat_site
from tests.site_files import (
    get_event_values,
    get_findings,
    load_site_cohort,
    write_and_load_site,
    write_site,
)

VALID_SITE = generate_flat_site(case_count=240)
IS_FIRST_ROW = pl.int_range(pl.len()) == 0


def replace_columns(table_name, **columns):
    return replace(
        VALID_SITE, **{table_name: getattr(VALID_SITE, table_name).with_columns(**columns)}
    )


def replace_first_value(column_name, value):
    return pl.when(IS_FIRST_ROW).then(value).otherwise(column_name)


def append_rows(table_name, rows):
    return replace(VALID_SITE, **{table_name: pl.concat([getattr(VALID_SITE, table_name), rows])})


def run_check_command(data_root, flat_site, mapping=FLAT_SITE_MAPPING):
    site = write_site(data_root, mapping, **vars(flat_site))
    return CliRunner().invoke(app, ["check", "--site", str(site), "--data-root", str(data_root)])


def test_valid_site_passes_and_prints_flow_and_missingness(tmp_path):
    result = run_check_command(
        tmp_path, replace_columns("cases", age=replace_first_value("age", 10))
    )
    lines = [" ".join(line.split()) for line in result.output.splitlines()]
    assert result.exit_code == 0
    assert "Age under 18 or unknown 1 239" in lines
    assert "sex Sex before 0.0%" in lines
    assert not [line for line in lines if line.startswith(("warning", "error"))]
    assert "CASE" not in result.output
    assert "PATIENT" not in result.output


def test_missingness_counts_cases_without_values(tmp_path):
    cohort = write_and_load_site(tmp_path, FLAT_SITE_MAPPING, **vars(VALID_SITE))
    missing_fractions = dict(compute_missingness(cohort).rows())
    assert missing_fractions["eph"] == pytest.approx(
        1 - VALID_SITE.chart.filter(item="eph")["case"].n_unique() / 240
    )


DOSE_ROWS = VALID_SITE.chart.filter(item="eph")
SITES_BY_EXPECTED_FINDING = {
    "warning unknown_items:chart (1)": replace_columns(
        "chart", item=replace_first_value("item", pl.lit("pulse"))
    ),
    "warning unmatched_items:chart (1)": replace(
        VALID_SITE, chart=VALID_SITE.chart.remove(item="nepi")
    ),
    "note out_of_range:age (1)": replace_columns("cases", age=replace_first_value("age", 450)),
    "warning unreadable:age (1)": replace_columns(
        "cases", age=replace_first_value("age", pl.lit("sixty"))
    ),
    "error unreadable:sex (240)": replace_columns("cases", sex=pl.col("sex").str.head(2)),
    "warning repeated_rows:cases (1)": append_rows("cases", VALID_SITE.cases[:1]),
    "error conflicting_ids:cases (1)": append_rows(
        "cases", VALID_SITE.cases[:1].with_columns(age=99.0)
    ),
    "warning repeated_amounts:events (1)": append_rows("chart", DOSE_ROWS[:1]),
    f"error repeated_amounts:events ({len(DOSE_ROWS)})": append_rows("chart", VALID_SITE.chart),
    "warning orphan_rows:chart (1)": replace_columns(
        "chart", case=replace_first_value("case", pl.lit("nobody"))
    ),
    "error orphan_rows:chart (4,800)": replace_columns("chart", case=pl.col("case").str.tail(4)),
    "error untimed_rows:chart (4,800)": replace_columns("chart", time=None),
    "warning time_order:start_end (1)": replace_columns("cases", end=replace_first_value("end", 0)),
    "error too_long:duration_minutes (1)": replace_columns(
        "cases", end=replace_first_value("end", 525_600)
    ),
    "error no_events:cases (240)": replace_columns("chart", time=pl.col("time") * 60),
    "error wrong_unit:preop_albumin": replace_columns("labs", value=pl.col("value") * 10),
    "error gives_outcome_away:asa": replace_columns("cases", asa=pl.when(died="no").then("asa")),
    "error gives_outcome_away:age": replace_columns(
        "cases", age=pl.col("age") / 3 + 20 + 50 * pl.col("died").eq("yes")
    ),
    "error gives_outcome_away:sex": replace_columns(
        "cases", sex=pl.col("died").replace({"yes": "male", "no": "female"})
    ),
}


@pytest.mark.parametrize(
    ("expected", "flat_site"), SITES_BY_EXPECTED_FINDING.items(), ids=SITES_BY_EXPECTED_FINDING
)
def test_finding_is_reported_and_only_errors_fail(tmp_path, expected, flat_site):
    result = run_check_command(tmp_path, flat_site)
    assert expected in result.output
    if expected.startswith("error"):
        assert isinstance(result.exception, PeriopError)
        assert expected.removeprefix("error ") in str(result.exception)
    else:
        assert result.exit_code == 0


def test_creatinine_in_wrong_unit_is_rejected(tmp_path):
    mapping = "cases: {file: c, columns: {preop_creatinine: %s}}\noutcome: {died_in_hospital: d}"
    rows = pl.DataFrame({"cr": range(60, 100), "d": [0, 1] * 20})
    with pytest.raises(PeriopError, match="wrong_unit:preop_creatinine"):
        require_trainable_cohort(write_and_load_site(tmp_path, mapping % "cr", c=rows))
    require_trainable_cohort(
        write_and_load_site(tmp_path, mapping % "{column: cr, unit: umol/L}", c=rows)
    )


def test_unsupported_code_system_is_an_error(tmp_path):
    history = "history: {dx: {file: dx, case_id: case, code: icd, all_before_surgery: true}}"
    diagnoses = VALID_SITE.cases.select("case", icd=pl.lit("38341003"))
    cohort = write_and_load_site(
        tmp_path, FLAT_SITE_MAPPING + history, dx=diagnoses, **vars(VALID_SITE)
    )
    assert get_findings(cohort)["unmatched_codes:dx"] == ("error", 240)


def test_acknowledged_overlong_case_is_excluded_with_its_events(tmp_path):
    flat_site = replace_columns("cases", end=replace_first_value("end", 525_600))
    cohort = write_and_load_site(
        tmp_path, FLAT_SITE_MAPPING + "acknowledge: too_long", **vars(flat_site)
    )
    require_trainable_cohort(cohort)
    assert ("Longer than 48 hours", 1, 239) in cohort.flow.rows()
    assert VALID_SITE.cases["case"][0] not in {case for case, _, _ in get_event_values(cohort)}


def test_latest_value_matches_brute_force_search(tmp_path, monkeypatch):
    monkeypatch.setattr("periop.sources.spill.BATCH_ROWS", 500)
    rng = np.random.default_rng(0)
    labs = pl.DataFrame(
        {
            "patient": VALID_SITE.cases["patient"].sample(1500, with_replacement=True, seed=0),
            "time": rng.integers(0, 14, 1500) * 500,
            "item": "albumin",
            "value": rng.integers(2, 9, 1500),  # 8 is implausible
        }
    )
    site = write_site(tmp_path, FLAT_SITE_MAPPING, **vars(replace(VALID_SITE, labs=labs)))
    lab_rows, expected = labs.rows(), []
    for patient, start in VALID_SITE.cases.select("patient", "start").rows():
        candidates = [
            (time, value)
            for patient_id, time, _, value in lab_rows
            if patient_id == patient and time < start and value < 8
        ]
        latest_values = sorted(value for time, value in candidates if time == max(candidates)[0])
        expected.append(latest_values[(len(latest_values) - 1) // 2] if latest_values else None)
    assert load_site_cohort(site, tmp_path).cases["preop_albumin"].to_list() == expected


@pytest.mark.parametrize("seed", range(5))
def test_max_univariate_auroc_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y_true = rng.random(300) < 0.2
    values = (rng.normal(size=300) + rng.normal() * y_true).round()
    is_missing = rng.random(300) < np.where(y_true, rng.random(), 0.3)
    scores = (np.where(is_missing, -99, values), np.where(is_missing, 99, values), is_missing)
    aurocs = [roc_auc_score(y_true, score) for score in scores]
    series = pl.Series(np.where(is_missing, np.nan, values), nan_to_null=True)
    assert _compute_max_univariate_auroc(series, y_true) == pytest.approx(
        max(max(aurocs), 1 - min(aurocs))
    )
