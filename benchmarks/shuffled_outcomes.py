"""Run cardiac_paper on permuted outcomes. Run: python -m benchmarks.shuffled_outcomes

Leakage from test rows into selection, tuning or calibration would raise the mean AUROC above 0.5.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from periop.core.discrimination import compute_auroc
from periop.core.parameters import get_default_conf_directory, load_parameters
from periop.features.extraction import extract_features
from periop.features.predictors import resolve_predictors
from periop.harmonization.cohort import read_cohort
from periop.schema.mapping import load_mapping
from periop.sources.demonstration import prepare_demonstration
from periop.sources.files import locate_files
from periop.training.cross_validation import FittedFold, train_models
from periop.training.fold_preparation import PreparedFolds, prepare_fold
from periop.training.splits import make_splits


def compute_pooled_aurocs(cohort, predictors, features, parameters, seed):
    """Permute the outcome by `seed`, and return each model's AUROC over the pooled test folds."""
    outcome = np.random.default_rng(seed).permutation(cohort.study_cases["outcome"].to_numpy())
    cases = cohort.study_cases.with_columns(outcome=outcome)
    splits = make_splits(cases, cohort.site, parameters.split, seed, has_series=False)
    _final_fold, *folds = splits.folds
    prepared_folds = PreparedFolds(
        tuple(
            prepare_fold(features, outcome, fold, predictors, parameters.preprocessing)
            for fold in folds
        )
    )
    model_names, settings = parameters.models, parameters.tabular
    fold_results = train_models(model_names, features, prepared_folds, settings, seed, "cpu")
    risks = {name: np.empty(len(cases)) for name in model_names}
    for prepared_fold, fit_results in zip(prepared_folds.folds, fold_results.by_fold, strict=True):
        test_indices = prepared_fold.fold.test_indices
        for name in model_names:
            risk_model = FittedFold(prepared_fold, fit_results).build_risk_model(name)
            risks[name][test_indices] = risk_model.predict_risk(features.take_rows(test_indices))
    return {name: compute_auroc(outcome, risk) for name, risk in risks.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shuffles", type=int, default=12)
    parser.add_argument("--inner-folds", type=int, default=10)
    options = parser.parse_args()
    parameters_path = get_default_conf_directory() / "cardiac_paper" / "parameters.yml"
    overrides = yaml.safe_load(parameters_path.read_bytes())
    overrides["split"] |= {"repeats": 1, "inner_folds": options.inner_folds}
    parameters = load_parameters(**overrides)
    mapping = load_mapping(parameters.site, get_default_conf_directory())
    with tempfile.TemporaryDirectory() as data_root:
        source = locate_files(mapping, prepare_demonstration(mapping, Path(data_root)))
        cohort = read_cohort(source, parameters.prediction_time, parameters.cohort)
        predictors = resolve_predictors([cohort], parameters.prediction_time, parameters.predictors)
        features = extract_features(
            cohort.study_cases, cohort.events, predictors, parameters.features
        )
    results = pl.DataFrame(
        compute_pooled_aurocs(cohort, predictors, features, parameters, seed)
        for seed in range(options.shuffles)
    )
    for column in (*results, results.mean_horizontal().alias("all models")):
        standard_error = column.std() / np.sqrt(len(column))
        print(f"{column.name}: mean AUROC {column.mean():.3f}, standard error {standard_error:.3f}")


if __name__ == "__main__":
    main()
