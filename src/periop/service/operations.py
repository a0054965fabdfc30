"""The predict, explain and trajectory operations, from a request body to a response."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from fastapi import Response

from periop.bundle.manifest import Manifest
from periop.core.errors import PeriopError
from periop.inference.calculator import RiskCalculator
from periop.inference.case_batch import CaseBatch
from periop.inference.explanation import explain_snapshot
from periop.inference.requested_minutes import resolve_requested_minutes
from periop.inference.score_tables import build_score_rows, insert_skipped_rows
from periop.inference.scoring import NO_TRAJECTORY_MESSAGE, FeatureSnapshot
from periop.schema.codes import normalize_code
from periop.service.errors import RequestError, build_json_response
from periop.service.limits import Limits
from periop.service.refusal_details import RefusalLocator
from periop.service.request_parser import ScoringRequest, build_limit_error, parse_request

Operation = Literal["predict", "explain", "trajectory"]


def list_operations(manifest: Manifest) -> list[Operation]:
    """Return the operations that the bundle of `manifest` supports."""
    return ["predict", "explain", "trajectory"] if manifest.reads_series else ["predict", "explain"]


def is_simulated(manifest: Manifest) -> bool:
    """Return whether the model of `manifest` was fitted or recalibrated on simulated data."""
    sites = [manifest.site, *(record.site for record in manifest.recalibrations)]
    return "simulated" in manifest.warnings or any(site.simulated for site in sites)


class ScoringService:
    """Applies `calculator` to request bodies that are within `limits`."""

    def __init__(self, calculator: RiskCalculator, limits: Limits) -> None:
        self.calculator, self.limits = calculator, limits
        self._locator = RefusalLocator(calculator)
        self._is_simulated = is_simulated(calculator.manifest)

    def handle_request(self, operation: Operation, body: bytes | bytearray) -> Response:
        """Return the response of `operation` to `body`, which is a 4xx if it is refused."""
        try:
            return self._run_operation(operation, body)
        except RequestError as error:
            return error.build_response()
        except PeriopError as error:
            return RequestError(422, "invalid_table", ["body"], str(error)).build_response()
        finally:
            normalize_code.cache_clear()  # it would retain the request's free text

    def _run_operation(self, operation: Operation, body: bytes | bytearray) -> Response:
        calculator, limits, is_detailed = self.calculator, self.limits, operation != "predict"
        if operation not in list_operations(calculator.manifest):
            raise RequestError(422, "unsupported", ["path", operation], NO_TRAJECTORY_MESSAGE)
        request = parse_request(
            body, limits, limits.detailed_cases if is_detailed else limits.cases
        )
        try:
            calculator.reader.index_tables_by_name(request.events)
        except PeriopError as error:
            raise RequestError(422, "invalid_table", ["body", "events"], str(error)) from None
        case_batch, source_rows = calculator.read_cases(request.cases, request.events)
        max_steps = limits.detailed_time_steps if is_detailed else limits.time_steps
        snapshot = self._build_snapshot(request, case_batch, max_steps)
        columns = calculator.scorer.compute_score_columns(snapshot)
        content = {
            "predictions": build_score_rows(
                insert_skipped_rows(columns, source_rows, len(request.cases))
            ),
            "detail": self._locator.list_details(request.cases, source_rows, snapshot),
            "findings": case_batch.format_findings(),
            "simulated": self._is_simulated,
        }
        if all(snapshot.refusals):
            return build_json_response(content, 422)
        if operation == "explain":
            content |= self._explain_cases(snapshot)
        elif operation == "trajectory":
            points = calculator.scorer.compute_trajectories(case_batch, snapshot)
            content["trajectory"] = _convert_frame(points)
        return build_json_response(content)

    def _build_snapshot(
        self, request: ScoringRequest, case_batch: CaseBatch, max_steps: int
    ) -> FeatureSnapshot:
        calculator = self.calculator
        try:
            requested_minutes = resolve_requested_minutes(
                case_batch, calculator.mapping, request.at_minute, request.as_of
            )
        except PeriopError as error:
            raise RequestError(422, "invalid_value", ["body", "as_of"], str(error)) from None
        if case_batch.readings is not None:
            minutes = calculator.scorer.find_cutoffs(case_batch, requested_minutes).minutes
            if minutes.sum() / calculator.manifest.predictors.step_minutes > max_steps:
                raise build_limit_error(["body", "cases"], "time steps", max_steps)
        return calculator.scorer.build_snapshot(case_batch, requested_minutes)

    def _explain_cases(self, snapshot: FeatureSnapshot) -> dict[str, Any]:
        calculator = self.calculator
        explanation = explain_snapshot(
            calculator.bundle, snapshot, calculator.attribution_tolerance
        )
        return {
            "method": explanation.method,
            "attributions": _convert_frame(explanation.attributions),
            "by_minute": _convert_frame(explanation.by_minute),
            "experts": _convert_frame(explanation.experts),
        }


def _convert_frame(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return build_score_rows(
        {str(name): column.to_numpy(object, na_value=np.nan) for name, column in frame.items()}
    )
