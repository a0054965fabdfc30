"""The overview page of several outcomes."""

from dataclasses import replace
from html import escape

import polars as pl

from periop.reporting.overview import OutcomeStudy, write_overview
from tests.outcome_wording import MARKUP_OUTCOME_LABEL
from tests.reporting.factories import make_report_arguments


def make_study(is_death, unknown_count=0, simulated=False):
    arguments = make_report_arguments(simulated=simulated, is_death=is_death)
    cohort, development = arguments["cohorts"]["A"], arguments["developments"]["A"]
    cases = cohort.cases.with_columns(
        outcome=pl.when(pl.int_range(pl.len()) >= unknown_count).then("outcome")
    )
    steps = {"step": ["All operations", "Outcome unknown"], "excluded": [0, unknown_count]}
    cohort = replace(cohort, cases=cases, flow=pl.DataFrame(steps))
    return OutcomeStudy([cohort], [development], arguments["evaluation"])


def write_page(directory, studies, **report_settings):
    arguments = make_report_arguments(**report_settings)
    write_overview(directory, studies, arguments["predictors"], arguments["parameters"])
    tables = (
        pl.read_csv(directory / "tables" / f"overview_{name}.csv", infer_schema=False)
        for name in ("cohorts", "performance")
    )
    return (directory / "overview.html").read_text("utf-8"), *tables


def test_page_has_counts_metrics_and_links_with_labels_as_text(tmp_path):
    studies = [make_study(True, simulated=True), make_study(False, 3, simulated=True)]
    (development,) = studies[0].developments
    model = development.models[0].model_copy(update={"auxiliary_outcomes": ("icu_stay",)})
    studies[0] = replace(studies[0], developments=[replace(development, models=(model,))])
    html, cohorts, performance = write_page(tmp_path, studies)

    assert "id=marked>" not in html
    assert f"of the training cases: {escape(MARKUP_OUTCOME_LABEL)}." in html
    assert html.count("The recommended model uses none.") == 1
    assert 'href="report.html"' in html
    assert 'href="outcomes/icu_stay/report.html"' in html
    assert "Simulated data" in html
    case_count = len(studies[0].cohorts[0].cases)
    assert cohorts["Operations"].to_list() == [f"{case_count:,}", f"{case_count - 3:,}"]
    assert cohorts["Unknown label"].to_list() == ["0", "3"]
    auroc = studies[1].evaluation.metrics.filter(model="prime_moe", metric="auroc").to_dicts()[0]
    assert performance["AUROC"][1] == "{value:.3f} ({low:.3f} to {high:.3f})".format(**auroc)


def test_small_count_is_hidden_with_the_counts_that_would_reveal_it(tmp_path):
    studies = [make_study(True), make_study(False, 3)]
    html, cohorts, _ = write_page(tmp_path, studies, suppress_below=5)
    assert "hidden" not in cohorts.row(0)
    assert cohorts.row(1)[2:] == ("hidden",) * 3
    assert "Simulated data" not in html

    event_count = studies[0].cohorts[0].cases["outcome"].sum()
    _, cohorts, performance = write_page(tmp_path, studies, suppress_below=event_count + 1)
    assert cohorts["Events"][0] == performance["AUROC"][0] == "hidden"
