"""A random site gives identical results in every file format, in a batch and case by case."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from polars.testing import assert_frame_equal

import periop
from periop.features.extraction import extract_features
from tests.site_files import get_event_values, get_findings, load_site_cohort, write_site

BUNDLE_PATH = Path(__file__).parents[1] / "fixtures" / "format_1" / "models" / "prime_moe.zip"
CASE_COUNT = 24
SITE_MAPPING = """
time: {unit: calendar, zone: Europe/London, date_order: dmy}
cases:
  file: cases
  case_id: op
  patient_id: pt
  admission: admitted
  entry: entered
  start: start
  end: end
  discharge: left
  birth: born
  columns:
    {sex: {column: sex, codes: {female: F, male: M}}, asa: asa, weight: kg, diagnosis_text: dx}
outcome: {death_time: died}
eligibility: {min_age: 18, valid_times: true}
events:
  chart:
    file: chart
    case_id: op
    time: time
    item: item
    value: value
    items: {hr: HR, art_sbp: BP, art_dbp: BP, eph: Ephedrine}
  pumps:
    {file: pumps, case_id: op, time: time, end: stopped, item: item, value: value, same_names: nepi}
  labs:
    {file: labs, patient_id: pt, time: time, item: item, value: value, items: {preop_albumin: Alb}}
  ward: {file: ward, patient_id: pt, time: time, items: {preop_albumin: Albumin}}
