"""The Python API on plain dictionaries, whose keys may differ from row to row."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import periop
from periop.core.parameters import EligibilityCriteria
from tests.inference.scoring_fixtures import TEXT_SITE_MAPPING, make_site_with_text, to_site_frames
from tests.service.service_clients import (
    FLAT_SITE_BUNDLE,
    SERIES_BUNDLE,
    build_request,
    convert_to_rows,
    load_calculator,
    load_frames,
)

OMITTED = object()
# For each input, the keys and the values that a client may send.
CELL_CHOICES = [
    (["age", "Age"], [70, 55.5, "61", "1,234", 12, True, None, OMITTED]),
    (["sex", "gender"], ["M", "female", "female", None, OMITTED]),
    (["asa", "ASA class"], [2, 3, 3.0, "III", "2E", 44, OMITTED]),
    (["anaesthesia"], ["general", "general", "spinal", None, OMITTED, OMITTED]),
    (["preop_albumin", "Albumin", "albumen"], [3.456, "3,4", "3,456", "34 g/L", None, OMITTED]),
]


@pytest.fixture(scope="module")
def calculator():
    return load_calculator(SERIES_BUNDLE)


def test_every_form_equals_the_frames(calculator):
    cases, events = load_frames()
    expected = calculator.predict(cases, events)
    assert expected["risk"].notna().all()
    rows, columns = events.to_dict("records"), events.to_dict("list")
    for arguments in (
        (cases.to_dict("records"), rows),
        (convert_to_rows(cases), {"events": rows}),
        (cases.to_dict("list"), columns),
        ({name: values.to_numpy() for name, values in cases.items()}, {"events": columns}),
    ):
        assert_frame_equal(calculator.predict(*arguments), expected)
    assert calculator.predict(cases.iloc[0].to_dict(), rows)["risk"].item() == pytest.approx(
        expected["risk"][0]
    )


def test_scalar_among_columns_applies_to_every_row():
    calculator, case = load_calculator(FLAT_SITE_BUNDLE), build_request()["cases"][0]
    events = {"minute": range(0, 60, 5), "variable": "hr", "value": np.arange(70, 82)}
    expected = calculator.predict(pd.DataFrame([case]), pd.DataFrame(events))
    assert expected["risk"].notna().all()
    assert_frame_equal(calculator.predict(case, events), expected)


@pytest.mark.parametrize("seed", range(3))
def test_case_does_not_depend_on_the_keys_or_values_of_others(calculator, seed):
    manifest, rules = calculator.manifest, EligibilityCriteria(min_age=18, anaesthesia="general")
    site = manifest.site.model_copy(update={"eligibility": rules})
    bundle = replace(calculator.bundle, manifest=manifest.model_copy(update={"site": site}))
    calculator, rng = periop.RiskCalculator(bundle), np.random.default_rng(seed)
    template, cases, events = build_request(), [], []
    for index in range(18):
        case = template["cases"][0] | {"case_id": f"case-{index}"}
        for choice_index in rng.permutation(len(CELL_CHOICES))[:2]:
            keys, values = CELL_CHOICES[choice_index]
            case.pop(keys[0], None)
            if (value := values[rng.integers(len(values))]) is not OMITTED:
                case[keys[rng.integers(len(keys))]] = value
        cases.append(case)
        events.append([row | {"case_id": case["case_id"]} for row in template["events"]])
    alone = pd.concat(map(calculator.predict, cases, events), ignore_index=True)
    assert 0 < alone["risk"].count() < len(cases)
    assert_frame_equal(calculator.predict(cases, [row for rows in events for row in rows]), alone)


def test_cases_may_give_one_input_in_different_units(calculator):
    request = build_request(3, preop_albumin=3.5)
    for case, value in zip(request["cases"][1:], (35, "35"), strict=True):
        case["preop_albumin"] = 3.5
        expected = calculator.predict(*request.values())
        del case["preop_albumin"]
        case["Albumin (g/L)"] = value
        assert_frame_equal(calculator.predict(*request.values()), expected)


@pytest.mark.parametrize(
    ("cases", "events", "expected_message"),
    [
        ({"age": [70, 71], "asa": [3]}, None, "'asa' has 1 values and 'age' has 2"),
        ({"age": {0: 70}}, None, "'age' is a dictionary"),
        ([70], None, "must be a dictionary"),
        ([{0: 70}], None, "not a string"),
        ({"agee": 70}, None, "Its keys are: agee"),
        ([{"age": 70, "Age": 7}], None, "two columns for Age"),
        ([{"age": 7, "age unit": "y"}, {"age": 7, "age_units": "d"}], None, "one spelling"),
        (
            {"age": 70},
            [{"minute": 0, "variable": "hr", "value": 8}, {"minute": 5, "hr": 8}],
            "'hr'",
        ),
        ({"age": 70}, [{"minute": 0, "variable": "hr", "valeu": 80}], r"events\[0\].*'valeu'"),
    ],
)
def test_malformed_dictionary_is_an_error(calculator, cases, events, expected_message):
    with pytest.raises(periop.PeriopError, match=expected_message):
        calculator.predict(cases, events)


def test_site_row_may_omit_a_key_but_not_misspell_it(tmp_path):
    (site := tmp_path / "north.yml").write_text(TEXT_SITE_MAPPING)
    calculator, (cases, frames) = (
        load_calculator(FLAT_SITE_BUNDLE, site),
        to_site_frames(make_site_with_text(0, 6)),
    )
    tables = {"chart": convert_to_rows(frames["chart"]), "labs": []}
    expected = calculator.predict(cases.assign(end=None), frames | {"labs": frames["labs"][:0]})
    assert expected["score_if_ended_now"].notna().any()
    scores = calculator.predict(convert_to_rows(cases.drop(columns="end")), tables)
    assert_frame_equal(scores, expected)
    rows = convert_to_rows(cases.drop(columns="diagnosis").assign(diagnosed_by="x"))
    assert len(calculator.predict(rows, tables)) == len(cases)
    rows[2]["ende"] = rows[2].pop("end")
    with pytest.raises(periop.PeriopError, match=r"cases\[2\] has the unknown key 'ende'"):
        calculator.predict(rows, tables)
    doses = frames["chart"].rename(columns={"value": "dose"}).to_dict("records")
    with pytest.raises(periop.PeriopError, match="'chart' has no column 'value'"):
        calculator.predict(cases, {"chart": doses})
