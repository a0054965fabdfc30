from functools import partial

from periop.core.parameters import AblationSettings, DeviceName, NetworkSettings
from periop.features.extraction import Features
from periop.features.predictors import Predictors
from periop.pipelines.datasets import collect_written_files
from periop.schema.cohort import Cohort
from periop.training.ablation import AblationResults, run_ablation
from periop.training.fold_preparation import PreparedFolds


def train_ablation_variants(
    cohort: Cohort,
    predictors: Predictors,
    features: Features,
    folds: PreparedFolds,
    networks: NetworkSettings,
    settings: AblationSettings,
    resample_count: int,
    seed: int,
    device: DeviceName,
) -> AblationResults:
    """Train and evaluate each variant of PRIME-MoE.

    Args:
        cohort: The site's cohort.
        predictors: The study's variables.
        features: The features of the eligible cases.
        folds: Each fold's rows and fitted preprocessor.
        networks: The settings of the reference variant.
        settings: The variants and the number of seeds.
        resample_count: The number of bootstrap resamples.
        seed: The seed from which each fit's seed is derived.
        device: Where to train.
    """
    return run_ablation(
        cohort, predictors, features, folds, networks, settings, resample_count, seed, device
    )


def render_ablation_report(cohort: Cohort, ablation: AblationResults) -> dict[str, bytes]:
    """Return the files of the report on `ablation` at the site of `cohort`, by relative path."""
    from periop.reporting.ablation import write_ablation_report  # imports Matplotlib

    return collect_written_files(
        partial(write_ablation_report, site=cohort.site, ablation=ablation)
    )
