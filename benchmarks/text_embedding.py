"""Time frozen embedding against a plain loop. Run: python -m benchmarks.text_embedding DATA_ROOT"""

import argparse
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from benchmarks.timing import time_call
from periop.core.parameters import get_default_conf_directory, load_parameters
from periop.features.text.embeddings import join_text_fields
from periop.features.text.encoder import TextEncoder
from periop.harmonization.cohort import read_cohort
from periop.schema.mapping import load_mapping
from periop.sources.files import locate_files

BATCH_SIZE = 64


def embed_in_padded_batches(texts, tokenizer, network, length):
    """Return the mean token embedding of each of `texts`, padding every batch to `length`."""
    vectors = []
    with torch.inference_mode():
        for start in range(0, len(texts), BATCH_SIZE):
            batch = tokenizer(
                texts[start : start + BATCH_SIZE],
                padding="max_length",
                max_length=length,
                truncation=True,
                return_tensors="pt",
            )
            mask = batch["attention_mask"][:, :, None]
            vectors.append((network(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))
    return torch.cat(vectors).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("--cases", type=int, help="use only the first CASES cases")
    options, parameters = parser.parse_args(), load_parameters()
    source = locate_files(load_mapping("vitaldb", get_default_conf_directory()), options.data_root)
    cohort = read_cohort(source, parameters.prediction_time, parameters.cohort)
    cases = cohort.study_cases[: options.cases]
    texts = join_text_fields(cases, ["diagnosis_text", "procedure_text"]).to_list()

    encoder_name = parameters.text.encoder
    encoder = TextEncoder.from_pretrained(parameters.text)
    tokenizer, network = (
        AutoTokenizer.from_pretrained(encoder_name),
        AutoModel.from_pretrained(encoder_name).eval(),
    )
    # The shortest fixed length that truncates no text, which is the best case for the plain loop.
    length = int(encoder.tokenize_texts(texts)[1].max())
    encoder.embed_texts(texts[:2])
    vectors, _, seconds = time_call(encoder.embed_texts, texts)
    expected, _, plain_seconds = time_call(
        embed_in_padded_batches, texts, tokenizer, network, length
    )
    print(f"{encoder_name}: {len(texts):,} texts, {len(set(texts)):,} distinct")
    print(f"plain loop, padded to {length} tokens: {plain_seconds:.1f} CPU-seconds")
    print(f"periop: {seconds:.1f} CPU-seconds, {plain_seconds / seconds:.1f} times faster")
    print(f"largest difference: {np.abs(vectors - expected).max():.1e}")


if __name__ == "__main__":
    main()
