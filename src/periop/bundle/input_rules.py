"""Limits on missing inputs, unseen levels and series coverage, fitted on the training cases."""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from periop.bundle.profiles import InputProfile
from periop.core.configuration import FrozenModel
from periop.features.extraction import Features
from periop.features.predictors import Predictors
from periop.harmonization.plan import DURATION_COLUMN
from periop.schema.variables import Variable, format_value_key

# An input that most cases lack, such as a blood gas, gets no missingness weight.
_MAX_ROUTINE_INPUT_MISSING_FRACTION = 0.5
_MIN_MISSING_FRACTION = 0.01  # bounds the weight of an input that was never missing
_TAIL_FRACTION = 0.003  # of the training cases that lie beyond each fitted limit
_MIN_MISSING_WEIGHT_LIMIT = 0.2
_MAX_COVERAGE_LIMIT = 0.9
_MIN_OTHER_LEVEL_FRACTION = 0.01
_MIN_JOINTLY_MISSING_COUNT = 20
_MAX_FITTING_CASE_COUNT = 20_000
# For a bundle of format 1, which stores only the profiles.
_FALLBACK_MISSING_WEIGHT_LIMITS, _FALLBACK_MIN_JOINTLY_MISSING_COUNT = (0.5, 0.7), 500
_FALLBACK_COVERAGE, _FALLBACK_SPAN = 0.5, 0.75


class Completeness(NamedTuple):
    """The recorded inputs and the series coverage of each case."""

    is_recorded: np.ndarray  # cases × the names of `list_input_names`
    bin_counts: np.ndarray  # the bins of the time grid, from the start to the last minute
    covered_bin_counts: np.ndarray  # those with any reading
    spanned_bin_counts: np.ndarray  # those from the first reading to the last
    series_bin_counts: np.ndarray  # cases × `Predictors.series`: those with a reading of each


def list_input_names(predictors: Predictors) -> list[str]:
    """Return the variables of `predictors` in the column order of `Completeness.is_recorded`."""
    return [
        *predictors.numeric_variables,
        *predictors.categorical_variables,
        *predictors.text_variables,
        *predictors.series,
    ]


def measure_completeness(
    features: Features, last_minutes: np.ndarray, predictors: Predictors
) -> Completeness:
    """Measure which of `predictors` each case in `features` has, and its series coverage.

    `last_minutes` is the end of each case's time grid, in minutes from the start of surgery.
    """
    string_columns = (
        features.string_columns[name]
        for name in (*predictors.categorical_variables, *predictors.text_variables)
    )
    blocks = [~np.isnan(features.numeric_values)]
    blocks += [
        np.array([value is not None for value in column.to_list()])[:, None]
        for column in string_columns
    ]
    bin_counts = np.ceil(np.fmax(last_minutes / predictors.step_minutes, 1))
    if (sequences := features.sequences) is None:
        no_bins = np.zeros((len(features), 0), np.int32)
        return Completeness(np.hstack(blocks), bin_counts, 0 * bin_counts, 0 * bin_counts, no_bins)
    starts, ends = sequences.offsets[:-1], sequences.offsets[1:]
    if prefixes := features.prefixes:
        starts = starts[prefixes.sequence_indices]
        ends = starts + prefixes.bin_counts
    if features.progress:  # a causal grid keeps every bin, and has one more for minute 0
        bin_counts = np.maximum(ends - starts - 1, 1)
    observed = sequences.observed[:, : len(predictors.series)]
    totals = np.zeros((len(observed) + 1, observed.shape[1]), np.int32)
    observed.cumsum(axis=0, dtype=np.int32, out=totals[1:])
    series_bins = totals[ends] - totals[starts]
    # A setting from before the start still applies, although no bin has a reading of it.
    is_setting = np.array([v.kind == "setting" for v in predictors.series.values()])
    first_values = sequences.values[starts, : observed.shape[1]]
    blocks.append((series_bins > 0) | (is_setting & ~np.isnan(first_values)))
    covered_bins = np.flatnonzero(observed.any(axis=1))
    first, end = np.searchsorted(covered_bins, [starts, ends])
    covered_minutes = np.r_[sequences.minutes[covered_bins], 0]
    span_minutes = covered_minutes[end - 1] - covered_minutes[first]
    spans = ((span_minutes / predictors.step_minutes).round() + 1) * (end > first)
    return Completeness(np.hstack(blocks), bin_counts, end - first, spans, series_bins)


