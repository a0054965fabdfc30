"""Encoding of the static numeric and categorical variables, with missing-value indicators."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from periop.core.parameters import PreprocessingSettings
from periop.core.privacy import find_shared_levels
from periop.features.extraction import Features
from periop.features.predictors import Predictors
from periop.preprocessing.matching_imputer import MatchingImputer
from periop.preprocessing.patient_statistics import has_min_patients
from periop.preprocessing.scaling import Scaler
from periop.schema.variables import RiskDirection

_ASA_THRESHOLDS = (3, 4)


@dataclass(frozen=True)
class StaticEncoder:
    """Converts the static numeric and categorical variables to one scaled matrix."""

    numeric_names: tuple[str, ...]  # of the columns of `Features.numeric_values`
    numeric_risk_directions: tuple[RiskDirection | None, ...]
    selected_columns: np.ndarray  # the columns that are used
    missing_indicator_columns: np.ndarray  # the columns that get an indicator of being missing
    levels: dict[str, tuple[str | None, ...]]  # None is the level of a missing value
    pooled_variables: tuple[str, ...]  # those with one indicator for all levels outside `levels`
    imputer: MatchingImputer | None
    asa_thresholds: tuple[int, ...]  # an indicator column marks `asa >= threshold` for each
    scaler: Scaler | None = None

    @classmethod
    def fit(
        cls, features: Features, predictors: Predictors, settings: PreprocessingSettings
    ) -> "StaticEncoder":
        """Fit on every row of `features`, for the static `predictors`, as `settings` specifies."""
        patient_keys, is_missing = features.get_patient_keys(), np.isnan(features.numeric_values)
        row_count, missing_counts = len(features), is_missing.sum(axis=0)
        max_missing_fraction, strings = settings.max_missing_share, features.string_columns
        is_usable = (missing_counts < row_count) & (
            missing_counts / row_count <= max_missing_fraction
        )
        levels = {
            name: _find_levels(strings[name], patient_keys)
            for name in predictors.categorical_variables
            if strings[name].null_count() / row_count <= max_missing_fraction
        }
        pooled_variables = tuple(
            name
            for name in levels
            if has_min_patients(
                patient_keys[compute_pooled_level_mask(strings[name], levels[name])]
            )
        )
        needs_indicator = [has_min_patients(patient_keys[rows]) for rows in is_missing.T]
        is_matching = settings.imputation == "matching"
        arguments = (
            tuple(predictors.numeric_variables),
            tuple(variable.worse for variable in predictors.numeric_variables.values()),
            np.flatnonzero(is_usable),
            np.flatnonzero(is_usable & np.array(needs_indicator, bool)),
            levels,
            pooled_variables,
            MatchingImputer.fit(features.numeric_values, patient_keys) if is_matching else None,
            _ASA_THRESHOLDS,
        )
        unscaled = cls(*arguments).transform(features)
        scaler = Scaler.fit(unscaled, patient_keys, tame_extremes=settings.tame_extremes)
        return cls(*arguments, scaler)

    @cached_property
    def column_variables(self) -> tuple[str, ...]:
        """The source variable of each output column."""
        return (
            *(
                self.numeric_names[column]
                for column in (*self.selected_columns, *self.missing_indicator_columns)
            ),
            *(name for name in self.levels for _ in range(self._count_columns(name))),
            *("asa" for _ in self.asa_thresholds if "asa" in self.numeric_names),
        )

    @property
    def risk_directions(self) -> tuple[RiskDirection | None, ...]:
        """The risk direction of each output column; None where it is unknown."""
        numeric = [self.numeric_risk_directions[column] for column in self.selected_columns]
        directions = dict(zip(self.numeric_names, self.numeric_risk_directions, strict=True))
        asa = [directions["asa"] for _ in self.asa_thresholds if "asa" in directions]
        indicator_count = len(self.column_variables) - len(numeric) - len(asa)
        return (*numeric, *[None] * indicator_count, *asa)

    def transform(self, features: Features) -> np.ndarray:
        """Return the static variables of `features` as a float32 matrix, cases × columns."""
        numeric_values = features.numeric_values
        if self.imputer:
            numeric_values = self.imputer.transform(numeric_values)
        blocks = [
            numeric_values[:, self.selected_columns],
            np.isnan(features.numeric_values[:, self.missing_indicator_columns]),
        ]
        for name, levels in self.levels.items():
            code_by_level = {None: -1} | {level: i for i, level in enumerate(levels)}
            values = features.string_columns.get_column(name).to_list()
            codes = np.array([code_by_level.get(value, len(levels)) for value in values])
            blocks.append(codes[:, None] == np.arange(self._count_columns(name)))
        if "asa" in self.numeric_names:  # risk is far from linear in the ASA class
            blocks.append(
                numeric_values[:, [self.numeric_names.index("asa")]] >= self.asa_thresholds
            )
        matrix = np.concatenate(blocks, axis=1, dtype=np.float32)
        return self.scaler.transform(matrix) if self.scaler else matrix

    def _count_columns(self, variable_name: str) -> int:
        return len(self.levels[variable_name]) + (variable_name in self.pooled_variables)


def compute_pooled_level_mask(values: pl.Series, levels: tuple[str | None, ...]) -> np.ndarray:
    """Return a mask of the `values` that are recorded but not among `levels`."""
    is_listed = values.is_in(pl.Series(levels, dtype=pl.String).implode())
    return (~is_listed).fill_null(False).to_numpy()


def _find_levels(values: pl.Series, patient_keys: np.ndarray) -> tuple[str | None, ...]:
    """Return the levels that enough patients share, starting with None if enough lack a value."""
    missing_level = [None] * has_min_patients(patient_keys[values.is_null().to_numpy()])
    return (*missing_level, *find_shared_levels(values, pl.Series(patient_keys)))
