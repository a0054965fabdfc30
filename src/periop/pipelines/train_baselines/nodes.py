from periop.core.parameters import (
    CalibrationSettings,
    CompactSettings,
    DeviceName,
    NetworkSettings,
    TabularSettings,
    TextNetworkSettings,
    TextSettings,
)
from periop.features.extraction import Features
from periop.models.equation.compact import CompactTrainingSettings
from periop.models.registry import ResolvedModels
from periop.training.cross_validation import (
    FittedFolds,
    FoldFitResults,
    combine_models,
    train_models,
)
from periop.training.fold_preparation import PreparedFolds


def train_other_networks(
    choice: ResolvedModels,
    features: Features,
    folds: PreparedFolds,
    settings: NetworkSettings,
    calibration: CalibrationSettings,
    seed: int,
    device: DeviceName,
) -> FoldFitResults:
    """Train and calibrate the LSTM, GRU-D and DNN in every fold.

    Args:
        choice: The models of the study.
        features: The features of the site's eligible cases.
        folds: Each fold's rows and fitted preprocessor.
        settings: The architecture and the training schedule.
        calibration: The calibration method.
        seed: The seed from which each fold's seed is derived.
        device: Where to train.
    """
    names = choice.get_family_names("network")
    return train_models(names, features, folds, settings, seed, device, calibration)


def train_text_models(
    choice: ResolvedModels,
    features: Features,
    folds: PreparedFolds,
    settings: NetworkSettings,
    text: TextSettings,
    calibration: CalibrationSettings,
    seed: int,
    device: DeviceName,
) -> FoldFitResults:
    """Train and calibrate BERT-DNN in every fold.

    Args:
        choice: The models of the study.
        features: The features of the site's eligible cases.
        folds: Each fold's rows and fitted preprocessor.
        settings: The architecture and the training schedule.
        text: The text encoder, and whether it is fine-tuned.
        calibration: The calibration method.
        seed: The seed from which each fold's seed is derived.
        device: Where to train.
    """
    settings = TextNetworkSettings(**dict(settings), text=text)
    names = choice.get_family_names("text")
    return train_models(names, features, folds, settings, seed, device, calibration)


def train_tabular_models(
    choice: ResolvedModels,
    features: Features,
    folds: PreparedFolds,
    settings: TabularSettings,
    calibration: CalibrationSettings,
    seed: int,
    device: DeviceName,
) -> FoldFitResults:
    """Train and calibrate the tabular models in every fold.

    Args:
        choice: The models of the study.
        features: The features of the site's eligible cases.
        folds: Each fold's rows and fitted preprocessor.
        settings: The hyperparameter grids and the handling of class imbalance.
        calibration: The calibration method.
        seed: The seed from which each fold's seed is derived.
        device: Where to train.
    """
    names = choice.get_family_names("tabular")
    return train_models(names, features, folds, settings, seed, device, calibration)


def train_compact_model(
    choice: ResolvedModels,
    features: Features,
    folds: PreparedFolds,
    settings: CompactSettings,
    seed: int,
) -> FoldFitResults:
    """Train the compact model in every fold. Its calibration is logistic, as its equation needs.

    Args:
        choice: The models of the study.
        features: The features of the site's eligible cases.
        folds: Each fold's rows and fitted preprocessor.
        settings: The maximum number of inputs, and the penalty grid.
        seed: The seed from which each fold's seed is derived.
    """
    settings = CompactTrainingSettings(**dict(settings), variables=choice.compact_candidates)
    return train_models(choice.get_family_names("compact"), features, folds, settings, seed, "cpu")


def build_ensemble(
    choice: ResolvedModels,
    folds: PreparedFolds,
    calibration: CalibrationSettings,
    mixture_fits: FoldFitResults,
    network_fits: FoldFitResults,
    text_fits: FoldFitResults,
    tabular_fits: FoldFitResults,
    compact_fits: FoldFitResults,
) -> FittedFolds:
    """Collect each fold's models, and weight the ensemble by their out-of-fold scores.

    Args:
        choice: The models of the study.
        folds: Each fold's rows and fitted preprocessor.
        calibration: The calibration method.
        mixture_fits: PRIME-MoE, by fold.
        network_fits: The other networks, by fold.
        text_fits: The text models, by fold.
        tabular_fits: The tabular models, by fold.
        compact_fits: The compact model, by fold.
    """
    fits = (mixture_fits, network_fits, text_fits, tabular_fits, compact_fits)
    return combine_models(choice.get_family_names("ensemble"), folds, calibration, *fits)
