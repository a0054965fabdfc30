"""The service's answers equal those of the Python API, and conform to its OpenAPI schema."""

import jsonschema
import pandas as pd
import pytest

import periop
from tests.flat_site import generate_flat_site
from tests.inference.scoring_fixtures import (
    TEXT_SITE_MAPPING,
    make_site_with_text,
    to_bundle_frames,
    to_site_frames,
)
from tests.integration.test_during_surgery import run as during_surgery_run  # noqa: F401
from tests.service.service_clients import (
    FIXTURE_DIRECTORY,
    FLAT_SITE_BUNDLE,
    MODEL_DIRECTORY,
    SERIES_BUNDLE,
    TABULAR_BUNDLE,
    build_request,
    convert_to_rows,
    create_client,
    list_locations,
    load_calculator,
    load_frames,
)


def assert_rows_equal(rows, frame):
    assert rows == [pytest.approx(row, abs=1e-6) for row in convert_to_rows(frame)]


def validate_against_schema(client, content, schema_name):
    document = client.get("/openapi.json").json()
    jsonschema.validate(content, document | {"$ref": f"#/components/schemas/{schema_name}"})


def assert_service_equals_api(client, calculator, cases, events, operations=(), **options):
    body = {"cases": convert_to_rows(cases), **options}
    if isinstance(events, dict):
        body["events"] = {name: convert_to_rows(table) for name, table in events.items()}
    elif events is not None:
        body["events"] = convert_to_rows(events)
    scores = calculator.predict(cases, events, **options)
    for operation in operations or client.get("/v1/model").json()["operations"]:
        response = client.post(f"/v1/{operation}", json=body)
        content = response.json()
        assert response.status_code == 200, content
        validate_against_schema(client, content, f"{operation.title()}Response")
        assert_rows_equal(content["predictions"], scores)
        assert content["findings"] == scores.attrs["findings"]
        if operation == "explain":
            explanation = calculator.explain(cases, events, **options)
            assert content["method"] == explanation.method
            assert content["attributions"]
            for name in ("attributions", "by_minute", "experts"):
                assert_rows_equal(content[name], getattr(explanation, name))
        elif operation == "trajectory":
            assert content["trajectory"]
            assert_rows_equal(
                content["trajectory"], calculator.trajectory(cases, events, **options)
            )


@pytest.mark.parametrize(
    "name",
    [
        "format_1/models/prime_moe",
        "format_1/models/logistic-recalibrated",
        "format_2/ensemble",
        "format_3/ensemble",
        "format_4/compact",
    ],
)
def test_stored_bundle_is_served_as_by_the_python_api(name):
    path = FIXTURE_DIRECTORY / f"{name}.zip"
    client, calculator, (cases, events) = create_client(path), load_calculator(path), load_frames()
    cases.loc[1, "asa"] = 44
    assert_service_equals_api(client, calculator, cases, events)
    example = client.get("/openapi.json").json()["components"]["examples"]["example"]["value"]
    validate_against_schema(client, example, "Request")
    assert client.post("/v1/predict", json=example).json()["predictions"][0]["risk"] > 0
    validate_against_schema(client, client.get("/v1/model").json(), "Model")


def test_risks_equal_those_that_the_first_release_stored():
    expected = pd.read_csv(MODEL_DIRECTORY / "expected.csv").query("bundle == 'prime_moe'").head(5)
    client = create_client(MODEL_DIRECTORY / "prime_moe.zip")
    rows = client.post("/v1/predict", json=build_request(5)).json()["predictions"]
    assert [row["risk"] for row in rows] == pytest.approx(list(expected["risk"]), abs=1e-6)


def test_risk_during_surgery_has_its_minute(during_surgery_run):  # noqa: F811
    path = during_surgery_run.latest_directory / "bundles" / "north" / "additive"
    client, (cases, events) = create_client(path), to_bundle_frames(generate_flat_site(0, 6))
    assert_service_equals_api(client, load_calculator(path), cases, events, at_minute=17)
    body = {"cases": convert_to_rows(cases), "events": convert_to_rows(events), "at_minute": 17}
    rows = client.post("/v1/predict", json=body).json()["predictions"]
    assert {row["minute"] for row in rows if row["risk"]} == {17}


def test_operation_in_progress_gets_only_an_interim_score():
    response = create_client().post("/v1/predict", json=build_request() | {"at_minute": 30})
    (row,) = response.json()["predictions"]
    assert (response.status_code, row["risk"], row["minute"]) == (200, None, 30)
    assert 0 < row["score_if_ended_now"] < 1


