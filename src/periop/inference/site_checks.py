"""Checks of a site's tables as a whole, for errors that would affect many cases."""

import numpy as np

from periop.bundle.manifest import Manifest
from periop.core.errors import PeriopError
from periop.features.predictors import Predictors
from periop.features.resampling import Readings
from periop.harmonization.columns import compute_missing_mask, count_rows, get_numeric_column
from periop.harmonization.findings import Finding
from periop.harmonization.records import HarmonizedRecords
from periop.harmonization.rejections import RejectionCause, Rejections, make_rejections
from periop.inference.refusals import format_list
from periop.schema.mapping import SiteMapping

_MAX_MISSING_DOSE_FRACTION = 0.5


def require_unit_lists(findings: list[Finding], mapping: SiteMapping, manifest: Manifest) -> None:
    """Check that each `unit_list` table that converted an input in training is supplied.

    Only applies if `mapping` is of the calibration site of `manifest`.

    Raises:
        PeriopError: If `findings` report such a table as absent.
    """
    site = manifest.calibration_site
    if not site.listed_units or mapping.name != site.name:
        return
    for name in (finding.subject for finding in findings if finding.check == "unchecked_units"):
        table = mapping.events[name]
        converted_inputs = [
            target for target, _ in table.variable_item_pairs if target in site.listed_units
        ]
        if converted_inputs and table.unit_list:
            raise PeriopError(
                f"The table '{table.unit_list.source_name}' is absent, and it gives the units of "
                f"{format_list(converted_inputs)}. Supply it, or state each `unit` in the site "
                "mapping."
            )


def reject_mixed_units(
    records: HarmonizedRecords,
    findings: list[Finding],
    readings: Readings | None,
    predictors: Predictors,
) -> list[Rejections]:
    """Reject every value of an item whose rows mix several units with unstated ones.

    Args:
        records: Supplies the static values.
        findings: Its `mixed_units` errors name the affected variables.
        readings: Supplies the series values. None for a model without series.
        predictors: Defines the variable indices of `readings`.
    """
    rejections = []
    for finding in findings:
        if (finding.severity, finding.check) != ("error", "mixed_units"):
            continue
        name = finding.subject
        if readings is not None and name in predictors.series:
            is_selected = readings.variable_indices == list(predictors.series).index(name)
            case_indices = np.unique(readings.case_indices[is_selected])
        else:
            is_missing = compute_missing_mask(get_numeric_column(records.cases, name))
            case_indices = (~is_missing).nonzero()[0]
        rejections.append(make_rejections(case_indices, RejectionCause.MIXED_UNITS, "", name))
    return rejections


def reject_missing_doses(
    records: HarmonizedRecords, findings: list[Finding], mapping: SiteMapping, manifest: Manifest
) -> list[Rejections]:
    """Reject all cases if `records` cannot contain doses that the model of `manifest` reads.

    A dose without rows is read as not given, which is wrong if no table could have held it. That
    applies if `findings` report its table as absent, or if `mapping` omits most doses, weighted
    by their frequency in training. It does not if `mapping` acknowledges the table's absence.
    """
    dose_frequencies = {
        name: 1 - manifest.inputs[name].missing_share
        for name, variable in manifest.predictors.series.items()
        if name in manifest.inputs and variable.kind in ("rate", "amount")
    }
    supplied_names = {
        name
        for table, table_plan in records.plan.tables.items()
        if table in records.table_names
        or {"absent_table", f"absent_table:{table}"} & {*mapping.acknowledge}
        for name in table_plan.binding_table.targets
    }
    if not (unsupplied_names := [name for name in dose_frequencies if name not in supplied_names]):
        return []
    absent_tables = [finding.subject for finding in findings if finding.check == "absent_table"]
    omitted_names = {
        name for table in absent_tables for name in records.plan.tables[table].binding_table.targets
    }
    # A recalibration at this site already accounts for the doses that it does not record.
    is_allowed = bool(manifest.recalibrations) and mapping.name == manifest.calibration_site.name
    unsupplied_frequency = sum(dose_frequencies[name] for name in unsupplied_names)
    total_frequency = sum(dose_frequencies.values())
    is_allowed |= unsupplied_frequency <= _MAX_MISSING_DOSE_FRACTION * total_frequency
    if is_allowed and not omitted_names.intersection(unsupplied_names):
        return []
    labels = format_list([manifest.predictors.labels[name] for name in unsupplied_names])
    case_indices = np.arange(count_rows(records.cases))
    return [make_rejections(case_indices, RejectionCause.MISSING_DOSE_TABLE, "", labels)]
