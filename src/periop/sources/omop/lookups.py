"""Lookups and counts by id, whose cost per batch does not grow with the table."""

import numpy as np
import polars as pl

from periop.core.privacy import MIN_PATIENT_COUNT


class IdIndex:
    """A sorted set of `ids`, in which a lookup costs no time per indexed id."""

    def __init__(self, ids: pl.Series) -> None:
        self.ids = ids.drop_nulls().unique().sort()

    def find_rows(self, ids: pl.Series) -> pl.Series:
        """Return the position of each of `ids` in the sorted set; null if it is absent."""
        indexed, values = self.ids.to_numpy(), ids.fill_null(0).to_numpy()
        positions = np.minimum(indexed.searchsorted(values), len(indexed) - 1)
        is_found = indexed[positions] == values if len(indexed) else np.zeros(len(ids), bool)
        found_positions = pl.when(pl.Series(is_found), ids.is_not_null()).then(pl.Series(positions))
        return pl.select(found_positions).to_series()


class IdLookup:
    """The `values` of `ids`. Of several for one id, the greatest is used."""

    def __init__(self, ids: pl.Series, values: pl.Series) -> None:
        pairs = pl.DataFrame({"id": ids, "value": values}).drop_nulls("id")
        pairs = pairs.group_by("id").agg(pl.col("value").max()).sort("id")
        self._index, self._values = IdIndex(pairs["id"]), pairs["value"]

    def find_values(self, ids: pl.Series) -> pl.Series:
        """Return the value of each of `ids`; null if it has none."""
        return self._values.gather(self._index.find_rows(ids))


class ConceptCounter:
    """Counts rows by concept, and patients up to the disclosure threshold."""

    def __init__(self) -> None:
        self._counts = pl.DataFrame(
            schema={"concept_id": pl.Int64, "row_count": pl.Int64, "people": pl.List(pl.Int64)}
        )

    def add_rows(self, concept_ids: pl.Series, person_ids: pl.Series) -> None:
        """Count one row for each pair of `concept_ids` and `person_ids`. Null is concept 0."""
        counts = (
            pl.DataFrame({"concept_id": concept_ids.fill_null(0), "people": person_ids})
            .group_by("concept_id")
            .agg(
                pl.len().cast(pl.Int64).alias("row_count"),
                pl.col("people").unique().head(MIN_PATIENT_COUNT),
            )
        )
        people = pl.col("people").explode(empty_as_null=False).drop_nulls().unique()
        self._counts = (
            pl.concat([self._counts, counts])
            .group_by("concept_id")
            .agg(pl.col("row_count").sum(), people.head(MIN_PATIENT_COUNT))
        )

    def count_rows(self) -> int:
        """Return the number of rows of all concepts."""
        return int(self._counts["row_count"].sum())

    def list_common_concepts(self, max_count: int) -> dict[int, int]:
        """Return the row counts of the `max_count` commonest concepts that may be disclosed."""
        shared = self._counts.filter(pl.col("people").list.len() >= MIN_PATIENT_COUNT)
        common = shared.sort(-pl.col("row_count"), "concept_id").head(max_count)
        return dict(common.select("concept_id", "row_count").rows())
