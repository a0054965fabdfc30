"""The table of baseline characteristics (a paper's Table 1), with disclosure control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from periop.core.privacy import (
    MIN_PATIENT_COUNT,
    can_summarize,
    count_patients,
    find_shared_levels,
    has_rare_level,
    is_id_like,
)
from periop.evaluation.case_mix import Moments, compute_standardized_difference
from periop.evaluation.subgroup_levels import (
    MAX_LEVEL_COUNT,
    NOT_RECORDED,
    POOLED_LEVEL,
    label_values,
    pool_rare_levels,
)
from periop.reporting.formatting import (
    MISSING_CELL,
    format_measurement,
    format_number,
    format_percent,
)
from periop.reporting.suppression import SUPPRESSED_CELL, SmallCellSuppression
from periop.reporting.terminology import Terminology
from periop.schema.variables import Variable

MAX_UNDECLARED_LEVELS = 12  # for a categorical variable without declared `categories`


def build_characteristics_rows(
    columns: Mapping[str, pl.DataFrame],
    sum_constraints: Sequence[Sequence[str]],
    variables: Mapping[str, Variable],
    suppression: SmallCellSuppression,
    terms: Terminology,
    comparisons: Sequence[tuple[str, str]] = (),
) -> list[list[str]]:
    """Return rows of a group heading, a label, and a cell for each column and comparison.

    Args:
        columns: The cases in each column, by header.
        sum_constraints: Groups of headers whose counts are related by a known sum, such as a
            total and its parts. Complementary suppression is applied within each group.
        variables: The variables to summarize, by column name in the cases.
        suppression: The rule for small counts.
        terms: Supplies the labels of the case and event counts.
        comparisons: Pairs of headers. Each gives the standardised difference of its second column
            from its first.
    """

    def get_indices(groups: Sequence[Sequence[str]]) -> list[list[int]]:
        return [[list(columns).index(header) for header in group] for group in groups]

    # The disclosure checks group by patient many times, which is faster with integer keys.
    frames = [frame.with_columns(pl.col("patient_id").hash()) for frame in columns.values()]
    formatter = _CharacteristicsFormatter(
        frames, get_indices(sum_constraints), get_indices(comparisons), suppression
    )
    rows = [
        ["", terms.case_count_header, *formatter.format_case_counts(), *[""] * len(comparisons)],
        ["", terms.event_count_header, *formatter.format_event_counts()],
    ]
    level_rows = []
    for name, variable in variables.items():
        if variable.kind == "flag":
            rows.append(["", variable.label, *formatter.format_binary_variable(name)])
        elif variable.kind in ("category", "ordinal"):
            level_rows += [
                [variable.label, *row] for row in formatter.format_levels(name, variable)
            ]
        else:
            rows.append(["", format_label_with_unit(variable), *formatter.format_quartiles(name)])
    return rows + level_rows


def format_label_with_unit(variable: Variable) -> str:
    """Return the label of `variable`, with its unit unless the label has it."""
    omit_unit = variable.unit in ("", *variable.label.lower().split())
    return variable.label if omit_unit else f"{variable.label}, {variable.unit}"


def describe_differences(direction: str) -> str:
    """Return the table note on standardised differences, whose `direction` is as in "B minus A"."""
    return (
        f"The standardised mean difference (SMD; {direction}) is the difference in means or "
        "proportions divided by the pooled standard deviation."
    )


def describe_cells(terms: Terminology) -> str:
    """Return the table note that explains the cells, in the nouns of `terms`."""
    return (
        f"Values are median (interquartile range) or number of {terms.case_plural} (percentage), "
        f"among those with a recorded value; “{NOT_RECORDED}” is a percentage of the column total. "
        f"Levels with fewer than {MIN_PATIENT_COUNT} {terms.sampling_units} are pooled, and a "
        "statistic based on so few is hidden."
    )


@dataclass(frozen=True)
class _CharacteristicsFormatter:
    """Formats cells from each column's cases. `sum_constraints` and `comparisons` hold indices."""

    frames: list[pl.DataFrame]
    sum_constraints: list[list[int]]
    comparisons: list[list[int]]
    suppression: SmallCellSuppression

    @cached_property
    def _suppressed_columns(self) -> set[int]:
        return self.suppression.find_suppressed_cells(
            [len(frame) for frame in self.frames], self.sum_constraints
        )

    @property
    def _suppressed_row(self) -> list[str]:
        return [SUPPRESSED_CELL] * (len(self.frames) + len(self.comparisons))

    def format_case_counts(self) -> list[str]:
        return [
            SUPPRESSED_CELL if index in self._suppressed_columns else format_number(len(frame))
            for index, frame in enumerate(self.frames)
        ]

    def format_event_counts(self) -> list[str]:
        return self._format_counts(self._count_binary_values("outcome"))[0]

    def format_binary_variable(self, name: str) -> list[str]:
        if has_rare_level(self._concat_column(name), self._concat_column("patient_id")):
            return self._suppressed_row
        counts, sparse_columns = self._count_binary_values(name), self._find_sparse_columns(name)
        return self._format_counts(counts, sparse_columns, shows_denominator=True)[0]

    def format_levels(self, name: str, variable: Variable) -> list[list[str]]:
        """Return a row for each level: its label, then its cells."""
        patient_ids = self._concat_column("patient_id")
        has_undeclared_levels = variable.kind == "category" and not variable.categories
        max_levels = (
            MAX_UNDECLARED_LEVELS
            if has_undeclared_levels
            else max(MAX_LEVEL_COUNT, len(variable.categories))
        )
        levels = pool_rare_levels(
            *label_values(self._concat_column(name), variable), patient_ids, max_levels
        )
        counts = self._count_levels(levels)
        if (
            has_undeclared_levels
        ):  # an undeclared level's name is suppressed together with its count
            small_levels = [
                level for level, row in counts.items() if self.suppression.has_small_count(max(row))
            ]
            pooled_levels = [level for level in small_levels if level != NOT_RECORDED]
            levels = levels.replace(dict.fromkeys(pooled_levels, POOLED_LEVEL))
            counts = self._count_levels(levels)
        shared_levels = {NOT_RECORDED, *find_shared_levels(levels, patient_ids)}
        rare_rows = [index for index, level in enumerate(counts) if level not in shared_levels]
        sparse_columns = self._find_sparse_columns(name)
        cells = self._format_counts(np.array([*counts.values()]), sparse_columns, rare_rows)
        return [
            [level, *row] for level, row in zip(counts, cells, strict=True) if any(counts[level])
        ]

    def format_quartiles(self, name: str) -> list[str]:
        # The median of an identifier would disclose an identifier.
        if is_id_like(self._concat_column(name), self._concat_column("patient_id")):
            return self._suppressed_row
        cells, moments = [], {}
        for index, frame in enumerate(self.frames):
            recorded = frame[name].drop_nulls().to_numpy()
            if not len(recorded):
                cells.append(MISSING_CELL)
            elif self.suppression.has_small_count(len(recorded)) or not can_summarize(
                frame[name], frame["patient_id"]
            ):
                cells.append(SUPPRESSED_CELL)
            else:
                lower_quartile, median, upper_quartile = map(
                    format_measurement, np.quantile(recorded, [0.25, 0.5, 0.75])
                )
                cells.append(f"{median} ({lower_quartile} to {upper_quartile})")
                moments[index] = Moments.from_values(frame[name])
        return cells + self._format_differences(cells, moments)

    def _format_differences(self, cells: list[str], moments: dict[int, Moments]) -> list[str]:
        """Format each comparison of the row `cells`, if both its columns are in `moments`."""
        differences = []
        for indices in self.comparisons:
            if all(index in moments for index in indices):
                value = compute_standardized_difference(*(moments[index] for index in indices))
                differences.append(format_number(value if np.isfinite(value) else None, 2))
            else:
                is_empty = any(cells[index] == MISSING_CELL for index in indices)
                differences.append(MISSING_CELL if is_empty else SUPPRESSED_CELL)
        return differences

    def _concat_column(self, name: str) -> pl.Series:
        return pl.concat([frame[name] for frame in self.frames])

    def _find_sparse_columns(self, name: str) -> list[int]:
        """Return the indices of the columns in which too few patients have a value of `name`."""
        counts = (count_patients(frame[name], frame["patient_id"]) for frame in self.frames)
        return [index for index, count in enumerate(counts) if 0 < count < MIN_PATIENT_COUNT]

    def _count_binary_values(self, name: str) -> np.ndarray:
        """Return the counts of yes, no and missing, by column."""
        masks = [frame[name] == 1 for frame in self.frames]
        return np.array([[mask.sum(), (~mask).sum(), mask.null_count()] for mask in masks]).T

    def _count_levels(self, levels: pl.Series) -> dict[str, list[int]]:
        """Return each level's count by column, ending with NOT_RECORDED even if it is absent."""
        ends = np.cumsum([len(frame) for frame in self.frames])
        levels_by_column = [
            levels[end - len(frame) : end] for end, frame in zip(ends, self.frames, strict=True)
        ]
        names = dict.fromkeys([*levels.unique().sort(), NOT_RECORDED])
        return {
            name: [int((column_levels == name).sum()) for column_levels in levels_by_column]
            for name in names
        }

    def _format_counts(
        self,
        counts: np.ndarray,
        sparse_columns: Sequence[int] = (),
        rare_rows: Sequence[int] = (),
        shows_denominator: bool = False,
    ) -> list[list[str]]:
        """Format `counts`, whose rows partition each column; the last row counts missing values."""
        indices = np.arange(counts.size).reshape(len(counts), -1)
        constraints = [
            *indices.T.tolist(),
            *(row[constraint].tolist() for row in indices for constraint in self.sum_constraints),
        ]
        required_indices = [
            cell for column in self._suppressed_columns for cell in indices[:, column]
        ]
        required_indices += [cell for column in sparse_columns for cell in indices[:-1, column]]
        if self.suppression.min_count:  # complementary suppression only if enabled
            required_indices += [cell for row in rare_rows for cell in indices[row]]
        is_suppressed = np.isin(
            indices,
            list(
                self.suppression.find_suppressed_cells(
                    counts.ravel().tolist(), constraints, required_indices
                )
            ),
        )
        is_suppressed[list(rare_rows)] = True

        totals = np.tile(counts.sum(axis=0), (len(counts), 1))
        totals[:-1] -= counts[-1]
        has_percentage = ~is_suppressed & ~is_suppressed[-1] & (totals > 0)

        def format_cell(row: int, column: int) -> str:
            count, total, missing_count = (
                counts[row, column],
                totals[row, column],
                counts[-1, column],
            )
            if is_suppressed[row, column]:
                return SUPPRESSED_CELL
            if not total:
                return MISSING_CELL
            if is_suppressed[-1, column]:  # a percentage would disclose the missing count
                return format_number(count)
            denominator = f"/{format_number(total)}" if shows_denominator and missing_count else ""
            return f"{format_number(count)}{denominator} ({format_percent(count / total)})"

        def format_row(row: int) -> list[str]:
            cells = [format_cell(row, column) for column in range(len(self.frames))]
            moments = {
                int(column): Moments.from_proportion(counts[row, column] / totals[row, column])
                for column in np.flatnonzero(has_percentage[row])
            }
            return cells + self._format_differences(cells, moments)

        return [format_row(row) for row in range(len(counts))]
