from periop.core.parameters import CalibrationSettings, DeviceName, NetworkSettings
from periop.features.extraction import Features
from periop.models.registry import ResolvedModels
from periop.training.cross_validation import FoldFitResults, train_models
from periop.training.fold_preparation import PreparedFolds


def train_prime_moe(
    choice: ResolvedModels,
    features: Features,
    folds: PreparedFolds,
    settings: NetworkSettings,
    calibration: CalibrationSettings,
    seed: int,
    device: DeviceName,
) -> FoldFitResults:
    """Train and calibrate PRIME-MoE in every fold.

    Args:
        choice: The models of the study.
        features: The features of the site's eligible cases.
        folds: Each fold's rows and fitted preprocessor.
        settings: The architecture and the training schedule.
        calibration: The calibration method.
        seed: The seed from which each fold's seed is derived.
        device: Where to train.
    """
    names = choice.get_family_names("mixture")
    return train_models(names, features, folds, settings, seed, device, calibration)
