"""Adds a run's parameters and metrics to the MLflow run that kedro-mlflow has started.

kedro-mlflow itself logs only the parameters of the nodes that run, so none of a reused node, and
no metrics. Only aggregates are logged here: no artifact, and no patient's row.
"""

import os
import re
import sys
from pathlib import Path


def disable_mlflow_telemetry() -> None:
    """Turn off MLflow's usage telemetry, which is on by default."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # `kedro` may import its plugins, and so MLflow, before the project's settings.
    if telemetry := sys.modules.get("mlflow.telemetry"):
        telemetry.set_telemetry_client()


def log_run_to_mlflow(run_directory: Path) -> None:
    """Log the results in `run_directory`, if an MLflow run is active."""
    if not ((mlflow := sys.modules.get("mlflow")) and mlflow.active_run()):
        return
    from periop.reporting.formatting import format_setting
    from periop.runs.results import RunResults

    run = RunResults(run_directory)
    # The prefix avoids the keys that kedro-mlflow has logged, whose values cannot be changed.
    mlflow.log_params(
        {
            _clean_key(f"periop.{key}"): format_setting(value)
            for key, value in run.parameters.items()
        }
    )
    tags = {"periop.run": run_directory.name, "periop.simulated": run.is_simulated}
    mlflow.set_tags(tags | ({"mlflow.runName": run.name} if run.name else {}))
    for results in run.list_outcomes():
        if (table := results.read_metrics()) is None:
            continue
        metrics: dict[str, float] = {}
        home_site, recommended_model = (
            results.record.sites[0].name,
            results.record.recommended_model,
        )
        for train_site, test_site, model, metric, *values in table.rows():
            is_home = train_site == test_site == home_site
            prefix = results.outcome if is_home else f"{results.outcome}/{train_site}/{test_site}"
            is_recommended = train_site == home_site and model == recommended_model
            metrics |= {
                _clean_key(f"{prefix}/{name}/{metric}{suffix}"): value
                for name in [model, *["recommended"] * is_recommended]
                for suffix, value in zip(("", "_low", "_high"), values, strict=True)
                if value is not None
            }
        mlflow.log_metrics(metrics)


def _clean_key(key: str) -> str:
    """Replace the characters that MLflow refuses in a key."""
    return re.sub(r"[^\w./ -]", "_", key)
