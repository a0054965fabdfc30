"""The association between PRIME-MoE's routing weights and the surgical context."""

import numpy as np
import polars as pl
from scipy.stats import chi2_contingency

from periop.evaluation.recorder import EvaluationRecorder
from periop.evaluation.robustness import sample_one_case_per_patient
from periop.evaluation.study_outputs import join_case_columns
from periop.evaluation.subgroup_levels import (
    NOT_RECORDED,
    assign_subgroup_levels,
    iterate_shared_levels,
)
from periop.schema.cohort import Cohort


def record_expert_routing(
    recorder: EvaluationRecorder, routing_weights: pl.DataFrame, cohort: Cohort, seed: int
) -> None:
    """Record the router's weights by surgical category and ASA class, with chi-squared tests.

    Args:
        recorder: Has the site keys bound.
        routing_weights: `case_id`, `expert` and `weight`.
        cohort: The site of those cases.
        seed: Seed for sampling one case per patient.
    """
    by_case = routing_weights.sort("case_id", "expert").pivot(
        "expert", index="case_id", values="weight"
    )
    cases = join_case_columns(by_case, cohort)
    weights = by_case.drop("case_id").to_numpy().astype(np.float64)
    is_dominant = weights.argmax(axis=1)[:, None] == np.arange(weights.shape[1])
    # The chi-squared test assumes independent rows, so it uses one case per patient.
    is_sampled = np.zeros(len(cases), bool)
    patient_keys = cases["patient_id"].rank("dense").to_numpy()
    is_sampled[sample_one_case_per_patient(patient_keys, seed)] = True

    def record_level(variable: str, level: str, mask: np.ndarray) -> None:
        for expert in range(weights.shape[1]):
            recorder.add_row(
                "routing",
                variable=variable,
                level=level,
                expert=expert + 1,
                cases=mask.sum(),
                mean_weight=weights[mask, expert].mean(),
                dominant_share=is_dominant[mask, expert].mean(),
            )

    record_level("All", "All", np.ones(len(cases), bool))
    for variable, levels in assign_subgroup_levels(cohort, cases, ["surgical_site", "asa"]).items():
        table = []
        for level, mask in iterate_shared_levels(levels, cases["patient_id"]):
            record_level(variable, level, mask)
            if level != NOT_RECORDED:
                table.append(is_dominant[mask & is_sampled].sum(axis=0))
        counts = np.array(table, int).reshape(-1, weights.shape[1])
        recorder.add_row("routing_tests", variable=variable, **_run_chi_squared_test(counts))


def _run_chi_squared_test(contingency_table: np.ndarray) -> dict[str, float | None]:
    has_rows, has_columns = contingency_table.any(axis=1), contingency_table.any(axis=0)
    contingency_table = contingency_table[has_rows][:, has_columns]
    case_count = contingency_table.sum()
    if min(contingency_table.shape) < 2:
        undefined = dict.fromkeys(["chi_squared", "p_value", "cramers_v"])
        return {"cases": case_count, "degrees_of_freedom": 0, "sparse": False, **undefined}
    test = chi2_contingency(contingency_table, correction=False)
    return {
        "cases": case_count,
        "degrees_of_freedom": test.dof,
        # Cochran's rule: no expected count under 1, and at most a fifth under 5.
        "sparse": test.expected_freq.min() < 1 or np.mean(test.expected_freq < 5) > 0.2,
        "chi_squared": test.statistic,
        "p_value": test.pvalue,
        "cramers_v": np.sqrt(test.statistic / case_count / (min(contingency_table.shape) - 1)),
    }
