"""What the report prints of the compact model, and the computation of its odds ratios."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.stats import norm

from periop.core.thread_limits import limit_blas_to_one_thread
from periop.models.equation.points import PointsTable, list_input_values
from periop.models.equation.solver import Prior, estimate_covariance, fit_posterior_mode
from periop.models.equation.terms import Columns, Equation, Term
from periop.preprocessing.patient_statistics import has_min_patients
from periop.schema.variables import Variable

# Keeps the Hessian invertible where terms are collinear or separate the outcomes.
_UNPENALIZED_PRECISION = 1e-6
_MAX_ESTIMABLE_SE = 10  # of a log odds ratio; a larger one indicates separation


@dataclass(frozen=True)
class CompactSummary:
    """The compact model of a site's final fold.

    Attributes:
        equation: With its calibration applied.
        odds_ratios: The table of `compute_odds_ratios`.
        points: The integer points table.
        total_range: The lowest and the highest total that five training patients reached.
        points_results: The held-out AUROC by `name`: of the "equation", of the "points", and their
            paired "difference". It has `value`, `low` and `high`.
        rare_terms: The terms of a missing value or of any other level that apply to fewer than five
            training patients. The points table and the nomogram omit them.
    """

    equation: Equation
    odds_ratios: pl.DataFrame
    points: PointsTable
    total_range: tuple[int, ...]
    points_results: pl.DataFrame
    rare_terms: tuple[Term, ...]

    def is_rare(self, name: str, *, is_missing: bool) -> bool:
        """Return whether the input `name` is rarely missing or, if not `is_missing`, "other"."""
        return any(t.variable == name and t.missing == is_missing for t in self.rare_terms)


def compute_odds_ratios(
    equation: Equation,
    covariance: np.ndarray,
    variables: dict[str, Variable],
    columns: Columns,
    outcome: np.ndarray,
    patient_keys: np.ndarray,
) -> pl.DataFrame:
    """Compute the odds ratio of each knot, grade and level of each input against a reference.

    The reference is the knot or grade nearest the median, "no", or the most frequent level.

    Args:
        equation: A compact model's equation.
        covariance: The covariance of its coefficients.
        variables: The definitions of its inputs.
        columns: The values of the training cases.
        outcome: Their outcomes, to which the same terms are refitted without a penalty.
        patient_keys: Their patients, by which the refit's confidence intervals are clustered.

    Returns:
        The `variable`, the `index` and `reference_index` into `list_input_values` (-1 for a
        missing value), and the odds ratio of the `model` and of the `unpenalized` refit, each with
        `_low` and `_high` limits of a 95% Wald interval. Null is not estimable.
    """
    design = np.column_stack([equation.build_design_matrix(columns), np.ones(len(outcome))])
    scale = np.abs(design).max(axis=0).clip(min=1e-12)
    zeros = np.zeros(design.shape[1])
    prior = Prior(zeros, _UNPENALIZED_PRECISION * np.eye(len(zeros)), zeros > 0)
    with limit_blas_to_one_thread():
        refit = fit_posterior_mode(design / scale, outcome, prior, zeros)
        refit_covariance = estimate_covariance(design / scale, outcome, refit, patient_keys)
    naive_covariance, rows = np.linalg.inv(refit.precision), []
    for name in equation.input_names:
        values = list_input_values(equation, name, variables[name])
        reference_index = 0
        is_own = np.array([term.variable == name for term in equation.terms])
        if variables[name].is_numeric and variables[name].kind != "flag":
            reference_index = int(np.abs(values - np.nanmedian(columns[name])).argmin())
        values = np.append(values, np.array([None if values.dtype == object else np.nan]))
        term_values = np.zeros((len(values), len(equation.terms)))
        term_values[:, is_own] = np.transpose(
            [term.evaluate(values) for term in equation.terms if term.variable == name]
        )
        for index, contrast in enumerate(term_values - term_values[reference_index]):
            if index == reference_index or not all(
                has_min_patients(patient_keys[design[:, column] != 0])
                for column in np.flatnonzero(contrast)
            ):
                continue
            scaled = np.r_[contrast, 0] / scale
            row = {
                "variable": name,
                "index": index if index < len(values) - 1 else -1,
                "reference_index": reference_index,
            }
            row |= _compute_wald_interval("model", contrast, equation.coefficients, covariance)
            if scaled @ naive_covariance @ scaled < _MAX_ESTIMABLE_SE**2:
                row |= _compute_wald_interval("unpenalized", scaled, refit.mode, refit_covariance)
            rows.append(row)
    estimates = [
        f"{kind}{suffix}" for kind in ("model", "unpenalized") for suffix in ("", "_low", "_high")
    ]
    schema = {"variable": pl.String, "index": pl.Int64, "reference_index": pl.Int64}
    return pl.DataFrame(rows, schema | dict.fromkeys(estimates, pl.Float64))


def _compute_wald_interval(
    name: str, contrast: np.ndarray, coefficients: np.ndarray, covariance: np.ndarray
) -> dict[str, float]:
    margin = norm.ppf(0.975) * np.sqrt(max(contrast @ covariance @ contrast, 0))
    values = np.exp(contrast @ coefficients + np.array([0, -margin, margin])).tolist()
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
