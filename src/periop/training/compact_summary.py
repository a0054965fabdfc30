"""The compact model's odds ratios and points table, and the table's held-out performance."""

import numpy as np
import polars as pl
from scipy.special import expit

from periop.core.privacy import MIN_PATIENT_COUNT
from periop.evaluation.bootstrap import BootstrapSample
from periop.evaluation.compact_summary import CompactSummary, compute_odds_ratios
from periop.evaluation.metrics import BootstrapMetrics
from periop.evaluation.rank_statistics import run_delong_test
from periop.features.extraction import compute_patient_keys
from periop.features.predictors import Predictors
from periop.models.equation.compact import CompactModel
from periop.models.equation.points import PointsTable, build_points_table
from periop.models.equation.terms import Equation, select_frame_columns
from periop.preprocessing.patient_statistics import has_min_patients
from periop.schema.cohort import Cohort
from periop.training.cross_validation import FittedFold, FittedFolds


def summarize_compact_model(
    cohort: Cohort, fitted_folds: FittedFolds, predictors: Predictors
) -> CompactSummary | None:
    """Summarize the compact model among `fitted_folds` of `cohort`, which reads `predictors`.

    The result is None if there is no such model, or it has no input.
    """
    fit = fitted_folds.final_fold.fit_results.get("compact")
    if fit is None or not isinstance(fit.model, CompactModel) or not fit.model.equation.terms:
        return None
    cases = cohort.study_cases
    equation, points, training = _build_fold_table(fitted_folds.final_fold, cases, predictors)
    columns, patient_keys = (
        select_frame_columns(training, equation.input_names),
        compute_patient_keys(training),
    )
    totals = pl.DataFrame({"total": points.compute_totals(columns), "patient": patient_keys})
    extremes = totals.group_by("patient").agg(low=pl.min("total"), high=pl.max("total"))
    odds_ratios = compute_odds_ratios(
        equation,
        fit.calibration.slope**2 * fit.model.covariance,
        predictors.variables,
        columns,
        training["outcome"].to_numpy(),
        patient_keys,
    )
    total_range = (
        int(extremes["low"].bottom_k(MIN_PATIENT_COUNT).to_numpy().max()),
        int(extremes["high"].top_k(MIN_PATIENT_COUNT).to_numpy().min()),
    )
    results = _compare_held_out(fitted_folds, cases, predictors)
    rare_terms = tuple(
        term
        for term in equation.terms
        if (term.missing or term.other_than)
        and not has_min_patients(patient_keys[term.multiply_factors(columns) > 0])
    )
    return CompactSummary(equation, odds_ratios, points, total_range, results, rare_terms)


def _build_fold_table(
    fitted_fold: FittedFold, cases: pl.DataFrame, predictors: Predictors
) -> tuple[Equation, PointsTable, pl.DataFrame]:
    """Return a fold's calibrated equation, its points table, and its fitted cases."""
    fit, fold = fitted_fold.fit_results["compact"], fitted_fold.prepared_fold.fold
    assert isinstance(fit.model, CompactModel)
    equation = fit.model.calibrate_equation(fit.calibration)
    # A single validation set is not fitted.
    training = cases[fold.train_indices].filter(
        (fold.inner_fold_ids != 0) | (fold.inner_fold_ids.max() > 0)
    )
    columns = select_frame_columns(training, equation.input_names)
    return equation, build_points_table(equation, predictors.variables, columns), training


def _compare_held_out(
    fitted_folds: FittedFolds, cases: pl.DataFrame, predictors: Predictors
) -> pl.DataFrame:
    """Return `CompactSummary.points_results`. Each fold of the first repeat has its own table."""
    tables = []
    for fitted_fold in fitted_folds.folds:
        fold = fitted_fold.prepared_fold.fold
        if fold.repeat > 1 or not len(fold.test_indices):
            continue
        equation, points, _ = _build_fold_table(fitted_fold, cases, predictors)
        test_cases = cases[fold.test_indices]
        columns = select_frame_columns(test_cases, equation.input_names)
        risks = {
            "equation": expit(equation.compute_log_odds(columns)),
            "points": points.look_up_risk(points.compute_totals(columns)),
        }
        full_risks = {name: np.full(len(test_cases), risk) for name, risk in risks.items()}
        tables.append(test_cases.select("patient_id", "outcome", **full_risks))
    held_out = pl.concat(tables).sort("patient_id")
    sample = BootstrapSample.from_outcomes(
        held_out["outcome"].to_numpy(), held_out["patient_id"].rle_id().to_numpy(), 0, 0
    )
    placements = {
        name: BootstrapMetrics(sample, held_out[name].to_numpy()).placements for name in risks
    }
    placements["difference"] = placements["points"] - placements["equation"]
    return pl.DataFrame(
        {"name": name, **run_delong_test(sample, values).estimate._asdict()}
        for name, values in placements.items()
    )
