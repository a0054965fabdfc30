"""The attributions of sampled patients with the rank of each value, for a beeswarm plot."""

import numpy as np
import polars as pl

from periop.core.privacy import find_shared_levels
from periop.explanation.attribution import Attribution
from periop.explanation.specification import get_statistic_names
from periop.features.extraction import Features
from periop.features.predictors import ELAPSED_TIME_VARIABLE, Predictors
from periop.preprocessing.preprocessor import ModelInputs

_RANK_GROUP_COUNT = 5


def tabulate_attributions(
    attribution: Attribution, inputs: ModelInputs, sample: Features, predictors: Predictors
) -> pl.DataFrame:
    """Return the table `StudyExplanations.sample_attributions`, from each patient's first case.

    Args:
        attribution: The attributions of `inputs`. Each variable's are centred on their mean, which
            makes the terms of a regression its SHAP values.
        inputs: The preprocessed `sample`.
        sample: The cases, whose values are ranked. A series is ranked by its mean or total.
        predictors: The variables of `sample`.
    """
    patient_keys = sample.get_patient_keys()
    rows = np.sort(np.unique(patient_keys, return_index=True)[1])
    values = dict(zip(predictors.numeric_variables, sample.numeric_values.T, strict=True))
    if predictors.all_series:
        statistics = get_statistic_names(sample, predictors)
        for index, (name, variable) in enumerate(predictors.all_series.items()):
            statistic = "sum" if variable.kind == "amount" and "sum" in statistics else "mean"
            if variable.is_numeric:
                values[name] = sample.summaries[:, index, statistics.index(statistic)]
    if sample.progress:
        values[ELAPSED_TIME_VARIABLE] = sample.progress.minutes
    labels = dict(predictors.labels)
    for name, variable in predictors.categorical_variables.items():
        strings = sample.string_columns[name]
        if len(levels := find_shared_levels(strings, pl.Series(patient_keys))) == 2:
            codes = strings.replace_strict(levels, [0.0, 1.0], default=None)
            values[name] = codes.to_numpy()
            labels[name] += f": {variable.format_value(levels[1])}"

    names, attributions = attribution.aggregate_by_variable(inputs)
    unordered = np.full(len(sample), np.nan)
    ranks = [_compute_value_ranks(values.get(name, unordered)[rows]) for name in names]
    table = {
        "method": attribution.method,
        "variable": np.repeat(names, len(rows)),
        "label": np.repeat([labels[name] for name in names], len(rows)),
        "attribution": (attributions[rows] - attributions[rows].mean(axis=0)).T.ravel(),
        "value_rank": np.concatenate(ranks),
    }
    return pl.DataFrame(table).fill_nan(None)


def _compute_value_ranks(values: np.ndarray) -> np.ndarray:
    """Map `values` to evenly spaced ranks from 0 to 1: of their levels, or of their quintiles."""
    is_observed, ranks = ~np.isnan(values), np.full(len(values), np.nan)
    levels, groups, counts = np.unique(values[is_observed], return_inverse=True, return_counts=True)
    if len(levels) > _RANK_GROUP_COUNT:
        midranks = (counts.cumsum() - counts / 2) / counts.sum()
        # A level that spans several quintiles, as a rare dose's zero does, is a group of its own.
        is_dominant = counts > counts.sum() / 2
        keys = np.floor(_RANK_GROUP_COUNT * midranks) + 2 * is_dominant.cumsum() - is_dominant
        groups = np.unique(keys, return_inverse=True)[1][groups]
    if len(levels):
        ranks[is_observed] = groups / max(groups.max(), 1)
    return ranks
