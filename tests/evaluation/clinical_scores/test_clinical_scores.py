import numpy as np
import pytest
from scipy.special import expit, logit

from periop.core.parameters import load_parameters
from periop.evaluation.clinical_scores.rcri import HISTORY_VARIABLES
from periop.evaluation.clinical_scores.registry import compute_site_scores
from periop.harmonization.cohort import read_cohort
from periop.schema.dictionary import load_dictionary
from periop.schema.mapping import load_mapping
from periop.sources.files import locate_files
from tests.evaluation.factories import make_cohort

HEALTHY_CASE = {
    "age": 25,
    "sex": "female",
    "asa": 1,
    "emergency": 0,
    "surgical_site": "musculoskeletal",
    "surgery_risk": 1,
    "cancer": 0,
    "preop_creatinine": 1.0,
    "preop_hb": 14.0,
    "high_rdw": 0,
} | dict.fromkeys(HISTORY_VARIABLES, 0)
CARDIAC_FLAGS = [
    *("extracardiac_arteriopathy", "poor_mobility", "previous_cardiac_surgery"),
    *("chronic_lung_disease", "active_endocarditis", "critical_preoperative_state"),
    *("insulin_diabetes", "ccs4_angina", "recent_infarction", "thoracic_aorta_surgery", "dialysis"),
]
CARDIAC_PROCEDURES = ["isolated_cabg", "single_non_cabg", "two", "three_or_more"]
CARDIAC_CASE = dict.fromkeys(CARDIAC_FLAGS, 0) | {
    "age": 60,
    "sex": "male",
    "cardiac_procedures": "isolated_cabg",
    "cardiac_urgency": "elective",
    "nyha": 1,
    "ejection_fraction": 60,
    "pulmonary_systolic_pressure": 25,
    "weight": 90,
    "preop_creatinine": 1.0,
}


def compute_scores(rows, prediction_time="end_of_surgery", **options):
    scores, skip_reasons = compute_site_scores(make_cohort(rows, **options), prediction_time)
    return {score.name: score for score in scores}, skip_reasons


def compute_score_values(score_name, *changes, base_case=HEALTHY_CASE):
    return compute_scores([base_case | change for change in changes])[0][score_name].values.tolist()


def test_sort_matches_worked_example_and_coefficients():
    high_risk = {"age": 70, "asa": 3, "emergency": 1, "surgery_risk": 3, "cancer": 1}
    assert compute_score_values(
        "sort", high_risk | {"surgical_site": "digestive"}
    ) == pytest.approx([0.1467], abs=5e-5)
    risks = compute_score_values(
        "sort", {"age": 64.9}, {"age": 80}, {"asa": 2}, {"asa": 4}, {"asa": 5}
    )
    assert logit(risks) + 7.366 == pytest.approx([0, 1.591, 0, 2.388, 4.081])


def test_s_mpm_points():
    assert compute_score_values("s_mpm", *({"asa": asa} for asa in range(1, 6))) == [0, 2, 4, 5, 6]
    assert compute_score_values("s_mpm", {"asa": 5, "surgery_risk": 3, "emergency": 1}) == [9]


def test_rcri_points():
    all_factors = dict.fromkeys(HISTORY_VARIABLES, 1) | {"surgery_risk": 3, "preop_creatinine": 2.1}
    changes = [{}, {"preop_creatinine": 2.0}, {"heart_failure": 1}, all_factors]
    assert compute_score_values("rcri", *changes) == [0, 0, 1, 6]


def test_cares_points():
    ages = [{"age": age} for age in (29, 30, 50, 75, 85)]
    assert compute_score_values("cares", *ages) == [0, 4, 7, 8, 10]
    anaemia = [{"preop_hb": hb} for hb in (10.9, 11, 12)] + [{"preop_hb": 12.9, "sex": "male"}]
    assert compute_score_values("cares", *anaemia) == [5, 2, 0, 2 + 2]
    high_risk = dict.fromkeys([*HISTORY_VARIABLES, "emergency", "high_rdw"], 1) | {
        "asa": 4,
        "surgery_risk": 2,
    }
    assert compute_score_values("cares", high_risk, {"asa": 3}) == [11 + 5 + 5 + 3 + 3 + 2, 7]


def test_euroscore_2_matches_published_example():
    binary_names = ["dialysis", "insulin_diabetes", "chronic_lung_disease", "ccs4_angina"]
    patient = {
        "age": 70,
        "sex": "female",
        "nyha": 3,
        "ejection_fraction": 25,
        "recent_infarction": 1,
    }
    (risk,) = compute_score_values(
        "euroscore_2", patient | dict.fromkeys(binary_names, 1), base_case=CARDIAC_CASE
    )
    assert logit(risk) == pytest.approx(-2.126358, abs=1e-6)
    assert round(100 * risk, 2) == 10.66


@pytest.mark.parametrize(
    ("change", "log_odds_increment"),
    [
        ({"age": 30}, 0),
        ({"age": 61.5}, 0.0285181),
        ({"preop_creatinine": 1.5}, 0.303553),  # a clearance of 80 × 90 / (72 × 1.5) = 67
        ({"preop_creatinine": 2.0}, 0.8592256),
        ({"ejection_fraction": 50}, 0.3150652),
        ({"ejection_fraction": 20}, 0.9346919),
        ({"pulmonary_systolic_pressure": 55}, 0.1788899),
        ({"cardiac_urgency": "salvage", "cardiac_procedures": "two"}, 1.362947 + 0.5521478),
    ],
)
def test_euroscore_2_bin_coefficients(change, log_odds_increment):
    expected = expit(-5.324537 + 0.0285181 + log_odds_increment)
    assert compute_score_values("euroscore_2", change, base_case=CARDIAC_CASE) == pytest.approx(
        [expected]
    )


