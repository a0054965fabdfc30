"""The constants from which a reader can recompute the risks of each regression."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from periop.evaluation.study_outputs import ModelSpecification
from periop.features.extraction import Features
from periop.features.predictors import ELAPSED_TIME_VARIABLE, Predictors
from periop.models.calibration import Calibration
from periop.models.risk_model import RiskModel
from periop.models.tabular.logistic import LogisticModel
from periop.preprocessing.preprocessor import Preprocessor
from periop.preprocessing.scaling import Scaler
from periop.preprocessing.static_encoder import StaticEncoder

REGRESSION_MODELS = ("additive", "logistic", "multitask", "asa")
ALL_MODELS = ""  # the `model` of a constant of the preprocessing
_CHUNK_CASE_COUNT = 5000
_COLUMN_SCHEMA = {
    **dict.fromkeys(("variable", "encoding", "level"), pl.String()),
    **dict.fromkeys(("imputed", "log_unit", "idf", "centre", "scale"), pl.Float64()),
}

Row = dict[str, Any]


def build_specification(
    risk_models: Mapping[str, RiskModel],
    features: Features,
    row_indices: np.ndarray,
    predictors: Predictors,
) -> ModelSpecification:
    """Tabulate the preprocessing of `risk_models`, and the coefficients of their regressions.

    Args:
        risk_models: Models with the same preprocessor, by name.
        features: The features of the cohort.
        row_indices: The training rows, in which rare values are counted.
        predictors: Names the summary statistics.
    """
    preprocessor = next(iter(risk_models.values())).preprocessor
    columns = pl.DataFrame(_describe_columns(preprocessor, features, predictors), _COLUMN_SCHEMA)
    row_counts = _count_varying_rows(preprocessor, features, row_indices)
    columns = columns.with_columns(row_count=row_counts).with_row_index("column")
    selected_columns = columns["column"].to_numpy()
    if preprocessor.selected_columns is not None:
        selected_columns = preprocessor.selected_columns
    columns = columns.filter(pl.col("scale") > 0)  # any other column is always zero

    coefficients, constants = [], [(ALL_MODELS, *c) for c in _list_shared_constants(preprocessor)]
    for name in REGRESSION_MODELS:
        if name not in risk_models:
            continue
        model, model_columns = risk_models[name].model, selected_columns
        assert isinstance(model, LogisticModel)
        if name == "asa":
            asa_index = preprocessor.feature_schema.static_variables.index("asa")
            model_columns = selected_columns[[asa_index]]
        blocks = model.coefficients.astype(np.float64).reshape(-1, len(model_columns))
        terms = _name_terms(model, len(blocks), preprocessor.progress_encoder is not None)
        coefficients += [
            pl.DataFrame({"model": name, "term": term, "column": model_columns, "value": block})
            .cast({"column": pl.UInt32})
            .join(columns, "column", "semi", maintain_order="left")
            for term, block in zip(terms, blocks, strict=True)
        ]
        constants += [(name, *c) for c in _list_model_constants(model, risk_models[name])]
    return ModelSpecification(
        columns,
        pl.concat(coefficients) if coefficients else pl.DataFrame(),
        pl.DataFrame(
            constants, {"model": pl.String, "name": pl.String, "value": pl.Float64}, orient="row"
        ),
    )


def get_statistic_names(features: Features, predictors: Predictors) -> tuple[str, ...]:
    """Return the names that `predictors` gives to the statistics in `features.summaries`."""
    constants = predictors.feature_constants
    is_paper = features.summaries.shape[2] == len(constants.paper_statistics)
    return constants.paper_statistics if is_paper else constants.extended_statistics


def _describe_columns(
    preprocessor: Preprocessor, features: Features, predictors: Predictors
) -> list[Row]:
    """Describe each tabular column before any feature selection, in order."""
    rows = _describe_static_columns(preprocessor.static_encoder)
    for name, tfidf in preprocessor.tfidf_encoders.items():
        rows += [
            _build_row(name, "word", word, idf=idf, centre=mean, scale=1)
            for word, idf, mean in zip(tfidf.vocabulary, tfidf.idf, tfidf.mean, strict=True)
        ]
    for name, scaler in preprocessor.embedding_scalers.items():
        rows += [
            _build_row(name, "embedding", str(number), centre=mean, scale=scaler.scale)
            for number, mean in enumerate(scaler.mean, 1)
        ]
    rows += [_build_row(name, "text", scale=0) for name in preprocessor.raw_text_variables]

    statistics = get_statistic_names(features, predictors)
    summaries = zip(preprocessor.summary_variables, preprocessor.summary_columns, strict=True)
    rows += _add_scaling(
        [_build_row(name, "summary", statistics[c % len(statistics)]) for name, c in summaries],
        preprocessor.summary_scaler,
    )
    if preprocessor.progress_encoder:
        rows += [
            _build_row(ELAPSED_TIME_VARIABLE, encoding, centre=0, scale=1)
            for encoding in ("time score", "ended", "time score × ended")
        ]
    return rows


def _describe_static_columns(encoder: StaticEncoder) -> list[Row]:
    assert encoder.scaler is not None
    names = encoder.numeric_names
    rows = [_build_row(names[column], "value") for column in encoder.selected_columns]
    rows += [_build_row(names[column], "missing") for column in encoder.missing_indicator_columns]
    for name, levels in encoder.levels.items():
        rows += [_build_row(name, "missing" if lv is None else "level", lv) for lv in levels]
        rows += [_build_row(name, "other level")] * (name in encoder.pooled_variables)
    if "asa" in names:
        rows += [_build_row("asa", "at least", str(value)) for value in encoder.asa_thresholds]
    rows = _add_scaling(rows, encoder.scaler)
    return [row | {"imputed": None} for row in rows] if encoder.imputer else rows


def _build_row(variable: str, encoding: str, level: str | None = None, **numbers: float) -> Row:
    row = {"variable": variable, "encoding": encoding, "level": level}
    return row | {key: float(number) for key, number in numbers.items()}


def _add_scaling(rows: list[Row], scaler: Scaler) -> list[Row]:
    arrays = scaler.median, scaler.log_unit, scaler.mean, scaler.weight
    return [
        row
        | {"log_unit": log_unit or None, "centre": mean, "scale": weight}
        | {"imputed": median if row["encoding"] in ("value", "summary") else None}
        for row, median, log_unit, mean, weight in zip(
            rows, *(array.tolist() for array in arrays), strict=True
        )
    ]


def _count_varying_rows(
    preprocessor: Preprocessor, features: Features, row_indices: np.ndarray
) -> np.ndarray:
    """Count the rows in which each column is not at its median, as its centre can disclose."""
    preprocessor = replace(preprocessor, selected_columns=None)
    counts, medians = np.zeros(len(preprocessor.feature_schema.tabular_variables), np.int64), None
    chunk_count = -(-len(row_indices) // _CHUNK_CASE_COUNT)
    for rows in np.array_split(row_indices, chunk_count):
        tabular = preprocessor.transform_rows(features, rows, include_sequences=False).tabular
        if medians is None:
            medians = np.quantile(tabular, 0.5, axis=0, method="lower")
        counts += (tabular != medians).sum(axis=0)
    return counts


def _name_terms(model: LogisticModel, term_count: int, is_time_varying: bool) -> list[str]:
    """Name the blocks of the coefficients of `model`, in the order of its prediction matrix."""
    basis = getattr(model, "basis", None)
    terms = [f"h{number}(z)" for number in range(1, len(basis.centres_sd) + 1)] if basis else []
    terms += [f"{term} × t" for term in terms if is_time_varying]
    return [*terms, "z"][:term_count]


def _list_shared_constants(preprocessor: Preprocessor) -> Iterator[tuple[str, float]]:
    scaler = preprocessor.static_encoder.scaler
    if scaler and scaler.limit:
        yield from (("Tail limit", scaler.limit), ("Tail weight", scaler.tail_weight))
    if tfidf := next(iter(preprocessor.tfidf_encoders.values()), None):
        yield "Text norm", tfidf.vector_norm
    if progress := preprocessor.progress_encoder:
        for minute, value in zip(progress.knot_minutes, progress.knot_values, strict=True):
            yield f"Time score at minute {minute:g}", value


def _list_model_constants(
    model: LogisticModel, risk_model: RiskModel
) -> Iterator[tuple[str, float]]:
    yield "Intercept", model.intercept
    if basis := getattr(model, "basis", None):
        yield from ((f"Basis centre {n}", c) for n, c in enumerate(basis.centres_sd, 1))
        yield from (("Basis width", basis.width_sd), ("Basis height", basis.height))
    yield from _list_calibration_constants(risk_model.calibration, "")
    if by_minute := risk_model.landmark_calibration:
        for minute, calibration in zip(by_minute.minutes, by_minute.calibrations, strict=True):
            yield from _list_calibration_constants(calibration, f" at minute {minute:.7g}")


def _list_calibration_constants(
    calibration: Calibration, suffix: str
) -> Iterator[tuple[str, float]]:
    yield f"Calibration intercept{suffix}", calibration.intercept
    yield f"Calibration slope{suffix}", calibration.slope
    for number, (knot, shift) in enumerate(
        zip(calibration.knots, calibration.shifts, strict=True), 1
    ):
        yield f"Calibration knot {number}{suffix}", knot
        yield f"Calibration shift {number}{suffix}", shift
