"""Validation of a user-supplied table of predictions."""

from collections.abc import Sequence

import polars as pl

from periop.core.configuration import format_suggestion
from periop.core.errors import PeriopError
from periop.core.privacy import MIN_PATIENT_COUNT, has_rare_level, is_id_like
from periop.evaluation.results import SUPPLIED_SITE
from periop.evaluation.subgroup_levels import make_id_subgroup_error
from periop.schema.spellings import normalize_variable_name

KEY_COLUMNS = ["train_site", "test_site", "model"]
MAX_MODEL_COUNT = 50
_KNOWN_COLUMNS = ("outcome", "risk", "case_id", "patient_id", "asa_imputed", *KEY_COLUMNS)
_OUTCOME_ALIASES = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def validate_predictions(predictions: pl.DataFrame, subgroups: Sequence[str]) -> pl.DataFrame:
    """Validate `predictions`, and return them with standard column names and types.

    Without a `case_id` every row is its own case, so no two models share one. Rows of the model
    "asa" that are marked `asa_imputed` are dropped, as they are from a study's own results.

    Returns:
        KEY_COLUMNS, `case_id`, `patient_id`, `outcome`, `risk`, and `subgroup:<name>` for each
        name in `subgroups`.

    Raises:
        PeriopError: If a required column is missing or a value is invalid.
    """
    if predictions.is_empty():
        raise PeriopError("The predictions have no rows.")
    matches = {name: _find_column(predictions, name) for name in (*_KNOWN_COLUMNS, *subgroups)}
    columns = {name: values for name, values in matches.items() if values is not None}
    for name in ("outcome", "risk", *subgroups):
        if name not in columns:
            raise PeriopError(
                f"The predictions have no column '{name}'. "
                f"{format_suggestion(name, predictions.columns)}"
            )
    defaults = {"train_site": SUPPLIED_SITE, "test_site": SUPPLIED_SITE, "model": "model"}
    case_id = (
        _parse_key_column(columns["case_id"])
        if "case_id" in columns
        else pl.int_range(len(predictions), eager=True)
    )
    validated = pl.DataFrame(
        {
            "case_id": case_id,
            "patient_id": _parse_key_column(columns["patient_id"])
            if "patient_id" in columns
            else case_id,
            "outcome": _parse_outcome_column(columns["outcome"]),
            "risk": _parse_risk_column(columns["risk"]),
        }
        | {f"subgroup:{name}": columns[name] for name in subgroups}
    ).with_columns(
        (pl.lit(_parse_key_column(columns[name])) if name in columns else pl.lit(default)).alias(
            name
        )
        for name, default in defaults.items()
    )
    id_columns = {normalize_variable_name("case_id"), normalize_variable_name("patient_id")}
    for name in subgroups:
        if normalize_variable_name(name) in id_columns or is_id_like(
            columns[name], validated["patient_id"]
        ):
            raise make_id_subgroup_error(name, "the subgroups")
    for name in (*KEY_COLUMNS, *subgroups):
        if name in columns and columns[name].dtype == pl.String:
            _validate_spellings(columns[name], validated["patient_id"])
    _validate_models(validated)
    if "case_id" in columns:
        _validate_cases(validated)
    if "asa_imputed" in columns:
        is_imputed = _normalize_text(columns["asa_imputed"]).str.to_lowercase().is_in(["true", "1"])
        validated = validated.filter(~(is_imputed.fill_null(False) & (validated["model"] == "asa")))
    return validated


def _find_column(table: pl.DataFrame, name: str) -> pl.Series | None:
    """Find the column `name`, ignoring case and spacing so that no patient key is overlooked."""
    matches = [
        column
        for column in table.columns
        if normalize_variable_name(column) == normalize_variable_name(name)
    ]
    if len(matches) > 1:
        raise PeriopError(f"The columns {' and '.join(matches)} could both be '{name}'. Keep one.")
    if matches and table[matches[0]].dtype.is_nested():
        raise PeriopError(f"Column '{matches[0]}' must hold one value in each row.")
    return table[matches[0]] if matches else None


def _normalize_text(values: pl.Series) -> pl.Series:
    values = values.fill_nan(None) if values.dtype.is_float() else values
    return values.cast(pl.String).str.strip_chars().str.normalize("NFC").replace("", None)


