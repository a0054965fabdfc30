"""The Python API for applying a bundle to data frames, dictionaries or single files."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from periop.bundle.bundle import Bundle
from periop.bundle.manifest import Manifest
from periop.core.parameters import load_parameters
from periop.inference.case_batch import CaseBatch
from periop.inference.explanation import Explanation, explain_snapshot
from periop.inference.ingestion_plans import CASES_TABLE, list_source_variables
from periop.inference.input_reader import EventTablesInput, InputReader
from periop.inference.refusals import get_accepted_value_labels
from periop.inference.requested_minutes import TimestampInput, resolve_requested_minutes
from periop.inference.score_tables import insert_skipped_rows
from periop.inference.scoring import FeatureSnapshot, Scorer, summarize_scores
from periop.schema.mapping import SiteMapping, load_mapping
from periop.sources.dictionaries import TableArgument, convert_to_rows


def load_bundle(path: Path | str, site: Path | str | None = None) -> "RiskCalculator":
    """Load a bundle for prediction.

    Checksums are verified, and no stored code is run. Load a bundle once and reuse the
    calculator, since it caches the compiled mapping.

    Args:
        path: Path of a bundle directory or zip archive.
        site: Name of a site mapping, or path of its YAML file. With a mapping, the calculator
            takes tables as that site exports them. Without one, it takes tables in the bundle's
            own names and units, which `RiskCalculator.inputs` lists.

    Returns:
        A calculator that applies the bundle's model.

    Raises:
        PeriopError: If the bundle is missing, is corrupted or has a newer format version, or if
            the site mapping is missing or invalid.
    """
    return RiskCalculator(Bundle.load(Path(path)), load_mapping(str(site)) if site else None)


class RiskCalculator:
    """Predictions, explanations and trajectories from one bundle.

    Create one with `load_bundle`. All methods share one input validation: a case that fails it
    gets a `reason` instead of a risk, and does not raise an error.

    Args:
        bundle: The loaded bundle.
        mapping: Site mapping that describes the input tables, or `None` for tables in the
            bundle's own layout.
        use_labels: Whether warnings name inputs by their clinical labels, at most five per
            warning, instead of listing all variable names.
    """

    def __init__(
        self, bundle: Bundle, mapping: SiteMapping | None = None, *, use_labels: bool = False
    ) -> None:
        self.bundle, self.scorer = bundle, Scorer(bundle, use_labels=use_labels)
        self.mapping, self.reader = mapping, InputReader(bundle.manifest, mapping)

    @property
    def manifest(self) -> Manifest:
        """The bundle's metadata, such as its training site, inputs, thresholds and performance."""
        return self.bundle.manifest

    @property
    def inputs(self) -> pd.DataFrame:
        """The model's inputs, one per row, in descending order of importance.

        | Column | Content |
        |---|---|
        | `variable`, `label` | The input's name and clinical label |
        | `kind`, `unit` | Its type, such as `measurement` or `category`, and its unit |
        | `series` | Whether it is a time series, read from the event table |
        | `required` | Whether a case without it gets no risk |
        | `low`, `high` | Its range in the training data |
        | `categories` | The accepted levels of a category, or the labels of an ordinal |
        | `derived_from` | The inputs from which a missing value is computed |
        """
        variables = self.manifest.predictors.variables
        return pd.DataFrame(
            {
                "variable": name,
                **variables[name].model_dump(include={"label", "kind", "unit", "series"}),
                "required": name in self.manifest.required,
                "low": profile.low,
                "high": profile.high,
                "categories": self._list_categories(name),
                "derived_from": self._list_sufficient_sources(name),
            }
            for name, profile in self.manifest.inputs.items()
        )

    @cached_property
    def attribution_tolerance(self) -> float:
        """The completeness error that `explain` allows integrated gradients, in raw log odds.

        It is the default of the parameter `explanations.tolerance`, read on first use so that
        loading a bundle stays fast.
        """
        return load_parameters().explanations.tolerance

    def predict(
        self,
        cases: TableArgument,
        tables: EventTablesInput = None,
        *,
        at_minute: float | None = None,
        as_of: TimestampInput = None,
    ) -> pd.DataFrame:
        """Predict the calibrated risk of the outcome for each case.

        Args:
            cases: One row per case, as a data frame, a list of dictionaries, a dictionary of
                one case or of columns, or the path of a CSV, Parquet or Excel file.
            tables: The event table, or a dict of tables keyed by their name or `file` in the
                site mapping. Each has one of the forms of `cases`. Omit it for a model that
                reads only `cases`.
            at_minute: Use only the data recorded up to this many minutes after the start of
                surgery. Cannot be combined with `as_of`.
            as_of: Use only the data recorded up to this time on the site's clock. Requires a
                site mapping.

        Returns:
            One row per case, in the order of `cases`, and with its index if it is a data frame.
            A case has either `risk`, `tier` and `alert`, or a `reason` why it has none. The
            other columns are `case_id`, `warnings` about the case, `model_warnings` about the
            bundle and, for an operation in progress, `minute`. Such an operation has a `risk` only
            from a `during_surgery` bundle, and otherwise a `score_if_ended_now`.
            `attrs["reason_counts"]` counts the cases by kind of reason, and `attrs["findings"]`
            lists what was dropped or altered in reading.

        Raises:
            PeriopError: If a table cannot be read, lacks a required column or is misread as a
                whole, or if `at_minute` or `as_of` is invalid.
        """
        if isinstance(cases, Mapping):
            cases = convert_to_rows(CASES_TABLE, cases)
        case_batch, source_rows = self.read_cases(cases, tables)
        snapshot = self._build_snapshot(case_batch, at_minute, as_of)
        columns = self.scorer.compute_score_columns(snapshot)
        if isinstance(cases, pd.DataFrame | list | tuple):
            columns = insert_skipped_rows(columns, source_rows, len(cases))
        scores = summarize_scores(columns, snapshot)
        if isinstance(cases, pd.DataFrame):
            scores.index = cases.index
        scores.attrs["findings"] = case_batch.format_findings()
        return scores

    def explain(
        self,
        cases: TableArgument,
        tables: EventTablesInput = None,
        *,
        at_minute: float | None = None,
        as_of: TimestampInput = None,
    ) -> Explanation:
        """Attribute each case's calibrated log odds to its inputs.

        Args:
            cases: One row per case, as for `predict`.
            tables: The event table or a dict of tables, as for `predict`.
            at_minute: Use only the data recorded up to this many minutes after the start of
                surgery. Cannot be combined with `as_of`.
            as_of: Use only the data recorded up to this time on the site's clock. Requires a
                site mapping.

        Returns:
            The attributions of each case that has a `risk` or a `score_if_ended_now`. Refused
            cases are omitted, and a repeated `case_id` appears once.

        Raises:
            PeriopError: Under the same conditions as `predict`.
        """
        case_batch, _ = self.read_cases(cases, tables)
        snapshot = self._build_snapshot(case_batch, at_minute, as_of)
        return explain_snapshot(self.bundle, snapshot, self.attribution_tolerance)

    def trajectory(
        self,
        cases: TableArgument,
        tables: EventTablesInput = None,
        *,
        at_minute: float | None = None,
        as_of: TimestampInput = None,
    ) -> pd.DataFrame:
        """Score each case at successive minutes, using only the data recorded by each minute.

        Only a `during_surgery` bundle gives a calibrated risk before the end of surgery.

        Args:
            cases: One row per case, as for `predict`.
            tables: The event table or a dict of tables, as for `predict`.
            at_minute: End each trajectory this many minutes after the start of surgery. Cannot
                be combined with `as_of`.
            as_of: End each trajectory at this time on the site's clock. Requires a site
                mapping.

        Returns:
            One row per case and time point, with `case_id`, `minute` and `model_warnings`. The
            points lie on the model's time grid, followed by the last minute. A `during_surgery`
            bundle adds `risk`, `tier` and `alert`, or a `reason`. Any other adds
            `score_if_ended_now`, for at most 120 points per case. Refused cases are omitted.

        Raises:
            PeriopError: If the model reads no intraoperative series, and under the same
                conditions as `predict`.
        """
        case_batch, _ = self.read_cases(cases, tables)
        snapshot = self._build_snapshot(case_batch, at_minute, as_of)
        return self.scorer.compute_trajectories(case_batch, snapshot)

    def read_cases(
        self, cases: TableArgument, tables: EventTablesInput
    ) -> tuple[CaseBatch, np.ndarray]:
        """Read and harmonize the input tables without scoring them.

        Args:
            cases: One row per case, as for `predict`.
            tables: The event table, a dict of tables or `None`, as for `predict`.

        Returns:
            The batch of cases and, for each case, the index of its row in `cases`.

        Raises:
            PeriopError: If a table cannot be read or lacks a required column.
        """
        return self.reader.read_cases(cases, tables)

    def _list_categories(self, name: str) -> tuple[str, ...]:
        """Return the accepted levels of a category, or the labels of an ordinal."""
        variable = self.manifest.predictors.variables[name]
        if variable.kind == "flag" or (variable.is_numeric and not variable.labels):
            return ()
        value_labels = get_accepted_value_labels(name, self.manifest)
        return tuple(
            value if isinstance(value, str) else label for value, label in value_labels.items()
        )

    def _list_sufficient_sources(self, name: str) -> tuple[str, ...]:
        """Return the inputs from which a missing value of `name` can be derived exactly."""
        variable = self.manifest.predictors.variables[name]
        source_names = list_source_variables(name, variable)
        is_exact = not (variable.derived and variable.derived.other_points)
        return source_names if is_exact and set(source_names) <= self.manifest.inputs.keys() else ()

    def _build_snapshot(
        self, case_batch: CaseBatch, at_minute: float | None, as_of: TimestampInput
    ) -> FeatureSnapshot:
        requested_minutes = resolve_requested_minutes(case_batch, self.mapping, at_minute, as_of)
        return self.scorer.build_snapshot(case_batch, requested_minutes)
