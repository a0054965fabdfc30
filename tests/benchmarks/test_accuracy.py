"""The subsamples, the peer cache and the tables of the accuracy benchmark."""

import sys

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.accuracy_tables import TaskResults, format_accuracy_table, format_time_table
from benchmarks.accuracy_tasks import build_fixed_test_mask, subsample_training_rows
from benchmarks.peer_jobs import PeerJob, compute_array_digest, load_peer_result, run_jobs
from benchmarks.peers import assign_patient_folds, save_arrays

CASE_COUNT = 2000
OUTCOME = (np.arange(CASE_COUNT) % 10 == 0).astype(int)


def generate_scores(signal, seed):
    return signal * OUTCOME + np.random.default_rng(seed).standard_normal(CASE_COUNT)


def parse_table(text):
    header, _, *rows = ([cell.strip() for cell in row.split("|")[1:-1]] for row in text.split("\n"))
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_subsamples_are_nested_keep_the_event_rate_and_exclude_test_rows():
    is_test = build_fixed_test_mask(CASE_COUNT)
    small, large, other_seed = (
        subsample_training_rows(OUTCOME, np.flatnonzero(~is_test), event_count, seed)
        for event_count, seed in ((25, 1), (50, 1), (25, 2))
    )
    assert (OUTCOME[small].sum(), len(set(small))) == (25, 250)
    assert (OUTCOME[large].sum(), len(set(large))) == (50, 500)
    assert set(small) < set(large)
    assert set(small) != set(other_seed)
    assert not is_test[large].any()


def test_subsample_rejects_more_events_than_the_candidates_have():
    with pytest.raises(ValueError, match="event_count=11"):
        subsample_training_rows(OUTCOME, np.arange(100), 11, seed=1)


def test_bagging_folds_keep_each_patient_together():
    arrays = {"outcome": OUTCOME, "patient_keys": np.arange(CASE_COUNT) // 2, "seed": 1}
    fold_ids = assign_patient_folds(arrays, 5)
    assert set(fold_ids) == set(range(5))
    np.testing.assert_array_equal(fold_ids[::2], fold_ids[1::2])


def test_table_matches_scikit_learn_and_pairs_the_same_seeds():
    ensemble = {1: generate_scores(1.0, 1), 2: generate_scores(2.0, 2)}
    ridge = {1: generate_scores(0.8, 3), 2: generate_scores(1.8, 4)}
    ebm = {1: generate_scores(1.2, 5), 2: None}
    results = TaskResults("task", (1, 2), OUTCOME, np.arange(CASE_COUNT))
    for seed in (1, 2):
        scores = {"ensemble": ensemble[seed], "Ridge": ridge[seed], "EBM": ebm[seed]}
        results.add_seed(seed, scores | {"AutoGluon": None}, {"Ridge": 2.0 * seed})

    def compute_mean(scores, metric=roc_auc_score):
        return np.mean([metric(OUTCOME, values) for values in scores.values()])

    row, mean_row = parse_table(format_accuracy_table([results]))
    average_precision = compute_mean(ridge, average_precision_score)
    assert row["Ridge"] == f"{compute_mean(ridge):.3f} / {average_precision:.3f}"
    assert (row["AutoGluon"], row["PyPOTS GRU-D"], row["Best peer"]) == ("absent", "n/a", "EBM")
    ebm_gain = roc_auc_score(OUTCOME, ensemble[1]) - roc_auc_score(OUTCOME, ebm[1])
    assert row["Ensemble's gain in AUROC"].startswith(f"{ebm_gain:.4f} (")
    assert row["Ensemble's gain in AUROC"].endswith("[seed 1]")
    assert row["EBM"].endswith("[seed 1]")
    ridge_gain = compute_mean(ensemble) - compute_mean(ridge)
    assert mean_row["Ridge"] == f"{ridge_gain:+.4f} (1 of 1 tasks)"
    assert mean_row["AutoGluon"] == "absent"
    assert parse_table(format_time_table([results], "periop"))[0]["Ridge"] == "3.0"


def test_array_digest_depends_on_values_and_shape_but_not_on_memory_layout():
    matrix = np.arange(6.0).reshape(2, 3)
    original, fortran_order, reshaped, shifted = (
        compute_array_digest({"inputs": array})
        for array in (matrix, np.asfortranarray(matrix), matrix.reshape(3, 2), matrix + 1)
    )
    assert original == fortran_order
    assert len({original, reshaped, shifted}) == 3


def test_peer_has_a_result_only_when_every_fold_is_fitted(tmp_path):
    inputs, jobs = generate_scores(2.0, 1)[:, None], []
    for fold_index, test_indices in enumerate(np.split(np.arange(CASE_COUNT), 2)):
        arrays = {
            "inputs": np.delete(inputs, test_indices, axis=0),
            "outcome": np.delete(OUTCOME, test_indices),
            "inner_fold_ids": np.arange(CASE_COUNT // 2) % 3,
            "test_inputs": inputs[test_indices],
        }
        paths = [tmp_path / f"{name}{fold_index}.npz" for name in ("input", "result")]
        save_arrays(paths[0], arrays)
        jobs.append(PeerJob("ridge", "ridge", *paths, test_indices))
    run_jobs(jobs[:1], sys.executable, cpu_minutes=10)
    assert load_peer_result(jobs, CASE_COUNT) is None
    run_jobs(jobs, sys.executable, cpu_minutes=10)
    assert roc_auc_score(OUTCOME, load_peer_result(jobs, CASE_COUNT)["risks"]) > 0.85