def test_imported_equation_is_served_without_performance(tmp_path):
    (tmp_path / "equation.yml").write_text(
        "label: Example\noutcome: {label: Death within 30 days}\nintercept: -3\nvariables:\n"
        "  points: {label: Points, kind: measurement, known: before}\n"
        "terms: [{variable: points, coefficient: 0.1}]\n"
    )
    periop.import_model(tmp_path / "equation.yml", tmp_path / "bundle")
    client = create_client(tmp_path / "bundle")
    content = client.post("/v1/explain", json={"cases": [{"points": 30}]}).json()
    assert content["predictions"][0]["risk"] == pytest.approx(0.5)
    model = client.get("/v1/model").json()
    assert (model["performance"], model["simulated"], content["simulated"]) == (None, False, False)
    assert "not a medical device" in model["intended_use"]


def test_site_layout_takes_tables_by_name(tmp_path):
    (site := tmp_path / "north.yml").write_text(TEXT_SITE_MAPPING)
    client, calculator = (
        create_client(FLAT_SITE_BUNDLE, site),
        load_calculator(FLAT_SITE_BUNDLE, site),
    )
    cases, tables = to_site_frames(make_site_with_text(0, 6))
    assert_service_equals_api(client, calculator, cases, tables, ["trajectory"], as_of=1030)
    assert (
        "end" in client.get("/openapi.json").json()["components"]["schemas"]["Case"]["properties"]
    )
    events = {name: convert_to_rows(table) for name, table in tables.items()}
    case = convert_to_rows(cases)[0]
    for body, location in (
        ({"cases": [case | {"start": "soon"}], "events": events}, ["cases", 0, "start"]),
        ({"cases": [case], "events": events["chart"]}, ["events"]),
        ({"cases": [case], "events": events, "as_of": "soon"}, ["as_of"]),
    ):
        response = client.post("/v1/predict", json=body)
        assert response.status_code == 422
        assert ["body", *location] in list_locations(response)


def test_simulated_model_is_marked():
    client = create_client()
    content = client.post("/v1/predict", json=build_request()).json()
    assert content["simulated"] is client.get("/v1/model").json()["simulated"] is True
    assert "SIMULATED" in content["predictions"][0]["model_warnings"]


def test_schema_describes_the_inputs_of_the_bundle():
    schemas = create_client().get("/openapi.json").json()["components"]["schemas"]
    properties = schemas["Case"]["properties"]
    assert (properties["age"]["x-unit"], properties["age"]["minimum"]) == ("years", 0)
    assert {"female", "male"} <= set(properties["sex"]["enum"])
    assert set(schemas["Case"]["required"]) == {
        *load_calculator(SERIES_BUNDLE).manifest.required
    } - {"duration_minutes"}
    assert set(schemas["Event"]["properties"]["variable"]["enum"]) >= {"hr", "nepi", "eph"}


@pytest.mark.parametrize(
    ("changes", "key"),
    [({"asa": 44}, "asa"), ({"age": "old"}, "age"), ({"age": None}, "age"), ({"sex": "?x"}, "sex")],
)
def test_refused_case_is_a_422_alone_and_a_row_in_a_batch(changes, key):
    client = create_client()
    alone = client.post("/v1/predict", json=build_request(**changes))
    batch = client.post("/v1/predict", json=build_request(3, **changes))
    assert (alone.status_code, batch.status_code) == (422, 200)
    assert list_locations(alone) == list_locations(batch) == [["body", "cases", 0, key]]
    rows = batch.json()["predictions"]
    assert alone.json()["predictions"] == rows[:1]
    assert [(row["risk"] is None, row["reason"] is None) for row in rows[:2]] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize(("key", "value"), [("albumen", 4), ("Albumin (g/L)", 4000)])
def test_refusal_names_the_key_as_it_was_sent(key, value):
    request = build_request(**{key: value})
    del request["cases"][0]["preop_albumin"]
    response = create_client().post("/v1/predict", json=request)
    assert (response.status_code, list_locations(response)) == (422, [["body", "cases", 0, key]])


def test_empty_case_gets_a_row():
    request = build_request(2)
    request["cases"].insert(1, {})
    response = create_client().post("/v1/predict", json=request)
    assert [row["risk"] is None for row in response.json()["predictions"]] == [False, True, False]
    assert list_locations(response) == [["body", "cases", 1]]


def test_tabular_bundle_has_no_trajectory():
    response = create_client(TABULAR_BUNDLE).post("/v1/trajectory", json=build_request())
    assert (response.status_code, list_locations(response)) == (422, [["path", "trajectory"]])
