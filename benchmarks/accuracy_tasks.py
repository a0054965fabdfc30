"""The tasks of `benchmarks.accuracy`: their cohorts, their folds and periop's predictions."""

import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import polars as pl
from kedro.framework.startup import bootstrap_project
from omegaconf import OmegaConf

from benchmarks.baseline import REPOSITORY_ROOT
from benchmarks.timing import time_call
from periop.core.checksums import compute_checksum, compute_digest
from periop.core.parallel_execution import apply_compute_settings
from periop.evaluation.clinical_scores.registry import compute_site_scores
from periop.evaluation.study_outputs import drop_imputed_asa
from periop.models.registry import resolve_models
from periop.pipelines.code_fingerprint import compute_code_fingerprint
from periop.pipelines.session import PeriopSession
from periop.pipelines.stages import create_stages
from periop.pipelines.tables import attach_events
from periop.training.fold_preparation import prepare_folds
from periop.training.held_out_prediction import build_fold_predictors, predict_cases
from periop.training.splits import make_splits

TRAINING_STAGES = ("train_moe", "train_baselines")


@dataclass(frozen=True)
class Task:
    """A cohort, an outcome and a validation protocol."""

    name: str
    params: tuple[str, ...]  # `key=value`, as for `kedro run`
    priority: int  # peers are fitted to tasks with lower values first
    tests_on_fixed_half: bool = False  # replaces the split that `params` define
    training_event_count: int | None = None  # set for a point of a learning curve


def create_learning_curve(task, event_counts, priority):
    """Return a copy of `task` with `priority` for each training size in `event_counts`."""
    return [
        replace(task, name=f"{task.name}_{count}", priority=priority, training_event_count=count)
        for count in event_counts
    ]


_FIVE_FOLDS = ("split.design=cross_validation", "split.repeats=1")
_PREOPERATIVE_VITALDB = ("site=vitaldb", "prediction_time=before_surgery")
_INTENSIVE_CARE, _KIDNEY_INJURY = "cohort.outcome=icu_admission", "cohort.outcome=kidney_injury"
_CARES = Task("cares", ("site=cares",), 0, tests_on_fixed_half=True)
_PHYSIONET = Task("physionet2012", ("site=physionet2012",), 0)
OPTIONAL_PRIORITY = 2
TASKS = (
    *create_learning_curve(_CARES, (25, 50, 100, 200), 0),
    _CARES,
    _PHYSIONET,
    Task("vitaldb_death", (*_PREOPERATIVE_VITALDB, *_FIVE_FOLDS), 0),
    Task("cardiacsurgery", ("site=cardiacsurgery", "cohort.outcome=death_30_day", *_FIVE_FOLDS), 1),
    Task("vitaldb_series_icu", ("site=vitaldb_series", _INTENSIVE_CARE, *_FIVE_FOLDS), 1),
    Task("vitaldb_series_kidney", ("site=vitaldb_series", _KIDNEY_INJURY, *_FIVE_FOLDS), 1),
    Task("vitaldb_icu", (*_PREOPERATIVE_VITALDB, _INTENSIVE_CARE, "split.design=holdout"), 1),
    *create_learning_curve(_PHYSIONET, (50, 100, 200), OPTIONAL_PRIORITY),
)


def build_fixed_test_mask(case_count):
    """Return a mask of about half of `case_count` cases, which is the same for every seed."""
    return np.random.default_rng(0).random(case_count) < 0.5


def subsample_training_rows(outcome, candidate_indices, event_count, seed):
    """Draw sorted rows from `candidate_indices`, with `event_count` events at `outcome`'s rate.

    With the same `seed`, a smaller subsample is a subset of a larger one.
    """
    shuffled = np.random.default_rng(seed).permutation(candidate_indices)
    events, non_events = shuffled[outcome[shuffled] == 1], shuffled[outcome[shuffled] == 0]
    non_event_count = round(event_count * (1 / outcome.mean() - 1))
    if event_count > len(events) or non_event_count > len(non_events):
        raise ValueError(
            f"event_count={event_count} needs {non_event_count} non-events, but the candidates "
            f"have {len(events)} events and {len(non_events)} non-events."
        )
    return np.sort(np.concatenate([events[:event_count], non_events[:non_event_count]]))


@cache
def load_study(params):
    """Run the `prepare` pipeline with `params`, a tuple of `key=value`, and return its `Study`."""
    command = [sys.executable, "-m", "kedro", "run", "--pipeline", "prepare", "--params"]
    subprocess.run([*command, ",".join(params)], cwd=REPOSITORY_ROOT, check=True, stdout=sys.stderr)
    bootstrap_project(REPOSITORY_ROOT)
    overrides = OmegaConf.to_container(OmegaConf.from_dotlist(list(params)))
    with PeriopSession.create(REPOSITORY_ROOT, runtime_params=overrides) as session:
        return Study(session.load_context().catalog)


