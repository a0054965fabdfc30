"""Measure the gain of the series over baseline predictors, and of PRIME-MoE over simpler networks.

Run: python -m benchmarks.series_gain SITE DATA_ROOT OUTPUT_DIR [--outcome NAME] [--seed N]
Every arm has the same operations and the same cross-validation folds, which are pooled. Intervals
are from a paired bootstrap of patients. OUTPUT_DIR receives each case's risks.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.accuracy_tables import RESAMPLE_COUNT, format_estimate
from periop.core.parameters import load_parameters
from periop.evaluation.bootstrap import BootstrapSample, compute_difference_interval
from periop.evaluation.metrics import BootstrapMetrics
from periop.features.extraction import extract_features
from periop.features.predictors import resolve_predictors
from periop.harmonization.cohort import read_cohort
from periop.schema.mapping import load_mapping
from periop.sources.files import locate_files
from periop.training.cross_validation import combine_models, train_models
from periop.training.fold_preparation import prepare_folds
from periop.training.splits import make_splits

TABULAR_MODELS = ("additive", "xgboost", "logistic")
BASELINE, TOTALS = "Baseline", "Baseline and totals"
TABULAR_SERIES, DEFAULT = "Baseline, totals and series, no network", "Default ensemble"
PRIME_MOE, ONE_EXPERT, LSTM = "PRIME-MoE", "One expert", "LSTM"
COMPARISONS = (
    (DEFAULT, BASELINE),
    (TOTALS, BASELINE),
    (DEFAULT, TOTALS),
    (TABULAR_SERIES, TOTALS),
    (PRIME_MOE, LSTM),
    (PRIME_MOE, ONE_EXPERT),
)


class Experiment:
    """Fits models in the test folds of `splits`, with the `excluded_names` of `cohort` removed."""

    def __init__(self, cohort, splits, parameters, excluded_names=()):
        settings = parameters.predictors.model_copy(update={"exclude": tuple(excluded_names)})
        predictors = resolve_predictors([cohort], "end_of_surgery", settings)
        cases, self.parameters = cohort.study_cases, parameters
        self.features = extract_features(cases, cohort.events, predictors, parameters.features)
        self.folds = prepare_folds(
            self.features, cases["outcome"].to_numpy(), splits, predictors, parameters.preprocessing
        )
        self.tabular_fits = self.fit_models(TABULAR_MODELS, parameters.tabular)

    def fit_models(self, names, settings):
        """Fit the models `names` with `settings` in every fold."""
        return train_models(names, self.features, self.folds, settings, self.parameters.seed, "cpu")

    def predict_risks(self, name, *fits):
        """Return each case's held-out risk from the model `name` in `fits`, or their ensemble."""
        ensemble_names = (name,) if name == "ensemble" else ()
        risks = np.full(len(self.features), np.nan)
        for fitted_fold in combine_models(ensemble_names, self.folds, None, *fits).folds:
            rows = fitted_fold.prepared_fold.fold.test_indices
            risk_model = fitted_fold.build_risk_model(name)
            risks[rows] = risk_model.predict_risk(self.features.take_rows(rows))
        return risks


def predict_arms(cohort, parameters):
    """Return each arm's held-out risks for the study cases of `cohort`, under `parameters`."""
    splits = make_splits(
        cohort.study_cases, cohort.site, parameters.split, parameters.seed, has_series=True
    )
    splits = replace(splits, folds=tuple(f for f in splits.folds if f.is_first_repeat_test_fold))
    excluded_names_by_arm = {
        BASELINE: [name for name, v in cohort.variables.items() if v.known != "before"],
        TOTALS: [name for name, v in cohort.variables.items() if v.series],
        TABULAR_SERIES: [],
    }
    risks = {}
    for arm, excluded_names in excluded_names_by_arm.items():
        experiment = Experiment(cohort, splits, parameters, excluded_names)
        risks[arm] = experiment.predict_risks("ensemble", experiment.tabular_fits)
    networks = parameters.networks
    mixture_fits = experiment.fit_models(("prime_moe",), networks)
    risks[DEFAULT] = experiment.predict_risks("ensemble", experiment.tabular_fits, mixture_fits)
    risks[PRIME_MOE] = experiment.predict_risks("prime_moe", mixture_fits)
    for arm, name, settings in (
        (ONE_EXPERT, "prime_moe", networks.copy_with_overrides({"prime_moe.experts": 1})),
        (LSTM, "lstm", networks),
    ):
        risks[arm] = experiment.predict_risks(name, experiment.fit_models((name,), settings))
    return risks


def print_results(cases, risks):
    """Print Markdown tables of the arms' `risks` for `cases`, and of their paired differences."""
    outcome, patient_keys = cases["outcome"].to_numpy(), cases["patient_id"].rank("dense")
    sample = BootstrapSample.from_outcomes(outcome, patient_keys.to_numpy(), RESAMPLE_COUNT, seed=0)
    metrics = {arm: BootstrapMetrics(sample, values) for arm, values in risks.items()}
    print(f"{len(cases):,} operations of {patient_keys.max():,} patients, {outcome.sum():,} events")
    print("\n| Arm | AUROC | Average precision | Calibration slope |\n|---|---|---|---|")
    for arm, result in metrics.items():
        slope = result.calibration.compute_slope_and_intercept()["calibration_slope"]
        cells = [format_estimate([result.discrimination[name]]) for name in ("auroc", "auprc")]
        print(f"| {arm} |", " | ".join(cells), "|", format_estimate([slope], digits=2), "|")
    print("\n| Arm | Compared with | Gain in AUROC |\n|---|---|---|")
    for pair in COMPARISONS:
        first, second = (metrics[arm].discrimination["auroc"] for arm in pair)
        gain = format_estimate([first - second], compute_interval=compute_difference_interval)
        print("|", " | ".join(pair), "|", gain, "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site")
    parser.add_argument("data_root", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--outcome", default="site")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    parameters = load_parameters(
        seed=options.seed, cohort={"outcome": options.outcome}, split={"design": "cross_validation"}
    )
    source = locate_files(load_mapping(options.site), options.data_root)
    cohort = read_cohort(source, "end_of_surgery", parameters.cohort)
    risks = predict_arms(cohort, parameters)
    cases = cohort.study_cases.select("case_id", "patient_id", "outcome")
    options.output_dir.mkdir(parents=True, exist_ok=True)
    cases.hstack(pl.DataFrame(risks)).write_parquet(
        options.output_dir / f"{cohort.site.name}.{cohort.site.outcome}.{options.seed}.parquet"
    )
    print_results(cases, risks)


if __name__ == "__main__":
    main()
