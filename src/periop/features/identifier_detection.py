"""Detection of predictors that identify patients or cases."""

import polars as pl

from periop.core.errors import PeriopError
from periop.core.privacy import MIN_PATIENT_COUNT, count_patients, is_id_like
from periop.schema.variables import Variable

# One token with a run of digits, such as MRN-004512. Free text and ICD codes do not match.
_RECORD_NUMBER_PATTERN = r"^[[:graph:]]*[0-9]{4}[[:graph:]]*$"
_MIN_MATCH_FRACTION = 0.5


def reject_identifier_predictors(cases: pl.DataFrame, variables: dict[str, Variable]) -> None:
    """Raise `PeriopError` if a static one of `variables` looks like an identifier in `cases`.

    The message quotes no value.
    """
    for name, variable in variables.items():
        if variable.series or variable.kind == "flag":
            continue
        if problem := _describe_identifier(cases, name, variable):
            raise PeriopError(
                f"'{name}' cannot be a predictor, since it looks like an identifier: {problem} "
                f"Remove it from the site mapping, or set predictors.exclude={name}."
            )


def _describe_identifier(cases: pl.DataFrame, name: str, variable: Variable) -> str | None:
    """Return why the column `name` looks like an identifier, or None if it does not."""
    values, patient_ids = cases[name], cases["patient_id"]
    min_match_count = max(
        MIN_PATIENT_COUNT, _MIN_MATCH_FRACTION * count_patients(values, patient_ids)
    )
    if values.n_unique() < min_match_count:
        return None
    for key in ("case_id", "patient_id"):
        ids = cases[key]
        if variable.is_numeric:
            ids = ids.str.replace_all("[^0-9]", "").cast(pl.Float64, strict=False)
        if values.filter(values == ids).n_unique() >= min_match_count:
            return f"it copies {key}."
    if not is_id_like(values, patient_ids):
        return None
    if variable.kind == "category":
        return "most patients have a level of their own (`codes` can group real levels)."
    if variable.kind == "text":
        is_record_number = values.drop_nulls().str.contains(_RECORD_NUMBER_PATTERN)
        is_identifier = is_record_number.sum() >= _MIN_MATCH_FRACTION * len(is_record_number)
        return "most patients have a code of their own." if is_identifier else None
    if variable.unit:
        return None
    return "each patient has a different integer (a real measurement needs a `unit`)."