def test_euroscore_2_and_rcri_match_clincalc():
    """The twelve cases cover every factor and bin. Expected values are from clincalc 0.4.0."""
    cardiac = [make_cardiac_case(n) for n in range(12)]
    percents = [1.08, 3.41, 3.32, 36.5, 9.08, 29.08, 57.17, 32.42, 17.94, 39.33, 32.66, 57.57]
    risks = np.array(compute_score_values("euroscore_2", *cardiac, base_case=CARDIAC_CASE))
    assert 100 * risks == pytest.approx(percents, abs=0.005)
    points = compute_score_values("rcri", *map(make_history_case, range(12)))
    assert points == [4, 1, 2, 1, 1, 4, 3, 3, 4, 3, 3, 2]


def make_cardiac_case(case_index):
    flags = {name: int((case_index + 1) * (k + 2) % 13 < 4) for k, name in enumerate(CARDIAC_FLAGS)}
    return flags | {
        "age": 45 + 4 * case_index,
        "sex": ["male", "female"][case_index % 2],
        "cardiac_procedures": CARDIAC_PROCEDURES[case_index % 4],
        "cardiac_urgency": ["elective", "urgent", "emergency", "salvage"][case_index // 3],
        "nyha": 1 + (case_index + case_index // 4) % 4,
        "ejection_fraction": [60, 40, 25, 15][(case_index // 2) % 4],
        "pulmonary_systolic_pressure": [25, 45, 70][case_index % 3],
        "creatinine_clearance": [100, 70, 30][case_index // 4],
    }


def make_history_case(case_index):
    flags = {
        name: int((case_index + 1) * (k + 2) % 13 < 6) for k, name in enumerate(HISTORY_VARIABLES)
    }
    return flags | {"surgery_risk": 1 + case_index % 3, "preop_creatinine": 1.55 + case_index / 10}


def test_surgical_apgar_uses_minima_and_total_loss_and_is_negated():
    records = [
        {"hr": [55, 90], "art_mbp": [70], "ebl": [100]},
        {"hr": [86], "art_mbp": [80], "nibp_mbp": [39], "ebl": [600, 401]},
        {"hr": [75], "nibp_mbp": [55, 60], "ebl": [601]},
        {"hr": [75], "ebl": [0]},
    ]
    events = [
        (case, 5 * index, name, value)
        for case, record in enumerate(records)
        for name, readings in record.items()
        for index, value in enumerate(readings)
    ]
    events += [(0, 1, "art_mbp", 25), (0, 2, "art_mbp", 72)]  # the line is zeroed for a moment
    scores, _ = compute_scores([HEALTHY_CASE] * 4, events=events)
    assert scores["surgical_apgar"].values == pytest.approx([-10, 0, -5, np.nan], nan_ok=True)
    scores, skip_reasons = compute_scores([HEALTHY_CASE] * 4, "before_surgery", events=events)
    assert "surgical_apgar" not in scores
    assert "end of surgery" in skip_reasons["Surgical Apgar"]


def test_score_is_nan_for_ineligible_or_incomplete_case():
    ineligible = [{"surgical_site": "cardiovascular"}, {"surgical_site": "central_nervous_system"}]
    ineligible += [{"age": 12}, {"asa": 6}, {"asa": None}]
    assert np.isnan(compute_score_values("sort", {}, *ineligible)).tolist() == [False] + [True] * 5
    incomplete = [dict.fromkeys(HISTORY_VARIABLES[:count]) for count in (0, 1, 3)]
    assert np.isnan(compute_score_values("rcri", *incomplete)).tolist() == [False, True, True]
    assert list(compute_scores([HEALTHY_CASE | CARDIAC_CASE])[0]) == ["euroscore_2"]


def test_missing_inputs_approximate_or_skip_score():
    assert not compute_scores([CARDIAC_CASE])[0]["euroscore_2"].is_approximated
    scores, skip_reasons = compute_scores([{"age": 50, "asa": 2, "emergency": 0, "sex": "male"}])
    assert scores["s_mpm"].is_approximated
    assert "surgical risk grade" in scores["s_mpm"].note
    assert "heart failure" in skip_reasons["CARES"]


def test_score_ignores_input_known_after_prediction_time():
    scores, _ = compute_scores([HEALTHY_CASE | {"cancer": 1}], availability={"cancer": "after"})
    assert scores["sort"].values == pytest.approx([expit(-7.366)])


def test_input_names_exist_in_dictionary_or_mappings():
    assert set(HEALTHY_CASE) <= {*load_dictionary(), *load_mapping("cares").variables}
    assert set(CARDIAC_CASE) <= {*load_dictionary(), *load_mapping("demo_cardiac").variables}


def test_cares_bins_match_published_mortality(open_data_root):
    cohort = read_cohort(
        locate_files(load_mapping("cares"), open_data_root), "auto", load_parameters().cohort
    )
    points = next(
        score.values
        for score in compute_site_scores(cohort, "before_surgery")[0]
        if score.name == "cares"
    )
    bin_indices, outcome = (
        np.digitize(points, [11, 21, 31, np.inf]),
        cohort.cases["outcome"].to_numpy(),
    )
    observed = [100 * outcome[bin_indices == index].mean() for index in range(4)]
    assert observed == pytest.approx([0, 0.2, 1.9, 11.5], rel=0.2, abs=0.05)