class Study:
    """The outputs of the `prepare` pipeline in `catalog`, which do not depend on the seed."""

    def __init__(self, catalog):
        self.catalog, self.settings = catalog, catalog.settings
        self.cohort = attach_events(catalog.load("cohort"), catalog.load("events"))
        self.features, self.predictors = catalog.load("features"), catalog.load("predictors")
        self.cases = self.cohort.study_cases
        self.outcome = self.cases["outcome"].to_numpy()
        self.patient_keys = self.cases["patient_id"].rank("dense").to_numpy()

    def prepare_test_folds(self, task, seed):
        """Return the `PreparedFolds` of `task` at `seed`: only those that have test rows."""
        splits = self._split_cases(self.cases, self.settings.split, seed)
        folds = tuple(fold for fold in splits.folds if fold.is_first_repeat_test_fold)
        if task.tests_on_fixed_half:
            is_test = build_fixed_test_mask(len(self.cases))
            folds = (self._build_fold(np.flatnonzero(~is_test), np.flatnonzero(is_test), seed),)
        if event_count := task.training_event_count:
            (fold,) = folds
            rows = subsample_training_rows(self.outcome, fold.train_indices, event_count, seed)
            folds = (self._build_fold(rows, fold.test_indices, seed),)
        splits, settings = replace(splits, folds=folds), self.settings.preprocessing
        return prepare_folds(self.features, self.outcome, splits, self.predictors, settings)

    def compute_fingerprint(self, task, seed, model_names):
        """Hash the data, code and parameters that determine `predict_held_out`'s result."""
        return compute_digest(
            [
                self.catalog.entries["prepared_folds"].fingerprint,
                compute_code_fingerprint(*TRAINING_STAGES),
                compute_checksum(Path(__file__)),
                self.settings,
                (task.name, seed, model_names),
            ]
        )

    def predict_held_out(self, prepared_folds, seed, model_names):
        """Fit `model_names` in `prepared_folds` with `seed`, and predict the test rows.

        Returns:
            Each model's risk for each study case, with NaN where it has none, and the
            `TimedResult` of fitting.
        """
        datasets = {
            "model_choice": resolve_models(model_names, self.predictors),
            "features": self.features,
            "prepared_folds": prepared_folds,
            "params:seed": seed,
        }
        with apply_compute_settings(self.settings.compute):
            timing = time_call(self._run_training_nodes, datasets)
        tables = []
        for predictor in build_fold_predictors(self.cohort.site.name, timing.value, self.cohort):
            rows = predictor.row_indices
            tables.append(predict_cases(predictor, self.cases[rows], self.features.take_rows(rows)))
        case_ids, predictions = self.cases.select("case_id"), drop_imputed_asa(pl.concat(tables))
        risks = {
            model: case_ids.join(rows, "case_id", "left", maintain_order="left")["risk"].to_numpy()
            for (model,), rows in predictions.group_by("model", maintain_order=True)
        }
        return risks, timing

    @cached_property
    def clinical_scores(self):
        """The ASA class and each clinical score of the study cases, with NaN where unknown."""
        scores = {}
        if "asa" in self.predictors.variables:
            scores["ASA class"] = self.cases["asa"].cast(pl.Float64).to_numpy()
        for score in compute_site_scores(self.cohort, self.predictors.prediction_time)[0]:
            scores[score.label] = score.values[self.cases["case_index"]]
        return scores

    def _split_cases(self, cases, settings, seed):
        has_series = bool(self.predictors.series)
        return make_splits(cases, self.cohort.site, settings, seed, has_series=has_series)

    def _build_fold(self, train_indices, test_indices, seed):
        """Return the final fold of a study of only `train_indices`, tested on `test_indices`."""
        settings = self.settings.split.model_copy(
            update={"design": "cross_validation", "repeats": 1}
        )
        final_fold = self._split_cases(self.cases[train_indices], settings, seed).folds[0]
        return replace(final_fold, train_indices=train_indices, test_indices=test_indices)

    def _run_training_nodes(self, datasets):
        """Run `TRAINING_STAGES` in memory. Inputs that `datasets` lacks come from the catalog."""
        pipeline = create_stages(TRAINING_STAGES)
        datasets = datasets | {
            name: self.catalog.load(name) for name in pipeline.inputs() - datasets.keys()
        }
        for node in pipeline.nodes:
            datasets |= node.run({name: datasets[name] for name in node.inputs})
        return datasets["fitted_models"]
