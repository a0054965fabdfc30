"""The training distribution of each input, in a form that discloses no patient's values."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

import numpy as np
import polars as pl

from periop.core.configuration import FrozenModel
from periop.core.privacy import MIN_PATIENT_COUNT, find_shared_levels
from periop.features.extraction import compute_patient_keys
from periop.preprocessing.patient_statistics import average_nearest_patients, has_min_patients
from periop.preprocessing.static_encoder import compute_pooled_level_mask
from periop.schema.variables import Variable

_QUINTILES = (0.2, 0.4, 0.6, 0.8)


class InputProfile(FrozenModel):
    """The distribution of one input. A series has bins of case means and the range of all readings.

    No field rests on fewer than `MIN_PATIENT_COUNT` patients: a smaller group's fraction is 0.
    """

    missing_share: float
    # The fifth lowest and fifth highest patient's value, rounded outwards to two digits. None if
    # too few patients have the variable for the first to lie below the second.
    low: float | None = None
    high: float | None = None
    edges: tuple[float, ...] = ()  # between the bins of a number
    levels: tuple[str, ...] = ()  # of a category, without the rare ones
    shares: tuple[float, ...] = ()  # of the cases in each bin; drift is measured from these
    pooled_share: float = 0.0  # of the training cases whose level is recorded but not in `levels`

    def recompute_bin_fractions(self, values: pl.Series) -> "InputProfile":
        """Return a copy with the bin fractions of `values`. The last bin is for missing values."""
        _, counts = self._count_bins(values)
        return self._replace_bin_fractions(counts)

    def fit_bin_fractions(self, values: pl.Series, patient_keys: np.ndarray) -> "InputProfile":
        """Return a copy with the bin fractions of `values` that are safe to store.

        A bin with too few distinct `patient_keys` counts as empty.
        """
        bins, counts = self._count_bins(values)
        counts *= [has_min_patients(patient_keys[bins == index]) for index in range(len(counts))]
        return self._replace_bin_fractions(counts)

    def _count_bins(self, values: pl.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the bin index of each value, and the number of values in each bin."""
        if values.dtype == pl.String:
            last_value_bin = len(self.levels)
            bins = values.replace_strict(
                self.levels, range(last_value_bin), default=last_value_bin
            ).to_numpy()
        else:
            last_value_bin = len(self.edges)
            bins = np.searchsorted(self.edges, values.to_numpy())
        bins = np.where(values.is_null().to_numpy(), last_value_bin + 1, bins)
        return bins, np.bincount(bins, minlength=last_value_bin + 2)

    def _replace_bin_fractions(self, bin_counts: np.ndarray) -> "InputProfile":
        fractions = bin_counts / max(bin_counts.sum(), 1)
        return self.model_copy(update={"shares": tuple(fractions.round(5).tolist())})


def compute_case_values(
    cases: pl.DataFrame, events: pl.LazyFrame, variables: dict[str, Variable]
) -> pl.DataFrame:
    """Return a column for each of `variables`, with a row for each of `cases`.

    The value of a series is the mean of the case's readings in `events`.
    """
    return _pivot_case_values(cases, _aggregate_readings_by_case(cases, events), variables)


def profile_inputs(
    cases: pl.DataFrame, events: pl.LazyFrame, variables: dict[str, Variable]
) -> dict[str, InputProfile]:
    """Profile each of `variables` over the training `cases` and their `events`."""
    patient_keys = compute_patient_keys(cases)
    case_keys = cases.select("case_index", patient_key=patient_keys)
    readings = _aggregate_readings_by_case(cases, events).join(case_keys, on="case_index")
    profiles = {}
    for values in _pivot_case_values(cases, readings, variables):
        variable, is_missing = variables[values.name], values.is_null().to_numpy()
        recorded_values, recorded_keys = values.drop_nulls(), patient_keys[~is_missing]
        missing_share = _compute_disclosable_fraction(is_missing, patient_keys)
        fields: dict[str, Any] = {
            "missing_share": missing_share if has_min_patients(recorded_keys) else 1.0
        }
        if variable.kind == "category" and not variable.series:
            fields["levels"] = levels = tuple(find_shared_levels(values, cases["patient_id"]))
            fields["pooled_share"] = _compute_disclosable_fraction(
                compute_pooled_level_mask(values, levels), patient_keys
            )
        elif variable.kind != "text":
            extremes = pl.DataFrame(
                {"patient_key": recorded_keys, "low": recorded_values, "high": recorded_values}
            )
            if variable.series:
                extremes = readings.filter(variable=values.name)
            fields |= _compute_range_and_bin_edges(
                recorded_values.to_numpy(), recorded_keys, extremes
            )
        profiles[values.name] = InputProfile(**fields).fit_bin_fractions(values, patient_keys)
    return profiles


