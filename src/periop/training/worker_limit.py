"""The number of local worker processes that may train models at once."""

from collections.abc import Iterable

import psutil

from periop.core.parameters import DeviceName
from periop.features.extraction import Features
from periop.models.devices import resolve_device
from periop.models.registry import MODELS

_WORKER_BASE_BYTES = 2**29  # Python and the libraries
_TEXT_ENCODER_BYTES = 2**32  # BERT while it is fine-tuned
# A fit holds several preprocessed copies of the features, and a basis expansion of the summaries.
_BYTES_PER_FEATURE_BYTE = 4
_BYTES_PER_CASE = 10_000  # for categories and words, which preprocessing expands to many columns
_LANDMARK_FACTOR = 4  # a case has this many rows for `during_surgery`


def compute_worker_limit(model_names: Iterable[str], features: Features, device: DeviceName) -> int:
    """Estimate how many fits of `model_names` to `features` the available memory holds.

    The limit is 1 if `device` is a GPU, whose memory the fits would share, and for a plugin, which
    may be defined where no other process can import it.
    """
    specs = [MODELS[name] for name in model_names]
    has_network = any(spec.family in ("mixture", "network", "text") for spec in specs)
    uses_gpu = device == "cuda" or (has_network and resolve_device(device) == "cuda")
    if uses_gpu or any(spec.plugin for spec in specs):
        return 1
    feature_bytes = features.numeric_values.nbytes + features.summaries.nbytes
    if has_network and features.sequences:
        feature_bytes += features.sequences.values.nbytes
    data_bytes = _BYTES_PER_FEATURE_BYTE * feature_bytes + _BYTES_PER_CASE * len(features)
    task_bytes = _WORKER_BASE_BYTES + data_bytes * (_LANDMARK_FACTOR if features.progress else 1)
    if features.embeddings.encoder:
        task_bytes += _TEXT_ENCODER_BYTES
    return max(1, psutil.virtual_memory().available // task_bytes)
