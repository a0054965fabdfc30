"""The unscaled baseline values, which a model reads if it is an equation in original units."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from periop.features.extraction import Features


@dataclass(frozen=True)
class BaselineValues:
    """A view of the `row_indices` of `features`, whose numeric columns are `numeric_names`."""

    features: Features
    numeric_names: tuple[str, ...]
    row_indices: np.ndarray

    @classmethod
    def from_features(cls, features: Features, numeric_names: tuple[str, ...]) -> "BaselineValues":
        """Return a view of all rows of `features`, with `numeric_names`, that holds no series."""
        static_features = Features(
            features.numeric_values,
            features.string_columns,
            sequences=None,
            summaries=np.empty((len(features), 0, 0), np.float32),
            patient_keys=features.patient_keys,
        )
        return cls(static_features, numeric_names, np.arange(len(features)))

    def take_rows(self, row_indices: np.ndarray) -> "BaselineValues":
        """Return a view of its rows at `row_indices`."""
        return replace(self, row_indices=self.row_indices[row_indices])

    def select_columns(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Return each of `names`: floats with NaN for a missing value, or objects with None."""
        return {
            name: self.features.numeric_values[self.row_indices, self.numeric_names.index(name)]
            if name in self.numeric_names
            else self.features.string_columns[name].to_numpy().astype(object)[self.row_indices]
            for name in names
        }

    def get_patient_keys(self) -> np.ndarray:
        """Return the patient key of each row."""
        return self.features.get_patient_keys()[self.row_indices]
