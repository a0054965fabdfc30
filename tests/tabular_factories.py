"""Factories for small tabular training sets, and the papers' parameters."""

import numpy as np
import yaml
from scipy.special import expit

from periop.core.parameters import load_parameters
from periop.models.base import TrainingData
from periop.preprocessing.preprocessor import FeatureSchema, ModelInputs
from tests.pipeline_runs import REPOSITORY_ROOT


def load_paper_parameters(environment):
    return load_parameters(
        **yaml.safe_load((REPOSITORY_ROOT / "conf" / environment / "parameters.yml").read_bytes())
    )


def build_tabular_inputs(table):
    schema = FeatureSchema(tuple(f"x{n}" for n in range(table.shape[1])), (), (), ())
    return ModelInputs(schema, table.astype(np.float32), np.zeros(table.shape, bool), None, None)


def generate_training_data(settings, case_count=400, seed=0):
    """Generate data in which only the first column is predictive, with an event rate near 1/8."""
    rng = np.random.default_rng(seed)
    tabular = rng.normal(size=(case_count, 4))
    outcome = (rng.random(case_count) < expit(2 * tabular[:, 0] - 3)).astype(np.int8)
    return TrainingData(
        build_tabular_inputs(tabular), outcome, np.arange(case_count) % 2, settings, seed=1
    )