def _parse_key_column(values: pl.Series) -> pl.Series:
    text = _normalize_text(values)
    _raise_for_invalid_rows(
        text.is_null(), values.name, "is empty", "Fill it in every row, or remove the column."
    )
    return text


def _parse_outcome_column(values: pl.Series) -> pl.Series:
    if not values.dtype.is_numeric():
        values = _normalize_text(values).str.to_lowercase().replace(_OUTCOME_ALIASES)
    numbers = values.cast(pl.Float64, strict=False)
    hint = "Write 1 if the outcome occurred and 0 if not, and remove cases where it is unknown."
    _raise_for_invalid_rows(
        ~numbers.is_in([0.0, 1.0]).fill_null(False), values.name, "is not 0 or 1", hint
    )
    return numbers.cast(pl.Int8)


def _parse_risk_column(values: pl.Series) -> pl.Series:
    values = values if values.dtype.is_numeric() else _normalize_text(values)
    risk = values.cast(pl.Float64, strict=False).fill_nan(None)
    hint = "Give every case a probability from 0 to 1, not a percentage, score or log odds."
    _raise_for_invalid_rows(risk.is_null(), values.name, "is missing or not a number", hint)
    _raise_for_invalid_rows(~risk.is_between(0, 1), values.name, "is outside 0 to 1", hint)
    return risk


def _validate_spellings(values: pl.Series, patient_ids: pl.Series) -> None:
    """Reject variant spellings: rows of "XGBoost" would be missing from those of "xgboost"."""
    text = _normalize_text(values)
    names = text.drop_nulls().unique(maintain_order=True)
    normalized = names.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if normalized.is_duplicated().any():
        first, second, *_ = names.filter(
            normalized == normalized.filter(normalized.is_duplicated())[0]
        )
        spellings, is_variant = f"both '{first}' and '{second}'", text.is_in([first, second])
        if has_rare_level(text.filter(is_variant), patient_ids.filter(is_variant)):
            first_row, second_row = ((text == name).arg_true()[0] + 1 for name in (first, second))
            spellings = f"two spellings of a value, in data rows {first_row:,} and {second_row:,}"
        raise PeriopError(
            f"Column '{values.name}' holds {spellings}. Spell them alike, or tell them apart by "
            "more than letter case or a full stop."
        )


def _validate_models(predictions: pl.DataFrame) -> None:
    models = predictions.group_by(KEY_COLUMNS, maintain_order=True).agg(
        pl.col("outcome").mean(), pl.col("patient_id").n_unique()
    )
    if models["model"].n_unique() > MAX_MODEL_COUNT:
        raise PeriopError(
            f"Column 'model' names {models['model'].n_unique():,} models, and the limit is "
            f"{MAX_MODEL_COUNT}. Check that it holds model names, or evaluate fewer at a time."
        )
    for *_, model, event_rate, patient_count in models.rows():
        if event_rate in (0, 1):
            description = f"model '{model}'"
            if patient_count < MIN_PATIENT_COUNT:
                description = f"a model with fewer than {MIN_PATIENT_COUNT} patients"
            raise PeriopError(
                f"Column 'outcome' is {event_rate:.0f} in every row of {description}. "
                "An evaluation needs both events and non-events."
            )


def _validate_cases(predictions: pl.DataFrame) -> None:
    _raise_for_invalid_rows(
        predictions.select(~pl.struct(*KEY_COLUMNS, "case_id").is_first_distinct()).to_series(),
        "case_id",
        "repeats a case of the same model",
        "Keep one risk for each case and model; name different models in a column 'model'.",
    )
    if predictions["model"].n_unique() == 1:
        return
    for column in predictions.drop(*KEY_COLUMNS, "case_id", "risk").columns:
        first = pl.col(column).first().over("train_site", "test_site", "case_id")
        _raise_for_invalid_rows(
            predictions.select(pl.col(column).ne_missing(first)).to_series(),
            column.removeprefix("subgroup:"),
            "differs between models for the same case_id",
            "Make them agree, or give different cases different ids.",
        )


def _raise_for_invalid_rows(
    is_invalid: pl.Series, column_name: str, problem: str, hint: str
) -> None:
    if is_invalid.any():
        raise PeriopError(
            f"Column '{column_name}' {problem} in {is_invalid.sum():,} of {len(is_invalid):,} "
            f"rows, first in data row {is_invalid.arg_true()[0] + 1:,}. {hint}"
        )
