"""The model registry. A built-in model's module and libraries are imported on first use."""

import logging
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from periop.core.configuration import FrozenModel, format_suggestion
from periop.core.errors import PeriopError
from periop.core.optional_dependencies import require_optional_dependency
from periop.core.plugins import load_plugins
from periop.features.predictors import Predictors
from periop.models.equation.candidates import select_candidate_variables
from periop.schema.variables import Variable

logger = logging.getLogger(__name__)

# Selects the node that trains a model, and the section of the parameters that it receives.
ModelFamily = Literal["mixture", "network", "text", "tabular", "compact", "ensemble"]
RequiredInput = Literal["series", "text", "asa", "baseline", "auxiliary_outcomes"]


@dataclass(frozen=True)
class ModelSpec:
    """An entry of the registry."""

    label: str
    path: str | None  # a built-in model's module and class, under periop.models
    family: ModelFamily
    required_input: RequiredInput | None = None
    is_default: bool = True  # trained under `models: auto`
    optional_dependency: str | None = None  # a library of an extra that training needs
    plugin: Any = None  # a registered model's class, or its `ClassifierDefinition`


MODELS = {
    "ensemble": ModelSpec("Ensemble", "ensemble.StackingEnsemble", "ensemble"),
    "prime_moe": ModelSpec("PRIME-MoE", "neural.prime_moe.PrimeMoeModel", "mixture", "series"),
    "lstm": ModelSpec("LSTM", "neural.lstm.LstmModel", "network", "series"),
    "gru_d": ModelSpec("GRU-D", "neural.gru_d.GruDModel", "network", "series", is_default=False),
    "bert_dnn": ModelSpec(
        "BERT-DNN", "neural.bert_dnn.BertDnnModel", "text", "text", False, "transformers"
    ),
    "dnn": ModelSpec("DNN", "neural.dnn.DnnModel", "network", is_default=False),
    "xgboost": ModelSpec("XGBoost", "tabular.xgboost_model.XGBoostModel", "tabular"),
    "additive": ModelSpec(
        "Generalized additive model", "tabular.additive.AdditiveModel", "tabular"
    ),
    "logistic": ModelSpec("Logistic regression", "tabular.logistic.LogisticModel", "tabular"),
    "multitask": ModelSpec(  # after the two regressions, whose fits it reuses
        "Regression with auxiliary targets",
        "tabular.multitask.MultitaskModel",
        "tabular",
        "auxiliary_outcomes",
    ),
    "random_forest": ModelSpec(
        "Random forest", "tabular.random_forest.RandomForestModel", "tabular"
    ),
    "catboost": ModelSpec(
        "CatBoost", "tabular.catboost_model.CatBoostModel", "tabular", None, False, "catboost"
    ),
    "svm": ModelSpec("Support vector machine", "tabular.svm.SvmModel", "tabular", is_default=False),
    "knn": ModelSpec("Nearest neighbours", "tabular.knn.KnnModel", "tabular", is_default=False),
    "mlp": ModelSpec("Multilayer perceptron", "tabular.mlp.MlpModel", "tabular", is_default=False),
    "compact": ModelSpec("Compact model", "equation.compact.CompactModel", "compact", "baseline"),
    "asa": ModelSpec("ASA class alone", "tabular.asa.AsaBaselineModel", "tabular", "asa"),
}
ENSEMBLE_MEMBERS = ("logistic", "additive", "xgboost", "prime_moe")  # simplest first
_NO_AUXILIARY_OUTCOME_REASON = "it needs auxiliary_targets and a commoner outcome in cohort.outcome"

# Each built-in class by the name under which it is saved. A registered classifier is saved as one
# of the `sklearn_` classes, so loading it needs no registration.
BUILT_IN_CLASS_PATHS = {
    **{name: f"periop.models.{spec.path}" for name, spec in MODELS.items()},
    "equation": "periop.models.equation.model.EquationModel",
    "sklearn_linear": "periop.models.tabular.sklearn_models.LinearClassifier",
    "sklearn_trees": "periop.models.tabular.sklearn_models.TreeClassifier",
    "sklearn_pickle": "periop.models.tabular.sklearn_models.PickledClassifier",
}


class ResolvedModels(FrozenModel):
    """The models that a study trains, and the reason for each that it skips."""

    names: tuple[str, ...]
    skip_reasons: dict[str, str]
    compact_candidates: dict[str, Variable]  # from which the compact model selects its inputs

    def get_family_names(self, family: ModelFamily) -> tuple[str, ...]:
        """Return the names of the models in `family`."""
        return tuple(name for name in self.names if MODELS[name].family == family)


