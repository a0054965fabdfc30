"""Compare one `during_surgery` ensemble with an ensemble for each time alone, on PhysioNet 2012.

Run: python -m benchmarks.during_surgery DATA_ROOT OUT
Also times the bundle's trajectory against the length of the record.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from threadpoolctl import threadpool_limits

import periop
from benchmarks.timing import time_call
from periop.bundle.bundle import Bundle
from periop.core.discrimination import compute_auroc
from periop.core.parameters import load_parameters
from periop.features.extraction import extract_features
from periop.features.predictors import resolve_predictors
from periop.harmonization.cohort import read_cohort
from periop.inference.batch import locate_site_files
from periop.models.registry import resolve_models
from periop.training.cross_validation import combine_models, train_models
from periop.training.fold_preparation import prepare_folds
from periop.training.splits import make_splits
from tests.pipeline_runs import REPOSITORY_ROOT, build_run_arguments, run_kedro

SITE = "physionet2012"
LANDMARK_MINUTES = (360, 720, 1440, 2160)
END_MINUTE = 2880
RESAMPLE_COUNT = 1000
STEP_COUNTS = (12, 48, 168, 336)


def predict_with_separate_models(data_root, seed):
    """Train an `end_of_surgery` ensemble on the records cut at each time, and score set B."""
    parameters = load_parameters()
    cohort = read_cohort(locate_site_files(SITE, data_root), "end_of_surgery", parameters.cohort)
    cases = cohort.study_cases
    predictors = resolve_predictors([cohort], "end_of_surgery", parameters.predictors)
    splits = make_splits(cases, cohort.site, parameters.split, seed, has_series=True)
    models, tables = resolve_models(("ensemble",), predictors), []
    for minute in (*LANDMARK_MINUTES, END_MINUTE):
        cut_cases = cases.with_columns(duration_minutes=pl.lit(float(minute)))
        features = extract_features(cut_cases, cohort.events, predictors, parameters.features)
        outcome = cases["outcome"].to_numpy()
        folds = prepare_folds(features, outcome, splits, predictors, parameters.preprocessing)
        fits = [
            train_models(models.get_family_names(family), features, folds, settings, seed, "cpu")
            for family, settings in (
                ("mixture", parameters.networks),
                ("tabular", parameters.tabular),
            )
        ]
        model = combine_models(("ensemble",), folds, None, *fits).final_fold.build_risk_model(
            "ensemble"
        )
        rows = splits.folds[0].test_indices
        risk = model.predict_risk(features.take_rows(rows))
        tables.append(cases[rows].select("case_id", minute=float(minute), separate_risk=risk))
    return pl.concat(tables)


def print_accuracy(results_directory, separate):
    """Print each time's metrics in `results_directory`, and the paired gain over `separate`."""

    def read_results(name):
        landmarks, final = (
            pl.read_parquet(results_directory / f"{prefix}{name}.parquet")
            for prefix in ("landmark_", "")
        )
        tables = [landmarks, final.with_columns(minute=float(END_MINUTE))]
        return pl.concat(tables, how="diagonal").filter(model="ensemble")

    metrics, rng = read_results("metrics"), np.random.default_rng(0)
    pairs = read_results("predictions").join(separate, on=["case_id", "minute"])
    print("| Hours | AUROC | Separate model | Difference | Slope | Observed/expected |")
    for (minute,), rows in pairs.sort("minute", "case_id").group_by("minute", maintain_order=True):
        outcome, risks = rows["outcome"].to_numpy(), rows["risk", "separate_risk"].to_numpy()
        samples = [np.arange(len(rows)), *rng.integers(len(rows), size=(RESAMPLE_COUNT, len(rows)))]
        aurocs = np.array([[compute_auroc(outcome[s], r) for r in risks[s].T] for s in samples])
        gains = aurocs[:, 0] - aurocs[:, 1]
        low, high = np.quantile(gains[1:], [0.025, 0.975])
        cells = [f"{minute / 60:g}", *(f"{value:.3f}" for value in aurocs[0])]
        cells.append(f"{gains[0]:+.3f} ({low:+.3f} to {high:+.3f})")
        for metric in ("calibration_slope", "observed_expected"):
            row = metrics.filter(minute=minute, metric=metric).row(0, named=True)
            cells.append("{value:.2f} ({low:.2f} to {high:.2f})".format(**row))
        print(f"| {' | '.join(cells)} |")


def print_trajectory_times(bundle_path):
    """Time the trajectory of generated records of several lengths, against one prediction."""
    bundle = Bundle.load(bundle_path)
    # The duration limit follows the training range, which is raised here to time longer records.
    manifest = bundle.manifest.model_copy(update={"max_elapsed_minutes": 60.0 * STEP_COUNTS[-1]})
    calculator = periop.RiskCalculator(Bundle(manifest, bundle.risk_model))
    case = {"age": 70, "sex": "male", "height": 175, "weight": 80, "icu_type": "medical"}
    cases = pd.DataFrame([case | {"surgical_site": "other"}])
    rng = np.random.default_rng(0)
    print("| Time steps | Trajectory | Per step | Relative to one prediction |")
    for step_count in STEP_COUNTS:
        minutes = np.arange(0, 60 * step_count + 1, 10)
        means = {"hr": 85, "art_mbp": 80, "art_sbp": 120, "art_dbp": 60, "bt": 37}
        events = pd.DataFrame({name: rng.normal(m, 0.5, len(minutes)) for name, m in means.items()})
        events["minute"] = minutes
        assert calculator.trajectory(cases, events)["risk"].count() == step_count
        trajectory_ms, prediction_ms = (
            1000 * min(time_call(method, cases, events).wall_seconds for _ in range(20))
            for method in (calculator.trajectory, calculator.predict)
        )
        print(
            f"| {step_count} | {trajectory_ms:.0f} ms | {trajectory_ms / step_count:.2f} ms "
            f"| {trajectory_ms / prediction_ms:.1f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("out", type=Path, help="Results that are already there are reused.")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    data_root, output_directory = options.data_root.resolve(), options.out.resolve()
    overrides = {
        "site": SITE,
        "data_root": data_root,
        "output_dir": output_directory,
        "seed": options.seed,
        "prediction_time": "during_surgery",
        "models": "ensemble",
        "evaluation.landmark_minutes": "+".join(map(str, LANDMARK_MINUTES)),
        "compute.threads": 1,
    }
    run_kedro(build_run_arguments("full", REPOSITORY_ROOT / "conf", overrides))
    with threadpool_limits(1):
        separate_path = output_directory / f"separate_models_{options.seed}.parquet"
        if not separate_path.exists():
            predict_with_separate_models(data_root, options.seed).write_parquet(separate_path)
        print_accuracy(output_directory / "latest", pl.read_parquet(separate_path))
        print_trajectory_times(output_directory / "latest" / "bundle")


if __name__ == "__main__":
    main()
