"""The specification section: the tables from which a regression's risks can be recomputed."""

import numpy as np
import polars as pl

from periop.evaluation.study_outputs import ModelSpecification
from periop.features.predictors import Predictors
from periop.reporting.blocks import Block, Heading, Paragraph, Section, Table
from periop.reporting.context import ReportContext, SitePairResults
from periop.reporting.formatting import join_with_and
from periop.reporting.suppression import SUPPRESSED_CELL

_SIGNIFICANT_DIGITS = 7
_MEDIAN_DIGITS = 3  # of an exact median, which can be one patient's value
_NUMBER_HEADERS = {
    "imputed": "If missing",
    "log_unit": "Log unit",
    "idf": "IDF",
    "centre": "Centre",
    "scale": "Scale",
}
# How each encoding gives a column's value x.
_ENCODING_DESCRIPTIONS = {
    "value": "the variable itself, with 1 for yes and 0 for no",
    "missing": "1 if the variable is missing, otherwise 0",
    "level": "1 if the variable equals the level, otherwise 0",
    "other level": "1 if the variable is recorded with a level that is not listed, otherwise 0",
    "at least": "1 if the variable is recorded and is at least the level, otherwise 0",
    "word": "if the lower-case text has the level as a whole run of letters, its IDF × text norm / "
    "max(1, the root sum of squared IDFs of all listed words in that text), otherwise 0",
    "embedding": "that component of the text encoder’s output, with no tail compression",
    "summary": "the statistic of the resampled time series that the level names",
    "time score": "t, interpolated linearly between the time scores by elapsed minute, and "
    "constant beyond them",
    "ended": "1 if the prediction is made at the end, otherwise 0",
    "time score × ended": "the product of those two",
}


def build_section(context: ReportContext) -> Section:
    """Build the formulas and the tables of constants for each training site in `context`."""
    blocks: list[Block] = []
    for pair, specification in list_specifications(context):
        if len(context.cohorts) > 1:
            blocks.append(Heading(f"Trained at {context.get_site_title(pair.train_site)}"))
        blocks += _describe_formulas(pair, specification)
        if omissions := list_omissions(context, specification):
            text = (
                f"These tables omit {join_with_and(omissions)}. Use the model’s bundle for those."
            )
            blocks.append(Paragraph(text))
        if context.developments[pair.train_site].compact:
            blocks.append(Paragraph("The compact model’s own section gives its equation."))
        blocks.append(_build_column_table(pair, specification))
        blocks += [
            _build_coefficient_table(pair, specification, model)
            for model in list_specified_models(specification)
        ]
        blocks.append(_build_constant_table(pair, specification))
    return Section("specification", "Model specification", "", blocks)


def list_specifications(context: ReportContext) -> list[tuple[SitePairResults, ModelSpecification]]:
    """Return each reportable internal-validation pair of `context` with its specification."""
    return [
        (pair, explanations.specification)
        for pair in context.reportable_pairs
        if not pair.is_external
        and (explanations := context.explanations.get(pair.train_site))
        and explanations.specification
    ]


def list_specified_models(specification: ModelSpecification) -> list[str]:
    """Return the names of the regressions that have coefficients in `specification`."""
    return list(dict.fromkeys(specification.coefficients.get_column("model", default=[])))


def is_fully_specified(pair: SitePairResults, specification: ModelSpecification) -> bool:
    """Test whether the report of `pair`, with `specification`, defines its recommended model."""
    development = pair.context.developments[pair.train_site]
    if development.recommended_model == "compact":
        return development.compact is not None
    is_listed = development.recommended_model in list_specified_models(specification)
    return is_listed and not list_omissions(pair.context, specification)


def list_omissions(context: ReportContext, specification: ModelSpecification) -> list[str]:
    """Name what a reader needs beside the tables of `specification` to transform every input."""
    preprocessing, columns = context.parameters.preprocessing, specification.columns
    encodings, is_matching = set(columns["encoding"]), preprocessing.imputation == "matching"
    is_omitted = {
        "the resampling of time series and their scaling for networks": "summary" in encodings,
        "the text encoder": "embedding" in encodings,
        "the donors of imputed values": is_matching,
        "the last digits of imputed values": not (preprocessing.tame_extremes or is_matching),
        "constants that would disclose a small count": _find_hidden_rows(context, columns).any(),
    }
    return [description for description, applies in is_omitted.items() if applies]


def _find_hidden_rows(context: ReportContext, columns: pl.DataFrame) -> pl.Series:
    """Mark the `columns` whose constants imply a small count, and their variable's other levels."""
    is_small = pl.col("row_count") < context.suppression.min_count
    is_level = pl.col("encoding").is_in(["value", "missing", "level", "other level", "at least"])
    return columns.select(is_small | (is_level & is_small.any().over("variable"))).to_series()


def _format_constant(value: float | None, digit_count: int = _SIGNIFICANT_DIGITS) -> str:
    """Format `value` so that a spreadsheet reads it as a number."""
    if value is None:
        return ""
    return np.format_float_positional(value + 0.0, digit_count, fractional=False, trim="-")


