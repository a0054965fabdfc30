"""The provenance section: the software, data and parameters needed to reproduce the run."""

from periop.core.configuration import flatten_keys
from periop.reporting.blocks import Section, Table
from periop.reporting.context import ReportContext
from periop.reporting.formatting import format_setting

# These do not affect the results, and a path can identify a person or a server.
OMITTED_PARAMETERS = {"data_root", "output_dir", "run_name"}
EVALUATION_PARAMETERS = {"seed", "thresholds", "evaluation", "report"}
# The report of an outcome other than death describes these parameters instead of naming them.
DEATH_PARAMETER_DESCRIPTIONS = {
    "evaluation.min_deaths": "evaluation: minimum events in a subgroup",
    "networks.survivors_per_death": "networks: non-events sampled per event",
    "tabular.survivors_per_death": "tabular: non-events sampled per event",
    "tabular.tree_survivors_per_death": "trees: non-events sampled per event",
}


def build_section(context: ReportContext) -> Section:
    """Build the tables of the provenance and the parameters in `context`."""
    settings = context.parameters.model_dump(
        mode="json",
        exclude=OMITTED_PARAMETERS,
        include=None if context.developments else EVALUATION_PARAMETERS,
    )
    rows = [[label, text] for label, text in context.provenance.items()]
    rows += [
        [
            f"Not fitted at {context.get_site_title(site)}",
            f"{context.get_model_label(model)}: {reason}",
        ]
        for site, development in context.developments.items()
        for model, reason in development.excluded_models.items()
    ]
    descriptions = {} if context.terms.outcome.is_death else DEATH_PARAMETER_DESCRIPTIONS
    blocks = [
        Table("provenance", "Software, data and running time", ["Item", "Value"], rows),
        Table(
            "parameters",
            "Parameters of this run, as named in conf/parameters.yml",
            ["Parameter", "Value"],
            [
                [descriptions.get(name, name), format_setting(value)]
                for name, value in flatten_keys(settings).items()
            ],
            "A parameter with a colon is described rather than named." * bool(descriptions),
            is_collapsed=True,
        ),
    ]
    return Section("provenance", "Provenance", "", blocks)
