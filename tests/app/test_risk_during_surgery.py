"""The app, model card and monitoring of a bundle whose risk is valid at any minute."""

from dataclasses import replace

import polars as pl
import pytest

import periop
from periop.bundle.bundle import Bundle
from periop.models.landmark_calibration import LandmarkThresholds
from periop.reporting.formatting import format_percent
from tests.app.app_driver import (
    fill_form,
    get_displayed_risks,
    get_page_html,
    open_app,
    upload_list,
)
from tests.flat_site import create_run, generate_flat_site
from tests.inference.scoring_fixtures import get_bundle_path, get_mapping_path, select_case_frames
from tests.pipeline_runs import PIPELINES_WITHOUT_REPORT, wait_for_exit_code

SITE_DATA = generate_flat_site()


@pytest.fixture(scope="module")
def bundle_path(cached_directory, tmp_path_factory):
    """A bundle whose threshold is 0.01% at minute 0, 0.03% at minute 100 and 99.9% at the end."""

    def train_model(directory):
        run = SITE_DATA.write_files(directory)
        overrides = {"models": "logistic", "prediction_time": "during_surgery"}
        process = run.start_forked_process(PIPELINES_WITHOUT_REPORT, overrides)
        assert wait_for_exit_code(process) == 0, run.log_text

    run = create_run(cached_directory("during_surgery_app", train_model))
    bundle = Bundle.load(get_bundle_path(run, "logistic"))

    def build_thresholds(risk):
        return (bundle.manifest.alert_threshold.model_copy(update={"threshold": risk}),)

    changes = {
        "thresholds": build_thresholds(0.999),
        "landmark_thresholds": tuple(
            LandmarkThresholds(minute=minute, thresholds=build_thresholds(risk))
            for minute, risk in ((0, 0.0001), (100, 0.0003))
        ),
    }
    path = tmp_path_factory.mktemp("during_surgery") / "bundle"
    Bundle(bundle.manifest.model_copy(update=changes), bundle.risk_model).save(path)
    return path


def test_app_shows_risk_and_threshold_for_elapsed_time(bundle_path):
    case_id = SITE_DATA.cases.filter(pl.col("end") - pl.col("start") > 55)["case"][0]
    case, events = select_case_frames(SITE_DATA, case_id)
    readings = events[events["minute"] <= 50]
    minute = readings["minute"].max()
    expected = periop.load_bundle(bundle_path).predict(case, events, at_minute=minute)
    page = fill_form(open_app(bundle_path), case.drop(columns="duration_minutes"), readings)
    html = get_page_html(page)
    assert get_displayed_risks(page) == pytest.approx(expected["risk"].tolist(), abs=1e-6)
    assert f"risk at minute {minute:g}, with surgery under way" in html
    assert f"Alert: at or above the threshold now of {0.01 + 0.0002 * minute:.3g}%." in html
    assert "95% confidence interval:" not in html
    assert "No alert: below the threshold of 99.9%." in get_page_html(fill_form(page, case, events))
    html = get_page_html(open_app(bundle_path, "About the model"))
    assert "interpolated between 0.01% at minute 0, 0.03% at minute 100" in html
    assert "gives no risk during one" not in html


def test_replay_shows_risk_of_selected_minute(bundle_path):
    case, events = select_case_frames(SITE_DATA, SITE_DATA.cases["case"][0])
    point = periop.load_bundle(bundle_path).trajectory(case, events).iloc[3]
    page = fill_form(open_app(bundle_path), case, events)
    html = get_page_html(page.select_slider[0].set_value(3).run())
    assert (
        f"Minute {point.minute:g}: the risk is {format_percent(point.risk)}, {point.tier}." in html
    )
    assert f"Alert: at or above the threshold of {0.01 + 0.0002 * point.minute:.3g}%." in html


def test_list_gives_threshold_of_operation_under_way(bundle_path):
    case, events = select_case_frames(SITE_DATA, SITE_DATA.cases["case"][0])
    files = {"list.csv": case.drop(columns="duration_minutes"), "records.csv": events}
    html, minute = get_page_html(upload_list(bundle_path, files)), events["minute"].max()
    assert f"At minute {minute:g}, with surgery under way. The threshold is 0.0" in html
    assert "An alert is raised from 99.9%, once surgery has ended." in html


def test_monitoring_uses_threshold_for_elapsed_time(bundle_path, tmp_path):
    end = pl.when(pl.int_range(pl.len()) >= 20).then("end")
    run = replace(SITE_DATA, cases=SITE_DATA.cases.with_columns(end)).write_files(tmp_path)
    site_paths = bundle_path, get_mapping_path(run), run.data_root
    under_way_count = periop.score(*site_paths)["minute"].count()
    assert under_way_count > 10
    assert periop.monitor(*site_paths).periods["alerts"].tolist() == [under_way_count]
