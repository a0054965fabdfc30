"""Compare the speed of periop's GRU-D with that of PyPOTS. Run: python -m benchmarks.gru_d

Both have the same size and data. PyPOTS needs sequences of one length, so every case has 48 bins,
as in PhysioNet 2012.
"""

import numpy as np

from benchmarks.peers import build_padded_array, build_pypots_gru_d
from benchmarks.timing import time_call
from periop.core.parameters import load_parameters
from periop.models.base import TrainingData
from periop.models.folds import TRAIN_ONLY
from periop.models.neural.gru_d import GruDModel
from periop.preprocessing.preprocessor import FeatureSchema, ModelInputs

CASE_COUNT, BIN_COUNT, SERIES_COUNT, EPOCH_COUNT = 4000, 48, 37, 4


def generate_inputs():
    """Return random inputs, with three quarters of the values missing, and a random outcome."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((CASE_COUNT * BIN_COUNT, SERIES_COUNT))
    masks = (rng.random(values.shape) < 0.75) - 0.75
    sequences = np.column_stack([values, masks, np.zeros(len(values))]).astype(np.float32)
    names = [f"series{index}" for index in range(SERIES_COUNT)]
    tabular = np.zeros((CASE_COUNT, 1), np.float32)
    feature_schema = FeatureSchema(("static",), (), (), (*names, *names, "time"))
    offsets = np.arange(CASE_COUNT + 1) * BIN_COUNT
    inputs = ModelInputs(feature_schema, tabular, tabular > 0, sequences, offsets)
    return inputs, (rng.random(CASE_COUNT) < 0.14).astype(np.int64)


def print_rates(label, case_count, job, peer_job):
    """Time `job` and `peer_job`, which each process `case_count` cases, and print under `label`."""
    rate, peer_rate = (case_count / time_call(call).wall_seconds for call in (job, peer_job))
    print(f"{label}: {rate:,.0f} cases/s, PyPOTS {peer_rate:,.0f}: {rate / peer_rate:.1f} times")


def main():
    inputs, outcome = generate_inputs()
    overrides = {"variable_dropout": 0, "weight_averaging": False, "survivors_per_death": None}
    settings = load_parameters().networks.copy_with_overrides(
        {"max_epochs": EPOCH_COUNT, **overrides}
    )
    fold_ids = np.where(np.arange(CASE_COUNT) % 5, TRAIN_ONLY, 0)
    training_data = TrainingData(inputs, outcome, fold_ids, settings, 0)
    padded = build_padded_array(inputs, BIN_COUNT)
    datasets = [{"X": padded[rows], "y": outcome[rows]} for rows in training_data.inner_splits[0]]
    peer_model = build_pypots_gru_d(padded, 0, epochs=EPOCH_COUNT)
    model = GruDModel.fit(training_data)[0]  # also a warm-up, for PyTorch's lazy imports
    print_rates(
        "Training",
        EPOCH_COUNT * 0.8 * CASE_COUNT,
        lambda: GruDModel.fit(training_data),
        lambda: peer_model.fit(*datasets),
    )
    print_rates(
        "Scoring",
        CASE_COUNT,
        lambda: model.predict(inputs),
        lambda: peer_model.predict({"X": padded}),
    )


if __name__ == "__main__":
    main()