def _describe_formulas(pair: SitePairResults, specification: ModelSpecification) -> list[Block]:
    encodings, names = set(specification.columns["encoding"]), set(specification.constants["name"])
    definitions = "; ".join(
        f"“{name}” is {text}" for name, text in _ENCODING_DESCRIPTIONS.items() if name in encodings
    )
    text = (
        f"Each column starts as a number x, by its encoding: {definitions}. If x is missing, use "
        "the value under “If missing”. If the column has a log unit, replace x with "
        "ln(1 + max(x, 0) / log unit). Then z = (x − centre) × scale."
    )
    if "Tail limit" in names:
        text += (
            " If |z| exceeds the tail limit, its magnitude becomes tail limit + tail weight × "
            "ln(1 + |z| − tail limit)."
        )
    blocks: list[Block] = [Paragraph(text, "Transformations")]
    if not list_specified_models(specification):
        return blocks
    text = (
        "A regression’s raw score is its intercept plus the sum, over the columns, of each "
        "coefficient times the term that heads it."
    )
    if "Basis width" in names:
        text += (
            " Basis function k is hk(z) = basis height × [tanh((z − basis centre k) / basis width) "
            "+ tanh(basis centre k / basis width)]."
        )
    if any(name.startswith("Calibration knot") for name in names):
        text += (
            " Add to the raw score its calibration shift, interpolated linearly between the "
            "calibration knots and constant beyond them."
        )
    text += " The log odds are calibration intercept + calibration slope × raw score."
    if pair.context.predicts_during_surgery:
        text += (
            f" Before the end of {pair.terms.period_name}, compute them with the calibration of "
            "each listed minute, and interpolate linearly by elapsed minute, without extrapolating."
        )
    text += f" The risk of {pair.terms.outcome.inline_label} is 1 / (1 + exp(−log odds))."
    if pair.is_cross_validated:
        text += " These are the final models, refitted on all rows after cross-validation."
    return [*blocks, Paragraph(text, "Risk")]


def _describe_variable(predictors: Predictors, name: str) -> str:
    """Return the label of the variable `name`, with its unit or the numbers of its grades."""
    label, variable = predictors.labels[name], (predictors.variables | predictors.derived).get(name)
    if variable is None:  # the elapsed time
        return label
    grades = [
        f"{g} = {variable.labels[str(g)]}" for g in variable.grades if str(g) in variable.labels
    ]
    detail = ", ".join(grades) or variable.unit
    return f"{label} ({detail})" if detail else label


def _build_column_table(pair: SitePairResults, specification: ModelSpecification) -> Table:
    context = pair.context
    assert context.predictors is not None
    columns = specification.columns.sort(pl.min("column").over("variable"), "column")
    labels = {
        name: _describe_variable(context.predictors, name) for name in set(columns["variable"])
    }
    digit_counts = dict.fromkeys(_NUMBER_HEADERS, _SIGNIFICANT_DIGITS)
    if not context.parameters.preprocessing.tame_extremes:
        digit_counts["imputed"] = _MEDIAN_DIGITS
    keys = [key for key in _NUMBER_HEADERS if columns[key].count()]
    rows = [
        [
            labels[row["variable"]],
            f"z{row['column'] + 1}",
            row["variable"],
            row["encoding"],
            row["level"] or "",
            *(
                SUPPRESSED_CELL
                if is_hidden and row[key] is not None
                else _format_constant(row[key], digit_counts[key])
                for key in keys
            ),
        ]
        for row, is_hidden in zip(
            columns.to_dicts(), _find_hidden_rows(context, columns), strict=True
        )
    ]
    return Table(
        context.add_site_suffix("model_transformations", pair.train_site),
        "Transformation and imputed value of each input column",
        [
            *("Predictor", "Column", "Variable", "Encoding", "Level"),
            *map(_NUMBER_HEADERS.__getitem__, keys),
        ],
        rows,
        "A column that varies in fewer than five training patients is not used, and not listed.",
        is_grouped=True,
        is_collapsed=True,
    )


def _build_coefficient_table(
    pair: SitePairResults, specification: ModelSpecification, model: str
) -> Table:
    context = pair.context
    assert context.predictors is not None
    coefficients = specification.coefficients.filter(model=model)
    terms = coefficients["term"].unique(maintain_order=True).to_list()
    table = coefficients.pivot("term", index="column", values="value").join(
        specification.columns, "column", maintain_order="left"
    )
    rows = []
    for row in table.to_dicts():
        label = context.predictors.labels[row["variable"]]
        if row["encoding"] != "value":
            label += f": {row['encoding']} {row['level'] or ''}".rstrip()
        rows.append([f"z{row['column'] + 1}", label, *(_format_constant(row[t]) for t in terms)])
    return Table(
        context.add_site_suffix(f"model_coefficients_{model}", pair.train_site),
        f"Coefficients: {context.get_model_label(model)}",
        ["Column", "Predictor", *terms],
        rows,
        is_collapsed=True,
    )


def _build_constant_table(pair: SitePairResults, specification: ModelSpecification) -> Table:
    context = pair.context
    rows = [
        [context.get_model_label(model) if model else "All models", name, _format_constant(value)]
        for model, name, value in specification.constants.rows()
    ]
    return Table(
        context.add_site_suffix("model_constants", pair.train_site),
        "Intercepts, calibration and other constants",
        ["Model", "Constant", "Value"],
        rows,
        is_grouped=True,
        is_collapsed=True,
    )
