"""External validation of an unchanged bundle on a site's patients."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from periop import __version__
from periop.core.outputs import check_output, open_output_directory
from periop.core.parameters import load_parameters
from periop.deployment.aggregates import AGGREGATES_FILENAME, ValidationAggregates
from periop.deployment.site_dataset import SiteDataset
from periop.evaluation.evaluator import evaluate_study
from periop.evaluation.study_outputs import StudyPredictions, drop_imputed_asa
from periop.inference.refusal_summary import describe_refusals
from periop.models.folds import FINAL_FOLD
from periop.reporting.formatting import SIMULATED_CAUTION
from periop.reporting.report import write_study_report
from periop.training.held_out_prediction import FoldPredictor, predict_site
from periop.training.landmark_prediction import (
    LandmarkPredictions,
    predict_during_surgery,
    resolve_landmark_minutes,
)


def validate(
    bundle: Path | str, site: Path | str, data_root: Path | str, out: Path | str | None = None
) -> pd.DataFrame:
    """Evaluate an unchanged bundle on a site's eligible cases with a known outcome.

    This is the Python form of `periop validate`. Cases that scoring would refuse are evaluated
    too, and the cautions say how many there are.

    Args:
        bundle: Path of a bundle directory or zip archive.
        site: Name of a site mapping, or path of its YAML file.
        data_root: Directory that contains the site's data directory.
        out: Directory to write `report.html` with its tables and figures, `metrics.parquet`,
            `predictions.parquet` and `aggregates.json` (for `pool`) to. A `during_surgery` bundle
            adds its results by elapsed time. By default, nothing is written.

    Returns:
        The table of `metrics.parquet`: one row per `metric`, with its `value` and the `low` and
        `high` bounds of a 95% confidence interval. `attrs["cautions"]` lists the limitations of
        the result, such as overlap with the training cases or inputs that the site lacks.

    Raises:
        PeriopError: If the bundle, the mapping or the site's files cannot be read, if the site
            supplies none of the bundle's inputs or defines one differently, or if its cohort
            fails the data checks. Also if `out` has result files that periop did not write.
    """
    if out is not None:
        check_output(out)
    dataset = SiteDataset.from_files(bundle, site, data_root)
    manifest, cohort = dataset.bundle.manifest, dataset.cohort
    parameters = load_parameters(thresholds=manifest.threshold_settings.model_dump())
    cautions = [
        *(f"About the model: {text}" for text in manifest.warnings.values()),
        *dataset.warnings,
        describe_refusals(manifest, cohort, dataset.features),
    ]
    predictors = manifest.predictors.model_copy(update={"notes": tuple(cautions)})
    # If the two site names were equal, the report would describe these patients as held out.
    train_site = manifest.site.name + " (the bundle)" * (manifest.site.name == cohort.site.name)
    fold_predictor = FoldPredictor(
        train_site,
        {manifest.model: dataset.bundle.risk_model},
        np.arange(len(dataset.features)),
    )
    settings = parameters.evaluation
    held_out, scenarios = predict_site(
        [fold_predictor],
        cohort,
        dataset.features,
        predictors,
        manifest.features,
        settings.lead_minutes,
    )
    threshold_keys = {"train_site": train_site, "model": manifest.model, "fold": FINAL_FOLD}
    thresholds = pl.DataFrame(threshold_keys | dict(threshold) for threshold in manifest.thresholds)
    predictions = StudyPredictions(held_out, scenarios, thresholds)
    # Results of a model trained on simulated data are marked as simulated at any test site.
    is_simulated = cohort.site.simulated or "simulated" in manifest.warnings
    overlaps = dict.fromkeys([*cohort.site.overlaps, *[train_site] * dataset.overlap.has_overlap])
    site_changes = {"simulated": is_simulated, "overlaps": tuple(overlaps)}
    marked_cohort = replace(cohort, site=cohort.site.model_copy(update=site_changes))
    cohorts = {cohort.site.name: marked_cohort}
    evaluation = evaluate_study(
        predictions, cohorts, predictors, {}, parameters.thresholds, settings, parameters.seed
    )
    if out is not None:
        landmarks = LandmarkPredictions()
        if manifest.predicts_during_surgery:
            landmarks = predict_during_surgery(
                [replace(fold_predictor, alert_rules={manifest.model: manifest.alert_rule})],
                cohort,
                dataset.features,
                predictors,
                manifest.features,
                resolve_landmark_minutes([cohort], settings),
            )
        landmark_evaluation = landmarks.evaluate_results(settings, parameters.seed)
        with open_output_directory(out) as directory:
            write_study_report(
                directory,
                cohorts=cohorts,
                predictors=predictors,
                developments={},
                evaluation=evaluation,
                explanations={},
                landmark_evaluation=landmark_evaluation,
                model_labels={manifest.model: manifest.label},
                parameters=parameters,
                provenance={
                    "periop": __version__,
                    "Bundle": f"{manifest.label}, {dataset.bundle_origin}",
                    "Bundle's fingerprint": dataset.bundle.fingerprint,
                },
            )
            evaluation.metrics.write_parquet(directory / "metrics.parquet")
            held_out = predictions.held_out.drop("fold", "repeat")
            held_out.write_parquet(directory / "predictions.parquet")
            aggregates = ValidationAggregates.from_predictions(dataset, drop_imputed_asa(held_out))
            aggregates.write_file(directory / AGGREGATES_FILENAME)
            for name, table in landmarks.build_result_tables(landmark_evaluation).items():
                table.drop("fold", strict=False).write_parquet(directory / f"{name}.parquet")
    metrics = evaluation.metrics.to_pandas()
    metrics.attrs["cautions"] = cautions + [SIMULATED_CAUTION] * is_simulated
    return metrics
