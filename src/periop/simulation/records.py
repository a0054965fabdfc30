"""A hospital's ground-truth records, drawn in batches and independent of the output layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from periop.core.progress import track_progress
from periop.simulation.intraoperative import draw_chart_entries, draw_intraoperative_state
from periop.simulation.patients import draw_operations
from periop.simulation.postoperative import add_postoperative_creatinine
from periop.simulation.procedures import CaseMix
from periop.simulation.risk import compute_true_risk
from periop.simulation.sampling import draw_bernoulli_expression
from periop.simulation.timeline import draw_outcomes_and_times
from periop.simulation.ward_records import draw_diagnoses, draw_labs, draw_ward_vitals

BATCH_CASE_COUNT = 2000


@dataclass(frozen=True)
class SimulatedRecords:
    """The records of one batch of patients. Times are minutes from a patient's first admission."""

    operations: pl.DataFrame  # includes latent columns, such as `risk`
    intraoperative_events: pl.DataFrame  # case_id, patient_id, minute, item, value
    labs: pl.DataFrame  # patient_id, minute, item, value
    ward_vitals: pl.DataFrame  # patient_id, minute, item, value
    diagnoses: pl.DataFrame  # patient_id, minute, code
    rng: np.random.Generator  # for the columns that only one layout has


def draw_records(case_mix: CaseMix, case_count: int, seed: int) -> Iterator[SimulatedRecords]:
    """Yield `case_count` operations of `case_mix` in batches, each seeded from `seed`."""
    for first_index in track_progress(range(0, case_count, BATCH_CASE_COUNT), "Simulating"):
        rng = np.random.default_rng([seed, case_mix.random_stream_id, first_index])
        operations = draw_operations(case_mix, min(BATCH_CASE_COUNT, case_count - first_index), rng)
        state = draw_intraoperative_state(operations, rng)
        operations = operations.with_columns(risk=compute_true_risk(operations, state))
        operations = _add_recording_errors(
            draw_outcomes_and_times(operations, first_index, rng), rng
        )
        entries = draw_chart_entries(operations, state, rng)
        entry_cases = operations.select("case_id", "patient_id", "start")[entries["operation"]]
        # A separate stream, so that these results do not affect any other draw.
        postoperative_rng = np.random.default_rng([seed, case_mix.random_stream_id, first_index, 1])
        labs = draw_labs(operations, rng)
        yield SimulatedRecords(
            operations=operations,
            intraoperative_events=entry_cases.hstack(entries).select(
                "case_id", "patient_id", pl.col("minute") + pl.col("start"), "item", "value"
            ),
            labs=add_postoperative_creatinine(labs, operations, state, postoperative_rng),
            ward_vitals=draw_ward_vitals(operations, rng),
            diagnoses=draw_diagnoses(operations, rng),
            rng=rng,
        )


def _add_recording_errors(operations: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Round ages to five years, and add missing values and zero heights at random."""
    draw_mask = partial(draw_bernoulli_expression, rng, len(operations))
    return operations.with_columns(
        age=((pl.col("age") / 5).round() * 5).clip(20, 90).cast(pl.Int64),
        asa=pl.when(~draw_mask(0.025)).then("asa"),
        weight=pl.when(~draw_mask(0.01)).then("weight"),
        height=pl.when(draw_mask(0.002)).then(0).when(~draw_mask(0.01)).then("height"),
        code=pl.when(~draw_mask(0.003)).then("code"),
    )