"""
KEY_COLUMN_BY_TABLE = {"chart": "op", "pumps": "op", "labs": "pt", "ward": "pt"}


def simulate_site_tables(seed):
    """Return tables with date-only times, placeholders, nulls, row units and duplicate doses."""
    rng = np.random.default_rng(seed)

    def draw_minutes(low, high, count=CASE_COUNT):
        return pd.to_timedelta(5 * rng.integers(low // 5, high // 5, count), "min")

    def truncate_random_times(times, fraction=0.25):
        return times.mask(rng.random(len(times)) < fraction, times.dt.floor("D"))

    start = pd.Series(pd.Timestamp("2021-03-20") + draw_minutes(0, 400_000))
    start[:3] = start[:3].dt.floor("D") + pd.Timedelta("23:30:00")
    end = start + draw_minutes(40, 200)
    discharge = truncate_random_times(end + draw_minutes(60, 9000))
    cases = pd.DataFrame(
        {
            "op": 7000 + np.arange(CASE_COUNT),
            "pt": 500 + np.arange(CASE_COUNT) % 20,
            "born": (start - pd.to_timedelta(rng.integers(5000, 33_000, CASE_COUNT), "D")).dt.floor(
                "D"
            ),
            "admitted": truncate_random_times(start - draw_minutes(60, 3000)),
            "entered": start - draw_minutes(10, 40),
            "start": truncate_random_times(start, 0.08),
            "end": end,
            "left": discharge,
            "died": discharge.where(rng.random(CASE_COUNT) < 0.3, pd.Timestamp("2099-12-31")),
            "sex": rng.choice(["F", "M", None], CASE_COUNT),
            "asa": rng.choice([1, 2, 3, 4, 9, np.nan], CASE_COUNT),
            "kg": rng.normal(75, 9, CASE_COUNT).round(1),
            "dx": rng.choice(['hernia, 2" defect', "colon cancer\nstage 2"], CASE_COUNT),
        }
    )

    def draw_rows(key, count, first_minute, last_minute):
        rows = rng.integers(CASE_COUNT, size=count)
        times = start[rows].reset_index(drop=True) + draw_minutes(first_minute, last_minute, count)
        return pd.DataFrame({key: cases[key].to_numpy()[rows], "time": times})

    chart = draw_rows("op", 900, -20, 130)
    chart["item"] = rng.choice(["HR", "hr ", "BP", "Ephedrine", "Note"], len(chart))
    numbers = rng.integers(60, 120, len(chart)) * np.where(rng.random(len(chart)) < 0.01, 9, 1)
    formatters = {"BP": "{}/50".format, "Ephedrine": lambda _: 6, "Note": lambda _: "stable"}
    chart["value"] = [
        formatters.get(item, float)(number)
        for item, number in zip(chart["item"], numbers, strict=True)
    ]
    pumps = draw_rows("op", 40, -30, 90).assign(item="nepi", value=rng.integers(1, 9, 40))
    pumps["stopped"] = (pumps["time"] + draw_minutes(5, 60, 40)).mask(rng.random(40) < 0.2)
    pumps["unit"] = rng.choice(["mcg/min", "mg/h"], 40)
    labs = draw_rows("pt", 80, -4000, 600).assign(item="Alb", unit=rng.choice(["g/L", "g/dL"], 80))
    labs["value"] = rng.normal(4, 0.4, 80).round(1) * np.where(labs["unit"] == "g/L", 10, 1)
    ward = draw_rows("pt", 40, -4000, 600).assign(Albumin=rng.normal(4, 0.4, 40).round(1))
    ward["pt"] = ward["pt"].astype(float)
    for table in (labs, ward):
        table["time"] = truncate_random_times(table["time"])
    return {"cases": cases, "chart": chart, "pumps": pumps, "labs": labs, "ward": ward}


def format_times(table):
    """Format times as in manual data entry: day first, and without 00:00."""
    return table.assign(
        **{
            name: table[name].dt.strftime("%d/%m/%Y %H:%M").str.removesuffix(" 00:00")
            for name in table.select_dtypes("datetime")
        }
    )


def localize_times(table):
    def convert_to_utc(times):
        is_summer = np.ones(len(times), bool)
        local = times.dt.tz_localize("Europe/London", is_summer, pd.Timedelta("1h"))
        return local.dt.tz_convert("UTC")

    names = table.select_dtypes("datetime").columns.drop("born", errors="ignore")
    return table.assign(**{name: convert_to_utc(table[name]) for name in names})


def write_parquet(table, path):
    table.astype(dict.fromkeys(table.columns[table.dtypes == "object"], "string")).to_parquet(path)


WRITERS_BY_FORMAT = {
    "iso.csv": lambda table, path: table.to_csv(path, index=False),
    "typed.csv": lambda table, path: format_times(table).to_csv(
        path, index=False, sep=";", decimal=","
    ),
    "book.xlsx": lambda table, path: table.to_excel(path, index=False, engine="xlsxwriter"),
    "naive.parquet": write_parquet,
    "utc.parquet": lambda table, path: write_parquet(localize_times(table), path),
}
FRAME_CONVERTERS = {
    "numpy": lambda table: table,
    "text": lambda table: format_times(table).astype("string"),
    "objects": lambda table: table.astype(object),
    "nullable": lambda table: table.convert_dtypes(),
    "arrow": lambda table: localize_times(table).convert_dtypes(dtype_backend="pyarrow"),
}


def list_readings(case_batch, case_index):
    readings = case_batch.readings
    rows = np.column_stack([readings.minutes, readings.variable_indices, readings.values])
    return sorted(rows[readings.case_indices == case_index].tolist())


def count_findings(messages):
    """Sum the count of each finding, ignoring the examples and files in its message."""
    counts = Counter()
    for message in messages:
        subject, count, text = re.fullmatch(r"(.+?) \(([\d,]+)\): (.*)", message).groups()
        counts[subject, re.sub(r"\d+ items|, such as.*|\.$", "", text)] += int(
            count.replace(",", "")
        )
    return counts


@pytest.mark.parametrize("seed", range(3))
def test_results_are_independent_of_format_and_batch_size(tmp_path, seed):
    tables, cohorts = simulate_site_tables(seed), {}
    for name, write_table in WRITERS_BY_FORMAT.items():
        site = write_site(tmp_path / name, SITE_MAPPING)
        for table_name, table in tables.items():
            if name == "typed.csv" and table_name == "chart":
                table = table.assign(
                    value=[str(value).replace(".", ",") for value in table["value"]]
                )
            write_table(table, tmp_path / name / "here" / f"{table_name}{Path(name).suffix}")
        cohorts[name] = load_site_cohort(site, tmp_path / name)
    expected = cohorts["iso.csv"]
    assert 0 < expected.study_cases["outcome"].sum() < len(expected.study_cases) < CASE_COUNT
    expected_checks = {"repeated_amounts:events", "row_unit:nepi", "out_of_range:asa"}
    assert expected_checks <= get_findings(expected).keys()
    for cohort in cohorts.values():
        assert_frame_equal(cohort.cases, expected.cases)
        assert get_event_values(cohort) == get_event_values(expected)
        assert get_findings(cohort) == get_findings(expected)

    calculator = periop.load_bundle(BUNDLE_PATH, site)
    manifest = calculator.manifest
    features = extract_features(
        expected.cases, expected.events, manifest.predictors, manifest.features
    )
    file_predictions = periop.score(BUNDLE_PATH, site, site.parent)
    assert file_predictions["reason"].nunique() > 5
    for convert_frame in FRAME_CONVERTERS.values():
        frames = {name: convert_frame(table) for name, table in tables.items()}
        cases = frames.pop("cases")
        case_batch, _ = calculator.read_cases(cases, frames)
        actual = calculator.scorer.build_snapshot(case_batch).features
        np.testing.assert_array_equal(actual.numeric_values, features.numeric_values)
        np.testing.assert_array_equal(actual.summaries, features.summaries)
        np.testing.assert_array_equal(actual.sequences.values, features.sequences.values)
        assert actual.string_columns.equals(features.string_columns)
        assert case_batch.format_findings() == file_predictions.attrs["findings"]
        pd.testing.assert_frame_equal(calculator.predict(cases, frames), file_predictions)

        single_findings = []
        for row, keys in enumerate(tables["cases"][["op", "pt"]].to_dict("records")):
            case_frames = {
                name: frames[name][(tables[name][key_column] == keys[key_column]).to_numpy()]
                for name, key_column in KEY_COLUMN_BY_TABLE.items()
            }
            single_case, _ = calculator.read_cases(cases.iloc[[row]], case_frames)
            np.testing.assert_array_equal(
                single_case.numeric_values[0], case_batch.numeric_values[row]
            )
            assert single_case.string_columns.row(0) == case_batch.string_columns.row(row)
            snapshot = calculator.scorer.build_snapshot(single_case)
            assert snapshot.refusal_reasons == [file_predictions["reason"][row]]
            assert single_case.exclusion_reasons[0] == case_batch.exclusion_reasons[row]
            assert list_readings(single_case, 0) == list_readings(case_batch, row)
            single_findings += single_case.format_findings()
        # Some findings apply to a whole column, or count the rows of a patient with two operations.
        by_case, by_batch = (
            {
                key: count
                for key, count in count_findings(messages).items()
                if not key[1].startswith("Most") and key[0] not in ("preop_albumin", "cases")
            }
            for messages in (single_findings, case_batch.format_findings())
        )
        assert by_case == by_batch
        assert len(by_case) >= 5