def refit_profiles(
    profiles: dict[str, InputProfile],
    cases: pl.DataFrame,
    events: pl.LazyFrame,
    variables: dict[str, Variable],
) -> dict[str, InputProfile]:
    """Return the `profiles` of `variables` with the bin fractions of `cases` and their `events`.

    A published equation's profiles have only levels, so their other fields are fitted too.
    """
    if unfitted := {name: variables[name] for name in profiles if not profiles[name].shares}:
        profiles = profiles | {
            name: profile.model_copy(update={"levels": profiles[name].levels})
            for name, profile in profile_inputs(cases, events, unfitted).items()
        }
    values, patient_keys = (
        compute_case_values(cases, events, variables),
        compute_patient_keys(cases),
    )
    return {name: p.fit_bin_fractions(values[name], patient_keys) for name, p in profiles.items()}


def _compute_disclosable_fraction(mask: np.ndarray, patient_keys: np.ndarray) -> float:
    return round(float(mask.mean()), 5) if has_min_patients(patient_keys[mask]) else 0.0


def _compute_range_and_bin_edges(
    values: np.ndarray, patient_keys: np.ndarray, extremes: pl.DataFrame
) -> dict[str, Any]:
    """Return `low`, `high` and `edges`. `extremes` has `patient_key`, `low` and `high` by case."""
    by_patient = extremes.group_by("patient_key").agg(pl.min("low"), pl.max("high"))
    if len(by_patient) < 2 * MIN_PATIENT_COUNT - 1:
        return {}
    quantiles = np.quantile(values, _QUINTILES)
    edges = (average_nearest_patients(quantile, values, patient_keys) for quantile in quantiles)
    return {
        "low": _round_to_two_significant_digits(
            by_patient["low"].sort()[MIN_PATIENT_COUNT - 1], ROUND_FLOOR
        ),
        "high": _round_to_two_significant_digits(
            by_patient["high"].sort()[-MIN_PATIENT_COUNT], ROUND_CEILING
        ),
        "edges": tuple(sorted({float(f"{edge:.3g}") for edge in edges})),
    }


def _aggregate_readings_by_case(cases: pl.DataFrame, events: pl.LazyFrame) -> pl.DataFrame:
    value = pl.col("value")
    return (
        events.filter(pl.col("case_index").is_in(cases["case_index"].implode()))
        .group_by("case_index", "variable")
        .agg(mean=value.cast(pl.Float64).mean().round(6), low=value.min(), high=value.max())
        .collect(engine="streaming")
        .cast({"variable": pl.String})
    )


def _pivot_case_values(
    cases: pl.DataFrame, readings: pl.DataFrame, variables: dict[str, Variable]
) -> pl.DataFrame:
    by_variable = readings.partition_by("variable", as_dict=True)

    def build_column(name: str) -> pl.Series:
        if not variables[name].series:
            return cases[name]
        rows = by_variable.get((name,), readings.clear())
        return cases.select("case_index").join(
            rows, on="case_index", how="left", maintain_order="left"
        )["mean"]

    return pl.DataFrame({name: build_column(name) for name in variables})


def _round_to_two_significant_digits(value: float, rounding_mode: str) -> float:
    return float(Context(prec=2, rounding=rounding_mode).create_decimal(f"{value:.7g}"))
