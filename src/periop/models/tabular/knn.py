"""The k-nearest neighbours classifier."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from periop.core.parameters import TabularSettings
from periop.models.base import TrainingData
from periop.models.tabular.base import Hyperparameters, TabularModel, expand_parameter_grid
from periop.models.tabular.class_imbalance import compute_sample_weights
from periop.models.tabular.distances import iterate_squared_distances
from periop.preprocessing.preprocessor import ModelInputs

_TIE_TOLERANCE = 1e-8  # all equidistant neighbours vote, regardless of rounding error


@dataclass(frozen=True)
class KnnModel(TabularModel):
    """A k-nearest neighbours classifier, which stores its training cases."""

    stores_training_cases: ClassVar[bool] = True

    training_matrix: np.ndarray
    is_event: np.ndarray
    neighbour_count: int
    is_class_weighted: bool
    tie_tolerance: float = field(default_factory=lambda: _TIE_TOLERANCE)

    @classmethod
    def list_candidates(cls, settings: TabularSettings) -> list[Hyperparameters]:
        """Return the parameter grid of `settings.knn`."""
        return expand_parameter_grid(settings.knn)

    @classmethod
    def fit_candidate(
        cls,
        training_data: TrainingData[TabularSettings],
        row_indices: np.ndarray,
        hyperparameters: Hyperparameters,
    ) -> Self:
        """Store the `row_indices` of `training_data` and the k given in `hyperparameters`."""
        neighbour_count = min(hyperparameters["neighbours"], len(row_indices))
        is_class_weighted = compute_sample_weights(training_data, row_indices) is not None
        return cls(
            training_data.inputs.tabular[row_indices],
            training_data.outcome[row_indices] == 1,
            neighbour_count,
            is_class_weighted,
        )

    def predict(self, inputs: ModelInputs) -> np.ndarray:
        """Return the log odds among the neighbours of `inputs`.

        They are smoothed by one pseudo-count at the training event rate.
        """
        event_rate, log_odds = self.is_event.mean(), []
        for distances in iterate_squared_distances(inputs.tabular, self.training_matrix):
            radius = np.partition(distances, self.neighbour_count - 1)[
                :, [self.neighbour_count - 1]
            ]
            is_neighbour = distances <= radius + self.tie_tolerance
            event_counts = is_neighbour[:, self.is_event].sum(axis=1)
            non_event_counts = is_neighbour.sum(axis=1) - event_counts
            odds = (event_counts + event_rate) / (non_event_counts + 1 - event_rate)
            log_odds.append(np.log(odds))
        prior_log_odds = np.log(event_rate / (1 - event_rate))
        return np.concatenate(log_odds) - self.is_class_weighted * prior_log_odds

    @property
    def parameter_count(self) -> int:
        """The number of stored training cases."""
        return len(self.training_matrix)

    @property
    def method_description(self) -> str:
        """The selected k, for the report's Methods section."""
        return (
            f"A k-nearest neighbours classifier (k = {self.neighbour_count}, Euclidean distance)."
        )
