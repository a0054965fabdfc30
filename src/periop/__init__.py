"""From raw perioperative records to a validated risk model of a postoperative outcome.

docs/python-api.md and docs/plugins.md describe these names. Each is imported on first use.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from periop.core.errors import PeriopError

if TYPE_CHECKING:
    from periop.deployment.model_import import import_model
    from periop.deployment.monitoring import Monitoring, monitor
    from periop.deployment.pooling import pool
    from periop.deployment.recalibration import recalibrate
    from periop.deployment.validation import validate
    from periop.evaluation.clinical_scores.base import (
        ClinicalScore,
        ScoreInputs,
        map_bins_to_points,
        map_categories_to_points,
    )
    from periop.evaluation.clinical_scores.registry import register_score
    from periop.inference.batch import score
    from periop.inference.calculator import RiskCalculator, load_bundle
    from periop.inference.explanation import Explanation
    from periop.models.base import TrainingData
    from periop.models.neural.base import NetworkModel
    from periop.models.registration import register_model
    from periop.models.tabular.base import TabularModel
    from periop.models.tabular.class_imbalance import compute_sample_weights
    from periop.models.tabular.sklearn_classifier import register_classifier
    from periop.preprocessing.preprocessor import ModelInputs
    from periop.reporting.supplied import evaluate
    from periop.runs.comparison import Comparison, compare
    from periop.runs.listing import list_runs
    from periop.sources.datasets.lookup import use_catalog

__version__ = "0.1.0"
__all__ = [
    "ClinicalScore",
    "Comparison",
    "Explanation",
    "ModelInputs",
    "Monitoring",
    "NetworkModel",
    "PeriopError",
    "RiskCalculator",
    "ScoreInputs",
    "TabularModel",
    "TrainingData",
    "compare",
    "compute_sample_weights",
    "evaluate",
    "import_model",
    "list_runs",
    "load_bundle",
    "map_bins_to_points",
    "map_categories_to_points",
    "monitor",
    "pool",
    "recalibrate",
    "register_classifier",
    "register_model",
    "register_score",
    "score",
    "use_catalog",
    "validate",
]

# On macOS, PyTorch and XGBoost each load a copy of OpenMP, and crash once either starts threads:
# https://github.com/dmlc/xgboost/issues/11500. Each copy reads this when it is first used.
if sys.platform == "darwin":
    os.environ.setdefault("OMP_NUM_THREADS", "1")

_MODULE_BY_PUBLIC_NAME = {
    "ClinicalScore": "evaluation.clinical_scores.base",
    "Comparison": "runs.comparison",
    "Explanation": "inference.explanation",
    "ModelInputs": "preprocessing.preprocessor",
    "Monitoring": "deployment.monitoring",
    "NetworkModel": "models.neural.base",
    "RiskCalculator": "inference.calculator",
    "ScoreInputs": "evaluation.clinical_scores.base",
    "TabularModel": "models.tabular.base",
    "TrainingData": "models.base",
    "compare": "runs.comparison",
    "compute_sample_weights": "models.tabular.class_imbalance",
    "evaluate": "reporting.supplied",
    "import_model": "deployment.model_import",
    "list_runs": "runs.listing",
    "load_bundle": "inference.calculator",
    "map_bins_to_points": "evaluation.clinical_scores.base",
    "map_categories_to_points": "evaluation.clinical_scores.base",
    "monitor": "deployment.monitoring",
    "pool": "deployment.pooling",
    "recalibrate": "deployment.recalibration",
    "register_classifier": "models.tabular.sklearn_classifier",
    "register_model": "models.registration",
    "register_score": "evaluation.clinical_scores.registry",
    "score": "inference.batch",
    "use_catalog": "sources.datasets.lookup",
    "validate": "deployment.validation",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_PUBLIC_NAME:
        raise AttributeError(f"module 'periop' has no attribute '{name}'")
    return getattr(import_module(f"periop.{_MODULE_BY_PUBLIC_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
