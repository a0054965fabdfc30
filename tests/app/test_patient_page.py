"""The page for one patient, without a browser."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import periop
from tests.app.app_driver import (
    click_button,
    fill_form,
    get_displayed_risks,
    get_page_html,
    get_page_text,
    get_table_rows,
    open_app,
)
from tests.inference.scoring_fixtures import (
    AVAILABLE_MODELS,
    get_bundle_path,
    make_site_with_text,
    read_held_out_risks,
    select_case_frames,
)
from tests.outcome_wording import find_death_words, save_icu_bundle

SITE_DATA = make_site_with_text()
CASE, EVENTS = select_case_frames(SITE_DATA, SITE_DATA.cases["case"][0])


@pytest.fixture
def bundle_path(scoring_site):
    return get_bundle_path(scoring_site, "logistic")


@pytest.mark.parametrize("model", AVAILABLE_MODELS)
def test_form_risk_matches_pipeline(scoring_site, model):
    case_id, risk = next(iter(read_held_out_risks(scoring_site, model).items()))
    case, events = select_case_frames(SITE_DATA, case_id)
    page = fill_form(open_app(get_bundle_path(scoring_site, model)), case, events)
    assert get_displayed_risks(page) == pytest.approx([risk], abs=1e-5)
    assert "Attributions are not causes" in get_page_html(page)


def test_other_outcome_has_no_word_of_death(bundle_path, tmp_path):
    icu_path = save_icu_bundle(bundle_path, tmp_path / "bundle")
    pages = fill_form(open_app(icu_path), CASE, EVENTS), open_app(icu_path, "About the model")
    html = "".join(map(get_page_html, pages))
    charts = "".join(chart.proto.spec for page in pages for chart in page.get("vega_lite_chart"))
    assert "such operations have the outcome: ICU *stay* &lt;b id=marked&gt;" in html
    assert "<b id=marked>" not in html
    assert "Observed event rate" in charts
    assert find_death_words(html + charts) == []


def test_invalid_input_shows_no_risk(bundle_path):
    page = open_app(bundle_path)
    assert not get_displayed_risks(page)
    for case, record, message in (
        (CASE.drop(columns="asa"), EVENTS, "Enter: ASA class."),
        (CASE.assign(age=400), EVENTS, "Age is 400 years, which is impossible"),
        (CASE.assign(age=9), EVENTS, "Age is 9 years, and the model learnt from patients of"),
        (CASE.assign(age=9, preop_albumin="low"), EVENTS, "Correct: Albumin before surgery, Age."),
        (CASE.assign(duration_minutes="2:00"), EVENTS, "'2:00', which is not understood"),
        (CASE, None, "Enter: Intraoperative record."),
        (CASE, EVENTS[:0], "theatre 4.csv: The intraoperative record is required"),
        (CASE, EVENTS.drop(columns="minute"), "theatre 4.csv has no column 'minute'"),
    ):
        assert not get_displayed_risks(fill_form(page, case, record))
        assert message in get_page_text(page)
    assert get_displayed_risks(fill_form(page, CASE, EVENTS))
    assert not get_displayed_risks(click_button(page, "Clear"))


def test_decimal_mark_of_one_field_does_not_decide_another(bundle_path):
    page, model = open_app(bundle_path), periop.load_bundle(bundle_path)
    expected = model.predict(CASE.assign(age=70.5, preop_albumin=3.125), EVENTS)["risk"].tolist()
    fill_form(page, CASE.assign(age="70,5", preop_albumin="3.125"), EVENTS)
    assert get_displayed_risks(page) == pytest.approx(expected)
    for age in ("70.5", "70,5"):
        fill_form(page, CASE.assign(age=age, preop_albumin="3,125"), EVENTS)
        assert not get_displayed_risks(page)
        assert "It may mean 3.125 or 3125" in get_page_text(page)


def test_selected_unit_is_converted_and_checked(bundle_path):
    page, model = open_app(bundle_path), periop.load_bundle(bundle_path)
    expected = model.predict(CASE.assign(preop_albumin=3.1), EVENTS)["risk"].tolist()
    page.selectbox(key="unit-preop_albumin-0").select("g/L")
    fill_form(page, CASE.assign(preop_albumin=31), EVENTS)
    assert get_displayed_risks(page) == pytest.approx(expected)
    assert ["raises", "Albumin before surgery: 31 g/L"] in [
        row[:2] for row in get_table_rows(page, "waterfall")
    ]
    assert not get_displayed_risks(fill_form(page, CASE.assign(preop_albumin=3.1), EVENTS))
    assert "3.1 g/L is 0.31 g/dL." in get_page_text(page)


def test_unit_confirmation_resets_when_value_changes(bundle_path):
    def set_rate(rate):
        return EVENTS.assign(value=EVENTS["value"].mask(EVENTS["variable"] == "nepi", rate))

    page = fill_form(open_app(bundle_path), CASE, set_rate(8))
    assert not get_displayed_risks(page)
    assert "infusion is mostly about 8" in get_page_html(page)
    assert get_displayed_risks(page.checkbox[0].check().run())
    assert not get_displayed_risks(fill_form(page, CASE, set_rate(9)))


def test_unusual_value_is_marked_and_doubtful_unit_needs_confirmation(bundle_path):
    page = fill_form(open_app(bundle_path), CASE.assign(preop_albumin=0.9), EVENTS)
    assert "See the warning" in get_page_text(page)
    fill_form(page, CASE.assign(duration_minutes=2), EVENTS[EVENTS["minute"] <= 2])
    assert "so its unit is in doubt. Check the value and its unit." in get_page_text(page)
    assert page.checkbox[0].label == "2 min is right"
    assert "in doubt" not in get_page_text(page.checkbox[0].check().run())


def test_score_of_unfinished_operation_is_not_called_a_risk(bundle_path):
    page = fill_form(open_app(bundle_path), CASE.drop(columns="duration_minutes"), EVENTS)
    text = get_page_text(page.select_slider[0].set_value(1).run())
    assert "Not a risk: the score at minute" in text
    assert "Minute 10: the score if surgery had ended then is" in text
    assert not any(phrase in text for phrase in ("the risk is", "Alert", "No alert", "in 1,000"))


def test_example_stays_marked_until_cleared(bundle_path):
    page = click_button(open_app(bundle_path), "Load an example")
    example_risks = get_displayed_risks(page)
    page.text_input(key="age-1").set_value("45").run()
    assert get_displayed_risks(page) not in ([], example_risks)
    assert '<span class="tag">Example</span>' in get_page_html(page)
    assert "made up" not in get_page_html(click_button(page, "Clear"))


def assess_case(bundle_path, case, events):
    from periop.app.assessment import CaseAssessment

    calculator = periop.load_bundle(bundle_path)
    return CaseAssessment(calculator, calculator.read_cases(case, events)[0])


@pytest.fixture(scope="module")
def sparse_assessment(demo_run):
    """The example under PRIME-MoE, without albumin, and without cuff pressures at minute 20."""
    from periop.deployment.example_case import build_example_case

    path = get_bundle_path(demo_run, "prime_moe")
    example = build_example_case(periop.load_bundle(path))
    case = pd.DataFrame([example.values]).drop(columns="preop_albumin")
    record = example.record.query("not (variable.str.startswith('nibp') and minute == 20)")
    return assess_case(path, case, record)


def test_waterfall_groups_blank_inputs_and_adds_up(sparse_assessment):
    from periop.app.waterfall import list_waterfall_steps

    attributions = sparse_assessment.explanation.attributions.set_index("variable")
    *known_steps, _, blank_step = steps = list_waterfall_steps(sparse_assessment, {})
    blank_labels = attributions["label"][["preop_albumin", "preop_lactate", "art_mbp"]]
    assert len(known_steps) == 10
    assert not {step.label for step in known_steps} & set(blank_labels)
    assert blank_step.label.endswith("blank or unrecorded inputs")
    total = attributions["attribution"]["baseline"] + sum(step.log_odds for step in steps)
    assert total == pytest.approx(logit(sparse_assessment.value), abs=0.05)


def test_heatmap_has_only_recorded_steps(sparse_assessment, monkeypatch):
    from periop.app import operation_view

    monkeypatch.setattr(operation_view, "_MAX_HEATMAP_ROW_COUNT", 1000)
    table = operation_view.build_heatmap_cells(sparse_assessment)
    assert table.columns.tolist() == ["Signal", "Minute", "Until minute", "Log odds"]
    cells = table.groupby("Signal")["Minute"]
    attributed = sparse_assessment.explanation.by_minute.query("attribution != 0")
    assert "Mean arterial pressure" in set(attributed["label"]) - cells.groups.keys()
    missing_minutes = np.setdiff1d(*map(cells.get_group, ("Heart rate", "Cuff mean pressure")))
    assert missing_minutes.tolist() == [20]


def test_button_answers_only_blank_questions(demo_run):
    page = open_app(get_bundle_path(demo_run, "logistic"))
    page.segmented_control(key="cancer-0").set_value(1).run()
    click_button(page, "Answer No to the rest")
    answers = [page.segmented_control(key=f"{name}-0").value for name in ("cancer", "copd")]
    assert answers == [1, 0]
    assert page.segmented_control(key="emergency-0").value is None
