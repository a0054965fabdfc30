"""Integrated gradients of BERT-DNN, from the mean of the static inputs and of the pooled output."""

import numpy as np

from periop.explanation.integrated_gradients import compute_integrated_gradients
from periop.models.neural.bert_dnn import BertDnnModel
from periop.preprocessing.preprocessor import ModelInputs


def compute_text_attribution(
    model: BertDnnModel, inputs: ModelInputs, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Attribute the log odds of `model` to `inputs`, with a completeness error within `tolerance`.

    Returns:
        The baseline's log odds and the tabular attributions. The texts are encoded together, so
        their attribution is divided equally among them.
    """
    parts = [
        compute_integrated_gradients(head, head_inputs, tolerance)
        for head, head_inputs in model.iterate_head_inputs(inputs)
    ]
    baselines, head_attributions, _ = zip(*parts, strict=True)
    baseline, values = np.mean(baselines, axis=0), np.mean(head_attributions, axis=0)
    feature_schema = inputs.feature_schema
    static_count = len(feature_schema.static_variables)
    text_columns = [
        feature_schema.tabular_variables.index(name) for name in set(feature_schema.text_variables)
    ]
    tabular = np.zeros(inputs.tabular.shape)
    tabular[:, :static_count] = values[:, :static_count]
    tabular[:, text_columns] = values[:, static_count:].sum(axis=1, keepdims=True) / len(
        text_columns
    )
    return baseline, tabular
