"""Clients of the service for the stored bundles, and requests for them."""

import json
from functools import cache

import pandas as pd
from fastapi.testclient import TestClient

import periop
from periop.service.application import create_application
from periop.service.limits import Limits
from periop.service.operations import ScoringService
from tests.pipeline_runs import REPOSITORY_ROOT

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests" / "fixtures"
MODEL_DIRECTORY = FIXTURE_DIRECTORY / "format_1" / "models"
SERIES_BUNDLE = MODEL_DIRECTORY / "additive.zip"
FLAT_SITE_BUNDLE = FIXTURE_DIRECTORY / "format_1" / "bundle.zip"  # of `make_site_with_text`
TABULAR_BUNDLE = FIXTURE_DIRECTORY / "format_4" / "compact.zip"
BASE_URL = "http://127.0.0.1"
JSON_HEADERS = {"Content-Type": "application/json"}
load_calculator = cache(periop.load_bundle)


def create_client(bundle_path=SERIES_BUNDLE, site=None, token=None, **limits):
    service = ScoringService(load_calculator(bundle_path, site), Limits(**limits))
    return TestClient(create_application(service, token), base_url=BASE_URL)


def convert_to_rows(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def load_frames(case_count=3):
    cases = pd.read_csv(MODEL_DIRECTORY / "cases.csv").head(case_count)
    events = pd.read_csv(MODEL_DIRECTORY / "events.csv")
    return cases, events[events["case_id"].isin(cases["case_id"])]


def build_request(case_count=1, **first_case_changes):
    cases, events = map(convert_to_rows, load_frames(case_count))
    return {"cases": [cases[0] | first_case_changes, *cases[1:]], "events": events}


def list_locations(response):
    return [item["loc"] for item in json.loads(response.content)["detail"]]
