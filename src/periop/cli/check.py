"""The `periop check` command."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from periop.cli.options import DEFAULT_DATA_ROOT, DataRootOption, EnvOption, SiteOption


def run_check_command(
    site: SiteOption,
    data_root: DataRootOption = DEFAULT_DATA_ROOT,
    outcome: Annotated[
        str,
        typer.Option(help="site, in_hospital, 30_day or a name under outcomes; a+b for several."),
    ] = "site",
    prediction_time: Annotated[
        str, typer.Option(help="auto, before_surgery, during_surgery or end_of_surgery.")
    ] = "auto",
    env: EnvOption = None,
) -> None:
    """Report a site's cohort flow, missingness and data quality issues, without training."""
    import rich

    from periop.core.parameters import load_parameters
    from periop.harmonization.cohort import define_cohort, harmonize_outcomes, ingest_source
    from periop.harmonization.cohort_checks import require_trainable_cohort
    from periop.harmonization.outcomes import resolve_outcomes
    from periop.harmonization.quality_report import print_quality_report
    from periop.schema.mapping import load_mapping
    from periop.sources.datasets.lookup import use_environment
    from periop.sources.demonstration import prepare_demonstration
    from periop.sources.site_source import open_site_source

    settings = load_parameters(
        prediction_time=prediction_time, cohort={"outcome": outcome, "eligibility": "site"}
    )
    mapping = load_mapping(site)
    resolve_outcomes(mapping, settings.cohort.outcome)  # a typo fails before any file is read
    with use_environment(env), TemporaryDirectory() as temporary_directory:
        if mapping.demonstration and not (data_root / mapping.folder).exists():
            data_root = prepare_demonstration(mapping, Path(temporary_directory, "raw"))
        raw_tables = ingest_source(open_site_source(mapping, data_root))
    definition = define_cohort([raw_tables], settings.prediction_time, settings.cohort)
    cohorts = harmonize_outcomes(raw_tables, definition)
    print_quality_report(cohorts, rich.get_console())
    checked_names = [cohort.site.outcome for cohort in cohorts]
    if other_names := [name for name in mapping.outcomes if name not in checked_names]:
        typer.echo(f"Not checked: {', '.join(other_names)}. Select outcomes with --outcome.")
    for cohort in cohorts:
        require_trainable_cohort(cohort)
    typer.echo("Nothing stands in the way of training.")
