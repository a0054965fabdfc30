"""Restriction of a site's cohort to the cases for which an imported equation is defined."""

from dataclasses import replace

import numpy as np
import polars as pl

from periop.bundle.manifest import Manifest
from periop.core.errors import PeriopError
from periop.models.equation.notation import EXCLUSION_PREFIX, describe_exclusion
from periop.models.equation.terms import Equation, find_missing_values, select_frame_columns
from periop.schema.cohort import Cohort


def exclude_undefined_cases(cohort: Cohort, equation: Equation, manifest: Manifest) -> Cohort:
    """Return `cohort` without the cases that `equation`, the model of `manifest`, excludes.

    An equation has no imputation, so it also excludes a case that lacks an input with no term for
    a missing value. Each exclusion is a step of the cohort's flow.

    Raises:
        PeriopError: If the site does not record an input that the equation needs.
    """
    variables = manifest.predictors.variables
    columns = select_frame_columns(cohort.cases, equation.input_names)
    is_eligible = (
        cohort.cases["exclusion"].is_null() & cohort.cases["outcome"].is_not_null()
    ).to_numpy()
    missing_masks = {
        name: find_missing_values(values)
        for name, values in columns.items()
        if name not in equation.optional_names
    }
    unrecorded_names = [name for name, mask in missing_masks.items() if mask[is_eligible].all()]
    if not equation.tolerates_unrecorded_inputs(unrecorded_names):
        raise PeriopError(
            f"{manifest.label} needs inputs that the site '{cohort.site.name}' does not record: "
            f"{', '.join(unrecorded_names)}. Add them to its mapping."
        )
    masks = {
        describe_exclusion(factor, variables): factor.evaluate(columns[factor.variable]) > 0
        for factor in equation.excluded
    }
    masks[f"{EXCLUSION_PREFIX}an input is missing"] = np.any(
        [mask for name, mask in missing_masks.items() if name not in unrecorded_names], axis=0
    )
    exclusions, steps = cohort.cases["exclusion"].clone(), []
    for reason, mask in masks.items():
        if len(rows := np.flatnonzero(is_eligible & mask)):
            exclusions.scatter(rows, reason)
            is_eligible = is_eligible & ~mask
            steps.append((reason, len(rows), int(is_eligible.sum())))
    flow = cohort.flow.vstack(pl.DataFrame(steps, cohort.flow.schema, orient="row"))
    return replace(cohort, cases=cohort.cases.with_columns(exclusions), flow=flow)


def list_equation_cautions(cohort: Cohort, equation: Equation) -> list[str]:
    """Return cautions on the cases of `cohort` that `equation` excludes, and on absent inputs."""
    count = cohort.flow.filter(pl.col("step").str.starts_with(EXCLUSION_PREFIX))["excluded"].sum()
    total_count = count + len(cohort.study_cases)
    caution = (
        f"The equation is undefined for {count:,} of the {total_count:,} eligible cases, which "
        "lack one of its inputs or are outside its population. They are left out."
    )
    approximation = (
        "The inputs that the site lacks score nothing, so the equation is approximated. It gives "
        "no risk to a case without them until it is recalibrated at this site."
    )
    is_approximated = not {*equation.site_optional} <= cohort.variables.keys()
    return [approximation] * is_approximated + [caution] * bool(count)