def measure_training_completeness(
    cases: pl.DataFrame, features: Features, row_indices: np.ndarray, predictors: Predictors
) -> Completeness:
    """Measure `predictors` in a sample of the `row_indices` of `cases` and of their `features`."""
    sample_indices = row_indices[:: -(-len(row_indices) // _MAX_FITTING_CASE_COUNT)]
    durations = cases[DURATION_COLUMN].to_numpy()[sample_indices]
    return measure_completeness(features.take_rows(sample_indices), durations, predictors)


def compute_missingness_weights(
    profiles: Mapping[str, InputProfile], predictors: Predictors
) -> np.ndarray:
    """Weight each of `predictors` by the negative logarithm of its missing fraction in `profiles`.

    Returns:
        An array of `list_input_names` × (static, series). Each column sums to 1, or to 0 if it
        has no routinely recorded input.
    """
    weights = np.zeros((len(names := list_input_names(predictors)), 2))
    for index, name in enumerate(names):
        variable, profile = predictors.variables[name], profiles.get(name)
        is_dose = variable.series and variable.kind in ("rate", "amount", "flag")  # none was given
        if profile and profile.missing_share < _MAX_ROUTINE_INPUT_MISSING_FRACTION and not is_dose:
            missing_fraction = max(profile.missing_share, _MIN_MISSING_FRACTION)
            weights[index, int(variable.series)] = -np.log(missing_fraction)
    return weights / np.fmax(weights.sum(axis=0), 1e-9)


class InputRules(FrozenModel):
    """Limits that nearly all of the training cases meet. docs/scoring.md has the rules."""

    # For the static inputs, then for the series. See `compute_missingness_weights`.
    max_blank_weights: tuple[float, ...]
    paired_inputs: tuple[tuple[str, ...], ...]  # a grade and a measurement, only missing together
    unseen_values: dict[str, tuple[str, ...]]  # the grades and listed categories that no case had
    open_categories: tuple[str, ...]  # variables whose unlisted levels are common, and are pooled
    min_coverage: float  # the fraction of an operation's bins that have a reading
    min_series_coverage: dict[str, float]  # the same for each measurement, where it is recorded
    min_span: float  # the fraction of its bins that lie from the first reading to the last

    @classmethod
    def fit(
        cls,
        training_cases: pl.DataFrame,
        completeness: Completeness,
        profiles: Mapping[str, InputProfile],
        predictors: Predictors,
    ) -> Self:
        """Fit the rules on `training_cases` and their `completeness`.

        The rules cover the variables of `predictors` that have `profiles`.
        """
        input_weights = compute_missingness_weights(profiles, predictors)
        missing_weights = ~completeness.is_recorded @ input_weights
        missing_limits = np.quantile(missing_weights, 1 - _TAIL_FRACTION, axis=0, method="higher")
        variables = {name: predictors.variables[name] for name in profiles}
        series_coverage = {
            name: _find_coverage_limit(bins / completeness.bin_counts)
            for name, bins in zip(predictors.series, completeness.series_bin_counts.T, strict=True)
            if name in variables and variables[name].kind == "measurement"
        }
        return cls(
            max_blank_weights=tuple(
                np.ceil(100 * missing_limits.clip(_MIN_MISSING_WEIGHT_LIMIT)) / 100
            ),
            paired_inputs=tuple(
                (first, second)
                for first, second in _list_candidate_pairs(variables)
                if training_cases[first].null_count() >= _MIN_JOINTLY_MISSING_COUNT
                and training_cases[first].is_null().equals(training_cases[second].is_null())
            ),
            unseen_values={
                name: tuple(
                    format_value_key(v) for v in values if not (training_cases[name] == v).any()
                )
                for name, variable in variables.items()
                if (values := _list_discrete_values(variable))
            },
            open_categories=tuple(
                name
                for name in sorted(variables.keys() & predictors.categorical_variables.keys())
                if (~training_cases[name].is_in(profiles[name].levels)).sum()
                > _MIN_OTHER_LEVEL_FRACTION * len(training_cases)
            ),
            min_coverage=_find_coverage_limit(
                completeness.covered_bin_counts / completeness.bin_counts
            ),
            min_span=_find_coverage_limit(
                completeness.spanned_bin_counts / completeness.bin_counts, 2 * _TAIL_FRACTION
            ),
            min_series_coverage={name: limit for name, limit in series_coverage.items() if limit},
        )

    @classmethod
    def from_profiles(
        cls, profiles: Mapping[str, InputProfile], predictors: Predictors, case_count: int
    ) -> Self:
        """Return the fixed fallbacks for a bundle that stores no rules.

        They depend only on its `profiles`, its `predictors` and its training `case_count`.
        """
        variables = {name: predictors.variables[name] for name in profiles}
        missing_fractions = {name: profile.missing_share for name, profile in profiles.items()}
        pooled_fractions = {
            n: profiles[n].shares[-2] for n in profiles if n in predictors.categorical_variables
        }
        is_monitored = any(
            v.series
            and v.kind == "measurement"
            and v.group != "lab"
            and missing_fractions[name] < 0.5
            for name, v in variables.items()
        )

        def is_unseen(name: str, value: float | str) -> bool:
            profile = profiles[name]
            if isinstance(value, str):
                return value not in profile.levels and not pooled_fractions[name]
            return profile.low is not None and not profile.low <= value <= (profile.high or 0)

        return cls(
            max_blank_weights=_FALLBACK_MISSING_WEIGHT_LIMITS,
            paired_inputs=tuple(
                (first, second)
                for first, second in _list_candidate_pairs(variables)
                if missing_fractions[first]
                == missing_fractions[second]
                >= _FALLBACK_MIN_JOINTLY_MISSING_COUNT / case_count
            ),
            unseen_values={
                name: tuple(format_value_key(value) for value in values if is_unseen(name, value))
                for name, variable in variables.items()
                if (values := _list_discrete_values(variable))
            },
            open_categories=tuple(
                n
                for n, fraction in pooled_fractions.items()
                if fraction > _MIN_OTHER_LEVEL_FRACTION
            ),
            min_coverage=_FALLBACK_COVERAGE * is_monitored,
            min_span=_FALLBACK_SPAN * is_monitored,
            min_series_coverage={},
        )

    @classmethod
    def create_permissive(cls, predictors: Predictors) -> Self:
        """Return rules that set no limit on `predictors`, for a model without training data."""
        return cls(
            max_blank_weights=(1, 1),
            paired_inputs=(),
            unseen_values=dict.fromkeys(predictors.categorical_variables, ()),
            open_categories=(),
            min_coverage=0,
            min_series_coverage={},
            min_span=0,
        )

    def widen_limits(self, local_rules: Self) -> Self:
        """Return rules that also admit the cases on which `local_rules` were fitted."""
        return self.model_copy(
            update={
                "max_blank_weights": tuple(
                    map(max, self.max_blank_weights, local_rules.max_blank_weights)
                ),
                "open_categories": tuple(
                    sorted({*self.open_categories, *local_rules.open_categories})
                ),
                "min_coverage": min(self.min_coverage, local_rules.min_coverage),
                "min_span": min(self.min_span, local_rules.min_span),
                "min_series_coverage": {
                    name: min(limit, local_rules.min_series_coverage.get(name, 0))
                    for name, limit in self.min_series_coverage.items()
                },
            }
        )


def _find_coverage_limit(coverage: np.ndarray, tail_fraction: float = _TAIL_FRACTION) -> float:
    """Return a low quantile of the nonzero `coverage`, rounded down to a multiple of 0.05."""
    if not coverage.any():
        return 0.0
    limit = np.quantile(coverage[coverage > 0], tail_fraction, method="lower")
    return min(float(np.floor(20 * limit) / 20), _MAX_COVERAGE_LIMIT)


def _list_discrete_values(variable: Variable) -> list[float | str]:
    """Return the values of a static categorical or short ordinal variable."""
    return [] if variable.series else [*variable.categories, *variable.discrete_grades]


def _list_candidate_pairs(variables: Mapping[str, Variable]) -> list[tuple[str, str]]:
    """Return the pairs of variables of which one may be a grade of the other."""
    static_names = [name for name, variable in variables.items() if not variable.series]
    return [
        (first, second)
        for first, second in combinations(static_names, 2)
        if {variables[first].kind, variables[second].kind} == {"ordinal", "measurement"}
    ]
