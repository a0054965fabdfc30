"""Time each job that can use a GPU, on the GPU and on the same machine's CPU.

Run: python -m benchmarks.gpu [--threads 8] [JOB ...]
"""

import argparse
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.networks import SEQUENCE_WIDTH, generate_inputs
from benchmarks.timing import time_call
from periop.core.parameters import load_parameters
from periop.explanation.integrated_gradients import compute_integrated_gradients
from periop.features.text.encoder import TextEncoder
from periop.models.base import TrainingData
from periop.models.devices import resolve_device
from periop.models.folds import TRAIN_ONLY
from periop.models.registry import get_model_class
from tests.tabular_factories import load_paper_parameters

DEFAULTS = load_parameters()
NETWORK_CASE_COUNT = 6000


@cache
def generate_masked_inputs(case_count):
    """Return the inputs and outcome of `case_count` cases, with the centred masks of GRU-D."""
    inputs, outcome = generate_inputs(case_count)
    masks = inputs.sequences[:, SEQUENCE_WIDTH // 2 : -1]
    masks[:] = (masks > 0) - 0.5
    return inputs, outcome


def build_fit_job(model_name, settings, case_count, fold_count=1):
    """Return a job that fits `model_name`, on `fold_count` of five inner folds."""
    inputs, outcome = generate_masked_inputs(case_count)
    fold_ids = np.arange(case_count) % 5
    fold_ids = np.where(fold_ids < fold_count, fold_ids, TRAIN_ONLY)
    training_data = TrainingData(inputs, outcome, fold_ids, settings, seed=1)
    return lambda device: get_model_class(model_name).fit(replace(training_data, device=device))


def build_network_job(model_name, settings=DEFAULTS.networks):
    """Return a job that trains the network `model_name` with `settings`, for two epochs."""
    settings = settings.copy_with_overrides({"max_epochs": 2})
    return build_fit_job(model_name, settings, NETWORK_CASE_COUNT)


def build_xgboost_job(case_count):
    """Return a job that fits 100 boosting rounds to `case_count` cases, on five inner folds."""
    overrides = {"xgboost.max_rounds": 100, "xgboost.patience": None}
    settings = DEFAULTS.tabular.copy_with_overrides(overrides)
    return build_fit_job("xgboost", settings, case_count, fold_count=5)


def build_explanation_job():
    """Return a job that computes the integrated gradients of PRIME-MoE for 300 cases."""
    model, _ = build_network_job("prime_moe")("cuda")
    inputs = generate_masked_inputs(NETWORK_CASE_COUNT)[0].take_rows(np.arange(300))
    return partial(compute_integrated_gradients, model, inputs, DEFAULTS.explanations.tolerance)


def build_embedding_job():
    """Return a job that embeds texts with BERT-base. Random weights do not affect its speed."""
    from transformers import BertConfig, BertModel, BertTokenizer

    words = [f"w{index}" for index in range(1000)]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = BertTokenizer(vocab=vocabulary).backend_tokenizer
    config = BertConfig(vocab_size=len(tokens))
    encoder = TextEncoder(
        DEFAULTS.text, config.to_json_string(False).encode(), tokenizer.to_str().encode(), 1, {}
    ).replace_weights(BertModel(config))
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(words, length)) for length in rng.integers(4, 30, 1000)]
    return partial(encoder.embed_texts, texts)


# Each returns a job: a function that takes the name of a device.
JOB_BUILDERS = {
    "prime_moe": partial(build_network_job, "prime_moe"),
    "prime_moe_paper": partial(
        build_network_job, "prime_moe", load_paper_parameters("prime_moe_paper").networks
    ),
    "lstm": partial(build_network_job, "lstm"),
    "gru_d": partial(build_network_job, "gru_d"),
    "dnn": partial(build_network_job, "dnn"),
    "xgboost_6000": partial(build_xgboost_job, 6000),
    "xgboost_100000": partial(build_xgboost_job, 100_000),
    "gradients": build_explanation_job,
    "embedding": build_embedding_job,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOB_BUILDERS), help=", ".join(JOB_BUILDERS))
    parser.add_argument("--threads", type=int, default=8)
    options = parser.parse_args()
    resolve_device("cuda")
    torch.set_num_threads(options.threads)
    print(
        f"{torch.cuda.get_device_name()} and {options.threads} threads; torch {torch.__version__}"
    )
    for name in options.jobs:
        job = JOB_BUILDERS[name]()
        with threadpool_limits(options.threads):
            job("cuda")  # the first call loads kernels
            cpu_seconds = time_call(job, "cpu").wall_seconds
            gpu_seconds = time_call(job, "cuda", device="cuda").wall_seconds
        print(
            f"{name:16} CPU {cpu_seconds:6.2f} s  GPU {gpu_seconds:6.2f} s  "
            f"{cpu_seconds / gpu_seconds:5.1f} times",
            flush=True,
        )


if __name__ == "__main__":
    main()
