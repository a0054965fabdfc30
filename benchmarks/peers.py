"""Peer models from other libraries, and the worker that fits them to exported arrays.

`benchmarks.accuracy` runs the worker: python -m benchmarks.peers QUEUE_FILE CPU_MINUTES
It imports nothing from periop, so it can run in an environment of its own, which has
`pip install "autogluon.tabular[lightgbm,catboost,xgboost]" interpret-core pypots`.

Each `fit_*` function takes the `arrays` of one fold, which hold periop's preprocessed training
rows, and returns a function from `test_inputs` to risks.
"""

import json
import logging
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.timing import time_call

logger = logging.getLogger("peers")


def fit_ridge(arrays, inverse_penalties, max_iter):
    """Fit ridge logistic regression, selecting among `inverse_penalties` on the inner folds."""
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import PredefinedSplit

    model = LogisticRegressionCV(
        Cs=inverse_penalties,
        cv=PredefinedSplit(arrays["inner_fold_ids"]),
        scoring="neg_log_loss",
        max_iter=max_iter,
    )
    model.fit(arrays["inputs"], arrays["outcome"])
    return lambda inputs: model.predict_proba(inputs)[:, 1]


def fit_tuned_xgboost(arrays, trial_count, fold_count, max_bin, distributions):
    """Fit the best of `trial_count` draws from `distributions`, by `fold_count` inner folds."""
    from scipy import stats
    from sklearn.model_selection import PredefinedSplit, RandomizedSearchCV
    from xgboost import XGBClassifier

    seed = int(arrays["seed"])
    search = RandomizedSearchCV(
        XGBClassifier(max_bin=max_bin, random_state=seed, n_jobs=1),
        {key: getattr(stats, name)(*limits) for key, (name, *limits) in distributions.items()},
        n_iter=trial_count,
        scoring="neg_log_loss",
        cv=PredefinedSplit(arrays["inner_fold_ids"] % fold_count),
        random_state=seed,
    )
    search.fit(arrays["inputs"], arrays["outcome"])
    return lambda inputs: search.predict_proba(inputs)[:, 1]


def fit_autogluon(arrays, fold_count, eval_metric, hyperparameters):
    """Fit AutoGluon's weighted ensemble of `hyperparameters`, each bagged on `fold_count` folds."""
    import pandas as pd
    from autogluon.tabular import TabularPredictor

    def build_frame(inputs):
        return pd.DataFrame(inputs).add_prefix("column_")

    fold_ids = assign_patient_folds(arrays, fold_count)
    predictor = TabularPredictor(
        "outcome", "binary", eval_metric, path="autogluon", verbosity=0, groups="fold_id"
    )
    predictor.fit(
        build_frame(arrays["inputs"]).assign(outcome=arrays["outcome"], fold_id=fold_ids),
        hyperparameters=hyperparameters,
        num_bag_folds=fold_count,
        num_stack_levels=0,
        num_cpus=1,
        num_gpus=0,
        ag_args_ensemble={
            "fold_fitting_strategy": "sequential_local",
            "model_random_seed": int(arrays["seed"]) % 2**16,
        },
        raise_on_model_failure=True,
    )
    return lambda inputs: predictor.predict_proba(build_frame(inputs))[1].to_numpy()


def fit_ebm(arrays, outer_bags, max_bins, interactions, max_interaction_column_count):
    """Fit an EBM with `max_bins`. Each of `outer_bags` stops early on one fold of the patients.

    The search for `interactions` pairs takes quadratic time, so it is skipped for inputs with more
    than `max_interaction_column_count` columns.
    """
    from interpret.glassbox import ExplainableBoostingClassifier

    is_validation = assign_patient_folds(arrays, outer_bags)[:, None] == np.arange(outer_bags)
    model = ExplainableBoostingClassifier(
        max_bins=max_bins,
        interactions=interactions
        if arrays["inputs"].shape[1] <= max_interaction_column_count
        else 0,
        outer_bags=outer_bags,
        n_jobs=1,
        random_state=int(arrays["seed"]),
    )
    bags = np.where(is_validation, -1, 1).astype(np.int8)
    model.fit(arrays["inputs"], arrays["outcome"], bags=bags)
    return lambda inputs: model.predict_proba(inputs)[:, 1]


def fit_pypots_gru_d(arrays, **options):
    """Fit the GRU-D of PyPOTS with `options`, stopped early on the first inner fold."""
    padded, outcome = arrays["inputs"], arrays["outcome"].astype(np.int64)
    is_validation = arrays["inner_fold_ids"] == 0
    model = build_pypots_gru_d(padded, int(arrays["seed"]), **options)
    model.fit(
        *({"X": padded[rows], "y": outcome[rows]} for rows in (~is_validation, is_validation))
    )
    return lambda inputs: model.predict_proba({"X": inputs})[:, 1]


class Peer(NamedTuple):
    """A peer model. Its cached results stay valid until `settings` or the arrays change."""

    label: str
    module: str  # imported before the timer starts; has the library's `__version__`
    input_format: str  # "imputed", "with_missing" or "sequences"
    fit: Callable
    settings: dict  # the keyword arguments of `fit`


