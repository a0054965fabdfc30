"""Prediction by all of a fold's models at once, in which an ensemble reuses its members' logits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from periop.core.parallel_execution import ItemT, ResultT, map_in_threads
from periop.features.extraction import Features
from periop.models.ensemble import StackingEnsemble
from periop.models.registry import MODELS
from periop.models.risk_model import RiskModel, predict_shared_logits

LogitsByModel = dict[str, np.ndarray]

# Recurrent networks gain more from a thread for each chunk than from threads within a layer. The
# size is fixed, so that rounding errors do not depend on the number of cores.
_SEQUENCE_CHUNK_CASE_COUNT = 1000


def predict_fold_logits(risk_models: Mapping[str, RiskModel], features: Features) -> LogitsByModel:
    """Return the uncalibrated log odds of `features` under one fold's `risk_models`, by name."""

    def predict_chunk(models: Mapping[str, RiskModel], rows: np.ndarray) -> LogitsByModel:
        chunk = features if len(rows) == len(features) else features.take_rows(rows)
        return dict(zip(models, predict_shared_logits([*models.values()], chunk), strict=True))

    chunk_count = 1
    if features.prefixes is None and any(r.model.uses_sequences for r in risk_models.values()):
        chunk_count = max(-(-len(features) // _SEQUENCE_CHUNK_CASE_COUNT), 1)
    chunks = np.array_split(np.arange(len(features)), chunk_count)
    return predict_in_chunks(risk_models, predict_chunk, chunks)


def predict_in_chunks(
    risk_models: Mapping[str, RiskModel],
    predict_chunk: Callable[[Mapping[str, RiskModel], np.ndarray], LogitsByModel],
    chunks: Sequence[np.ndarray],
) -> LogitsByModel:
    """Return the uncalibrated log odds under each of `risk_models`, concatenated over `chunks`.

    Args:
        risk_models: One fold's models, by their names in the registry.
        predict_chunk: Applies models, none of which is an ensemble, to one of `chunks`. It is
            called in threads, if the models allow that.
        chunks: Arrays of row indices.
    """
    ensembles: dict[str, StackingEnsemble] = {}
    base_models: dict[str, RiskModel] = {}
    for name, risk_model in risk_models.items():
        if isinstance(ensemble := risk_model.model, StackingEnsemble):
            ensembles[name] = ensemble
            base_models |= {n: replace(risk_model, model=m) for n, m in ensemble.members.items()}
        else:
            base_models[name] = risk_model
    results = map_predictions(partial(predict_chunk, base_models), chunks, base_models)
    logits = {name: np.concatenate([result[name] for result in results]) for name in base_models}
    for name, ensemble in ensembles.items():
        logits[name] = ensemble.combine_logits(logits)
    return {name: logits[name] for name in risk_models}


def map_predictions(
    predict: Callable[[ItemT], ResultT],
    items: Sequence[ItemT],
    risk_models: Mapping[str, RiskModel],
) -> list[ResultT]:
    """Return `predict(item)` for each of `items`, in threads if all `risk_models` allow that."""
    if all(_is_thread_safe(name, risk_model) for name, risk_model in risk_models.items()):
        return map_in_threads(predict, items)
    return list(map(predict, items))


def _is_thread_safe(name: str, risk_model: RiskModel) -> bool:
    """A tokenizer is not thread-safe, and a plugin's model need not be."""
    spec = MODELS.get(name)
    is_built_in = spec is not None and not spec.plugin and spec.family != "text"
    return is_built_in and not risk_model.preprocessor.embedding_scalers