def get_model_class(name: str) -> Any:
    """Return the class of the model `name`, importing the installed plugins if it is unknown.

    Raises:
        PeriopError: If `name` is neither built in nor registered.
    """
    if name in BUILT_IN_CLASS_PATHS:
        module_name, class_name = BUILT_IN_CLASS_PATHS[name].rsplit(".", 1)
        return getattr(import_module(module_name), class_name)
    if name not in MODELS:
        load_plugins()
    if name not in MODELS:
        raise PeriopError(
            f"The model '{name}' is neither built in nor registered by an installed plugin. "
            "Install its plugin, or import the module that registers it. If a newer release has "
            "it built in, upgrade periop."
        )
    plugin = MODELS[name].plugin
    return plugin if isinstance(plugin, type) else plugin.create_model_class()


def find_model_name(model_class: type) -> str | None:
    """Return the name under which `model_class` is saved, or None if it has none."""
    path = f"{model_class.__module__}.{model_class.__qualname__}"
    names = [name for name, class_path in BUILT_IN_CLASS_PATHS.items() if class_path == path]
    names += [name for name, spec in MODELS.items() if spec.plugin is model_class]
    return names[0] if names else None


def get_model_name(model_class: type) -> str:
    """Return the name under which `model_class` is saved. Raise `PeriopError` if it has none."""
    if name := find_model_name(model_class):
        return name
    raise PeriopError(f"Pass the class {model_class.__qualname__} to periop.register_model.")


def check_model_names(requested_names: tuple[str, ...]) -> None:
    """Raise `PeriopError` if one of `requested_names` is unknown or lacks its library."""
    for name in _strip_optional_markers(requested_names):
        if name not in (*MODELS, "auto"):
            raise PeriopError(
                f"models: there is no model '{name}'. {format_suggestion(name, MODELS)}"
            )
        if name in requested_names and name in MODELS:
            _require_optional_dependency(name)


def requires_text_encoder(requested_names: tuple[str, ...]) -> bool:
    """Return whether any model in `requested_names` reads text through the encoder."""
    return any(
        MODELS[name].required_input == "text"
        for name in _strip_optional_markers(requested_names)
        if name in MODELS
    )


def _strip_optional_markers(requested_names: tuple[str, ...]) -> list[str]:
    return [name.removesuffix("?") for name in requested_names]


def _require_optional_dependency(name: str) -> None:
    if library := MODELS[name].optional_dependency:
        require_optional_dependency(library, f"The model {name}")


def resolve_models(
    requested_names: tuple[str, ...],
    predictors: Predictors,
    *,
    has_auxiliary_outcomes: bool = False,
) -> ResolvedModels:
    """Expand `requested_names` into the models whose required input is among `predictors`.

    `auto` stands for the default models, and `ensemble` implies its members. A model without its
    required input is skipped if it is implied or is written `name?`, and is otherwise an error.
    Both imply `multitask` only if `has_auxiliary_outcomes`.
    """
    check_model_names(requested_names)
    names, skip_reasons = [], {}
    for name, spec in MODELS.items():
        is_implied = ("auto" in requested_names and spec.is_default) or (
            "ensemble" in requested_names and name in (*ENSEMBLE_MEMBERS, "multitask")
        )
        reason = _describe_missing_input(spec.required_input, predictors)
        if spec.required_input == "auxiliary_outcomes" and not has_auxiliary_outcomes:
            is_implied, reason = False, _NO_AUXILIARY_OUTCOME_REASON
        if name not in _strip_optional_markers(requested_names) and not is_implied:
            continue
        if reason and name in requested_names:
            raise PeriopError(f"models: '{name}' cannot be trained, as {reason}. Remove it.")
        if reason:
            logger.info("%s is left out, as %s.", spec.label, reason)
            skip_reasons[name] = reason
        else:
            _require_optional_dependency(name)
            names.append(name)
    if not names:
        raise PeriopError(
            f"models: no model in {'+'.join(requested_names)} has its required inputs. "
            "Add another, such as logistic."
        )
    candidates = select_candidate_variables(predictors)
    return ResolvedModels(
        names=tuple(names), skip_reasons=skip_reasons, compact_candidates=candidates
    )


def _describe_missing_input(
    required_input: RequiredInput | None, predictors: Predictors
) -> str | None:
    if required_input == "series" and not predictors.series:
        if predictors.prediction_time == "before_surgery":
            return "it reads intraoperative series, and the prediction is made before surgery"
        return "it reads intraoperative series, and none is among the predictors"
    if required_input == "text" and not predictors.text_variables:
        return "it reads text, and none is among the predictors"
    if required_input == "baseline" and not predictors.preoperative_variables:
        return "it reads numbers and categories known before surgery, and none is a predictor"
    if required_input == "asa" and "asa" not in predictors.variables:
        return "the ASA class is not among the predictors"
    return None