PEERS = {
    "ridge": Peer(
        "Ridge",
        "sklearn",
        "imputed",
        fit_ridge,
        {"inverse_penalties": [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1], "max_iter": 500},
    ),
    "xgboost": Peer(
        "Tuned XGBoost",
        "xgboost",
        "with_missing",
        fit_tuned_xgboost,
        {
            "trial_count": 12,
            "fold_count": 3,
            "max_bin": 32,
            "distributions": {  # the name and the arguments of a distribution in scipy.stats
                "n_estimators": ("randint", 100, 500),
                "learning_rate": ("loguniform", 0.015, 0.15),
                "max_depth": ("randint", 2, 7),
                "min_child_weight": ("loguniform", 1, 20),
                "subsample": ("uniform", 0.5, 0.5),
                "colsample_bytree": ("loguniform", 0.1, 0.7),
                "reg_lambda": ("loguniform", 1, 50),
            },
        },
    ),
    "autogluon": Peer(
        "AutoGluon",
        "autogluon.tabular",
        "with_missing",
        fit_autogluon,
        {
            "fold_count": 5,
            "eval_metric": "log_loss",
            "hyperparameters": {
                "GBM": [{"extra_trees": True, "ag_args": {"name_suffix": "XT"}}, {}],
                "CAT": {"border_count": 32},
                "XT": {"criterion": "entropy"},
            },
        },
    ),
    "ebm": Peer(
        "EBM",
        "interpret",
        "with_missing",
        fit_ebm,
        {"outer_bags": 5, "max_bins": 64, "interactions": 10, "max_interaction_column_count": 100},
    ),
    "gru_d": Peer(
        "PyPOTS GRU-D",
        "pypots",
        "sequences",
        fit_pypots_gru_d,
        {"epochs": 40, "patience": 5},
    ),
}


def assign_patient_folds(arrays, fold_count):
    """Return each training row's fold among `fold_count`, stratified and grouped by patient."""
    from sklearn.model_selection import StratifiedGroupKFold

    outcome, fold_ids = arrays["outcome"], np.empty(len(arrays["outcome"]), int)
    splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=int(arrays["seed"]))
    for fold_id, (_, rows) in enumerate(splitter.split(outcome, outcome, arrays["patient_keys"])):
        fold_ids[rows] = fold_id
    return fold_ids


def build_pypots_gru_d(padded, seed, **options):
    """Return an untrained `GRUD(**options)` for arrays like `padded`, initialized from `seed`."""
    import torch
    from pypots.classification import GRUD

    torch.manual_seed(seed)
    return GRUD(*padded.shape[1:], 2, 64, batch_size=64, device="cpu", verbose=False, **options)


def build_padded_array(inputs, bin_count):
    """Return `inputs` as cases × the last `bin_count` bins × series and static inputs.

    Unobserved values, and the padding before a shorter sequence, are NaN.
    """
    names = inputs.feature_schema.sequence_variables
    series_count = len(set(names)) - 1
    value_names, mask_names = names[: -series_count - 1], names[-series_count - 1 : -1]
    width = len(value_names)
    is_missing = inputs.sequences[:, [width + mask_names.index(name) for name in value_names]] > 0
    observed = np.where(is_missing, np.nan, inputs.sequences[:, :width])
    static = inputs.tabular[:, : len(inputs.feature_schema.static_variables)]
    padded = np.full((len(inputs), bin_count, width + static.shape[1]), np.nan, np.float32)
    padded[:, :, width:] = static[:, None]
    for case_index, sequence in enumerate(np.split(observed, inputs.offsets[1:-1])):
        padded[case_index, -min(bin_count, len(sequence)) :, :width] = sequence[-bin_count:]
    return padded


def save_arrays(path, arrays):
    """Write the dict `arrays` to `path` atomically, so an interrupted run leaves no result."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        np.savez(temporary_path, **arrays)
        temporary_path.replace(path)


def load_arrays(path):
    """Read the dict that `save_arrays` wrote to `path`."""
    with np.load(path) as archive:
        return dict(archive)


def run_job(peer, input_path, result_path):
    """Fit `peer` to the arrays in `input_path`, and write its risks and times to `result_path`."""
    arrays = load_arrays(input_path)
    test_inputs = arrays.pop("test_inputs")
    with TemporaryDirectory() as directory, chdir(directory):  # for the libraries' own files
        timing = time_call(lambda: peer.fit(arrays, **peer.settings))
        risks = timing.value(test_inputs)
    if not np.isfinite(risks).all():
        raise ValueError(f"{peer.label} returned non-finite risks for {input_path}.")
    result = {
        "risks": risks,
        "cpu_seconds": timing.cpu_seconds,
        "wall_seconds": timing.wall_seconds,
        "version": import_module(peer.module).__version__,
    }
    save_arrays(result_path, result)
    return timing


def main():
    logging.basicConfig(format="%(asctime)s %(message)s")
    logger.setLevel(logging.INFO)
    warnings.simplefilter("ignore", FutureWarning)
    queue_path, cpu_minutes = Path(sys.argv[1]), float(sys.argv[2])
    for job in json.loads(queue_path.read_text(encoding="utf-8")):
        peer, result_path = PEERS[job["peer"]], Path(job["result_path"])
        if result_path.exists():
            continue
        if time.process_time() > 60 * cpu_minutes:
            logger.info("Stopped after %g CPU minutes. Run again to resume.", cpu_minutes)
            return
        try:
            import_module(peer.module)
        except ImportError as error:
            logger.info("%s: skipped, as the import failed: %s", job["description"], error)
            continue
        try:
            timing = run_job(peer, Path(job["input_path"]), result_path)
        except Exception:
            logger.exception("%s: failed", job["description"])
        else:
            logger.info("%s: %.1f CPU seconds", job["description"], timing.cpu_seconds)


if __name__ == "__main__":
    main()
