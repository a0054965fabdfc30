"""The list of the runs in an output directory."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from periop.core.errors import PeriopError
from periop.core.paths import parse_path
from periop.runs.results import RunResults, find_runs

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

_SCHEMA = {
    **dict.fromkeys(("run", "name", "site", "outcome"), pl.String),
    "cases": pl.Int64,
    "model": pl.String,
    **dict.fromkeys(("auroc", "low", "high"), pl.Float64),
    "simulated": pl.Boolean,
}


def list_runs(output_dir: Path | str = "data") -> "pd.DataFrame":
    """List the successful runs into `output_dir`, oldest first, as `periop runs` does.

    Args:
        output_dir: The parameter `output_dir` of the runs.

    Returns:
        A row for each run and outcome: `run` (its directory in `runs/`), `name`, `site`, `outcome`,
        the number of `cases` at `site`, the recommended `model`, its `auroc` there with the
        `low` and `high` limits of a 95% confidence interval, and `simulated`. A damaged run has
        only `run`, and is logged.

    Raises:
        PeriopError: If `output_dir` has no run.
    """
    if not (runs := find_runs(parse_path(output_dir))):
        raise PeriopError(f"There are no runs in {output_dir}. Give the output_dir of `kedro run`.")
    rows = []
    for run in runs:
        try:
            summaries = [_summarize_results(results) for results in run.list_outcomes()]
        except PeriopError as error:
            logger.warning("%s", error)
            summaries = [{}]
        rows += [{"run": run.directory.name} | summary for summary in summaries]
    return pl.DataFrame(rows, schema=_SCHEMA).to_pandas()


def _summarize_results(results: RunResults) -> dict[str, Any]:
    model, row = results.record.recommended_model, dict[str, Any]()
    if (cases := results.read_table("cases", ("site",))) is not None and len(cases):
        site = cases["site"][0]
        row |= {"site": site, "cases": (cases["site"] == site).sum()}
        if model and (metrics := results.read_metrics()) is not None:
            keys = {"train_site": site, "test_site": site, "model": model, "metric": "auroc"}
            for auroc, low, high in metrics.filter(**keys).select("value", "low", "high").rows():
                row |= {"auroc": auroc, "low": low, "high": high}
    return row | {
        "name": results.name or None,
        "outcome": results.outcome or None,
        "model": model,
        "simulated": results.is_simulated,
    }
