"""Fuzz tests: corrupting one field of a valid case gives the correct risk or a refusal."""

import numpy as np
import pandas as pd
import pytest

import periop
from tests.bundle.format_1_fixtures import FIXTURE_NAMES, MODEL_FIXTURE_DIRECTORY
from tests.inference.scoring_fixtures import (
    AVAILABLE_MODELS,
    get_bundle_path,
    make_site_with_text,
    to_bundle_frames,
)

TRIAL_COUNT = 20
NUMERIC_INPUTS = ["age", "asa", "duration_minutes", "preop_albumin"]


def add_typo(text, rng):
    index = rng.integers(len(text))
    return text[:index] + rng.choice(list("qxz")) + text[index + rng.integers(2) :]


def sample_reading_index(events, rng):
    return events.index[rng.integers(len(events))]


# Each corruption returns the case, its events, and the index of any reading that may be skipped as
# an artefact.


def corrupt_value(case, events, rng):
    name = rng.choice([*NUMERIC_INPUTS, "sex"])
    value = rng.choice(["?", "-7", "99999", "see notes", add_typo(str(case[name].item()), rng)])
    return case.assign(**{name: value}), events, None


def corrupt_reading(case, events, rng):
    index, events = sample_reading_index(events, rng), events.astype({"value": object})
    events.loc[index, "value"] = rng.choice(["?", "-70", "999999", "12 furlongs"])
    return case, events, index


def corrupt_unit(case, events, rng):
    name, factor = [
        ("preop_albumin", 10),
        ("age", 12),
        ("duration_minutes", 60),
        ("duration_minutes", 1 / 60),
    ][rng.integers(4)]
    return case.assign(**{name: case[name] * factor}), events, None


def corrupt_series_unit(case, events, rng):
    is_selected = events["variable"] == rng.choice(["hr", "nepi", "eph"])
    return case, events.assign(value=events["value"] * np.where(is_selected, 1000, 1)), None


def corrupt_column_name(case, events, rng):
    name = rng.choice([*NUMERIC_INPUTS, "sex", "diagnosis_text"])
    return case.rename(columns={name: add_typo(name, rng)}), events, None


def corrupt_item_or_id(case, events, rng):
    index, column = sample_reading_index(events, rng), rng.choice(["variable", "case_id"])
    events = events.copy()
    events.loc[index, column] = add_typo(events.loc[index, column], rng)
    return case, events, None


def corrupt_time(case, events, rng):
    if rng.integers(2):
        return case, events.assign(minute=events["minute"] * rng.choice([60, 1 / 60])), None
    index, events = sample_reading_index(events, rng), events.astype({"minute": object})
    events.loc[index, "minute"] = rng.choice(["", "10:15", "later"])
    return case, events, index


def truncate_record(case, events, rng):
    elapsed_fraction = events["minute"] / case["duration_minutes"].item()
    limit = rng.uniform(0, 0.35)
    return (
        case,
        events[elapsed_fraction <= limit if rng.integers(2) else elapsed_fraction >= 1 - limit],
        None,
    )


CASE_CORRUPTIONS = [corrupt_value, corrupt_column_name]
ALL_CORRUPTIONS = [
    *CASE_CORRUPTIONS,
    *(corrupt_reading, corrupt_unit, corrupt_series_unit, corrupt_item_or_id),
    *(corrupt_time, truncate_record),
]


def assert_corruptions_are_safe(bundle_path, cases, events, seed):
    calculator, rng = periop.load_bundle(bundle_path), np.random.default_rng(seed)
    predictors, refusal_count = calculator.manifest.predictors, 0
    corruptions = ALL_CORRUPTIONS if predictors.series else CASE_CORRUPTIONS
    cases = cases.dropna().query("duration_minutes >= 35")

    def predict_case(case, record):
        return calculator.predict(case, record if predictors.series else None).iloc[0]

    for trial in range(TRIAL_COUNT):
        case = cases.iloc[[rng.integers(len(cases))]]
        record = events[events["case_id"] == case["case_id"].item()]
        expected = predict_case(case, record)["risk"]
        assert expected > 0
        corrupt = corruptions[trial % len(corruptions)]
        corrupted_case, corrupted_record, index = corrupt(case, record, rng)
        actual = predict_case(corrupted_case, corrupted_record)
        if pd.isna(actual["risk"]):
            assert actual["reason"]
            refusal_count += 1
            continue
        if index is not None and "Unusable readings skipped" in str(actual["warnings"]):
            assert predictors.series[record["variable"][index]].kind != "amount"
            expected = predict_case(case, record.drop(index))["risk"]
        assert actual["risk"] == pytest.approx(expected, abs=1e-6), corrupt.__name__
    assert refusal_count > 0


@pytest.mark.parametrize("model", AVAILABLE_MODELS)
def test_corrupted_input_gives_correct_risk_or_refusal(scoring_site, model):
    frames = to_bundle_frames(make_site_with_text())
    assert_corruptions_are_safe(
        get_bundle_path(scoring_site, model), *frames, AVAILABLE_MODELS.index(model)
    )


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_corrupted_input_gives_correct_risk_or_refusal_in_format_1(name):
    frames = (
        pd.read_csv(MODEL_FIXTURE_DIRECTORY / f"{table}.csv") for table in ("cases", "events")
    )
    assert_corruptions_are_safe(
        MODEL_FIXTURE_DIRECTORY / f"{name}.zip", *frames, FIXTURE_NAMES.index(name)
    )
