"""The computational cost section: model size, training time and latency."""

from periop.reporting.blocks import Section, Table
from periop.reporting.context import ReportContext
from periop.reporting.formatting import format_number


def build_section(context: ReportContext) -> Section:
    """Build the table of the cost of each model that was developed in `context`."""
    rows = [
        [
            f"Trained at {context.get_site_title(site)}",
            model.label,
            format_number(model.parameter_count),
            format_number(model.training_seconds, 1),
            format_number(model.latency_ms, 2),
        ]
        for site, development in context.developments.items()
        for model in development.models
        if not model.sole_member
    ]
    table = Table(
        "cost",
        "Size, training time and latency",
        ["Site", "Model", "Parameters", "Training, seconds", "One prediction, milliseconds"],
        rows,
        "Parameters are weights, coefficients or tree nodes. Times were measured on the machine "
        "that ran the study. Latency is measured from the extracted features, so it excludes "
        "reading records.",
        is_grouped=True,
    )
    return Section("cost", "Computational cost", "", [table])
