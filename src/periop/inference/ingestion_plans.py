"""Harmonization plans that read a bundle's inputs, in a site's layout or the bundle's own."""

from collections.abc import Mapping
from math import ceil

from periop.bundle.manifest import Manifest
from periop.core.errors import PeriopError
from periop.core.parameters import EligibilityCriteria
from periop.harmonization.bindings import VariableBinding
from periop.harmonization.eligibility import ELIGIBILITY_RULE_INPUTS, remove_eligibility_rules
from periop.harmonization.plan import (
    BUILTIN_DERIVATION_INPUTS,
    DURATION_COLUMN,
    CaseTablePlan,
    HarmonizationPlan,
    LongTablePlan,
    ParsingOptions,
)
from periop.harmonization.plan_compiler import TrainedInputs, compile_plan, inherit_derivation_rules
from periop.inference.column_matching import InputColumn, build_aliases, build_dictionary_aliases
from periop.schema.column_sections import ValueCoding
from periop.schema.dictionary import load_dictionary
from periop.schema.mapping import DEFAULT_MAX_OPERATION_HOURS, SiteMapping
from periop.schema.sections import CasesTable, EventsTable
from periop.schema.variables import Variable

CASES_TABLE, EVENTS_TABLE, CASE_ID_COLUMN = "cases", "events", "case_id"
LONG_FORMAT_COLUMNS = ("minute", "variable", "value")
ELIGIBILITY_VARIABLES = tuple(name for names in ELIGIBILITY_RULE_INPUTS.values() for name in names)
_BMI_SOURCE_VARIABLES = tuple(sorted(BUILTIN_DERIVATION_INPUTS["bmi"]))
# Read even if they are not predictors, for eligibility, weight-based doses and the body mass index.
_AUXILIARY_VARIABLES = (*ELIGIBILITY_VARIABLES, *_BMI_SOURCE_VARIABLES)


def get_model_variables(manifest: Manifest) -> dict[str, Variable]:
    """Return the predictors of `manifest` and the auxiliary variables needed to read them."""
    dictionary, predictors = load_dictionary(), manifest.predictors.variables
    source_names = [
        source_name
        for name, variable in predictors.items()
        for source_name in list_source_variables(name, variable)
    ]
    auxiliary_names = [
        name
        for name in (*_AUXILIARY_VARIABLES, *source_names)
        if name in dictionary and name not in predictors
    ]
    return predictors | {name: dictionary[name] for name in auxiliary_names}


def get_validated_variables(manifest: Manifest) -> dict[str, Variable]:
    """Return the variables whose values affect a case's risk or eligibility under `manifest`."""
    variables, rules = get_model_variables(manifest), manifest.site.eligibility
    names = {*manifest.inputs, *[DURATION_COLUMN] * manifest.has_intraoperative_inputs}
    for name in manifest.inputs:
        names.update(list_source_variables(name, variables[name]))
    for rule, rule_inputs in ELIGIBILITY_RULE_INPUTS.items():
        if getattr(rules, rule):
            names.update(rule_inputs)
    return {name: variable for name, variable in variables.items() if name in names}


def list_source_variables(name: str, variable: Variable) -> tuple[str, ...]:
    """Return the names of the variables from which `variable`, called `name`, is derived."""
    if variable.derived:
        return variable.derived.source_variables
    return _BMI_SOURCE_VARIABLES if name == "bmi" else ()


def build_trained_inputs(manifest: Manifest) -> TrainedInputs:
    """Collect the variable definitions and category levels that `manifest` was trained with."""
    levels = {name: profile.levels for name, profile in manifest.inputs.items()}
    return TrainedInputs(manifest.predictors.variables, levels)


def compile_bundle_plan(
    manifest: Manifest,
    columns: Mapping[str, InputColumn],
    is_wide: bool = False,
    unit_column: str | None = None,
) -> HarmonizationPlan:
    """Compile the plan for tables in the bundle's own layout.

    Event times are in minutes from the start of surgery.

    Args:
        manifest: Defines the variables to read.
        columns: By variable name, its column in the case table or in a wide event table.
        is_wide: Whether the event table has one column per series.
        unit_column: The column of units in a long event table.
    """
    variables, series = get_model_variables(manifest), manifest.predictors.series
    bindings = {}
    for name, variable in variables.items():
        header, unit = columns.get(name, InputColumn(name))
        bindings[name] = VariableBinding(name, variable, header, ValueCoding(unit=unit))
    static_bindings = [binding for name, binding in bindings.items() if name not in series]
    case_plan = CaseTablePlan(
        CasesTable(file=CASES_TABLE, case_id=CASE_ID_COLUMN),
        {},
        static_bindings,
        optional_columns=[CASE_ID_COLUMN, *(binding.source for binding in static_bindings)],
        has_relative_times=True,
    )
    table_plans = {}
    if series:
        items = {name: bindings[name].source for name in series}
        long_format_fields = (
            {} if is_wide else {"item": "variable", "value": "value", "unit_column": unit_column}
        )
        table = EventsTable.model_validate(
            {"file": EVENTS_TABLE, "case_id": CASE_ID_COLUMN, "time": "minute", "from_start": True}
            | {"optional": True, "items": items, **long_format_fields}
        )
        table_plans[EVENTS_TABLE] = LongTablePlan(
            table,
            "minutes",
            [bindings[name] for name in series],
            optional_columns=[CASE_ID_COLUMN, *items.values()],
            aliases=build_dictionary_aliases(is_series=True) | build_aliases(series),
        )
    max_duration_minutes = (
        manifest.inputs[DURATION_COLUMN].high
        if DURATION_COLUMN in manifest.inputs
        else manifest.max_elapsed_minutes
    )
    max_hours = max(DEFAULT_MAX_OPERATION_HOURS, ceil((max_duration_minutes or 0) / 60))
    parsing_options = ParsingOptions(rejects_invalid_rows=True, rejects_unknown_items=True)
    return HarmonizationPlan(
        load_dictionary() | variables, parsing_options, case_plan, table_plans, max_hours
    )


def compile_site_plan(
    mapping: SiteMapping,
    manifest: Manifest,
    *,
    include_outcome: bool = False,
    optional_id_column: str | None = None,
) -> HarmonizationPlan:
    """Compile the plan for a site's own tables. Only what the bundle reads has to be present.

    Args:
        mapping: Describes the site's tables.
        manifest: Defines the variables to read.
        include_outcome: Whether to read the outcome columns too.
        optional_id_column: A column of case ids to use, if present, when `mapping` has no
            `case_id`.
    """
    trained_inputs, variables = build_trained_inputs(manifest), get_model_variables(manifest)
    extended_mapping = inherit_derivation_rules(mapping, trained_inputs)
    plan = compile_plan(extended_mapping, (), trained_inputs, variables, include_outcome)
    require_compatible_variables(mapping.name, plan.variables, manifest)
    if optional_id_column and not mapping.cases.case_id:
        plan.cases = plan.cases.copy_with_optional_id(optional_id_column)
    return plan


def require_compatible_variables(
    site_name: str, variables: Mapping[str, Variable], manifest: Manifest
) -> None:
    """Check the `variables` of the site `site_name` against the predictors of `manifest`.

    Raises:
        PeriopError: If the site supplies none of the predictors, or defines one differently.
    """
    predictors = manifest.predictors.variables
    for name in predictors.keys() & variables.keys():
        fields = ("categories", "kind", "series", "unit")
        expected, actual = predictors[name], variables[name]
        if mismatched_fields := [
            field for field in fields if getattr(actual, field) != getattr(expected, field)
        ]:
            raise PeriopError(
                f"The site defines '{name}' with another {' and '.join(mismatched_fields)} than "
                "the bundle does. Under variables in its mapping, copy the definition from the "
                "bundle's manifest.json."
            )
    if not predictors.keys() & variables.keys():
        raise PeriopError(
            f"The site '{site_name}' supplies none of the bundle's inputs, which model_card.txt "
            "lists. Check the site and its mapping."
        )


def get_eligibility(mapping: SiteMapping | None, manifest: Manifest) -> EligibilityCriteria:
    """Return the rules of `manifest` at its training site, and those of `mapping` elsewhere."""
    if mapping is None or mapping.name == manifest.site.name:
        return manifest.site.eligibility
    return mapping.eligibility


def get_scoring_eligibility(mapping: SiteMapping | None, manifest: Manifest) -> EligibilityCriteria:
    """Return `get_eligibility`, with the rules of `manifest` for any that `mapping` omits.

    `needs_series` is removed, since readings after the scored minute would decide it. Input
    validation checks the coverage of a record instead.
    """
    rules = get_eligibility(mapping, manifest)
    if mapping is not None and mapping.name != manifest.site.name:
        explicit_rules = {name: getattr(rules, name) for name in rules.model_fields_set}
        rules = manifest.calibration_site.eligibility.model_copy(update=explicit_rules)
    return remove_eligibility_rules(rules, ["needs_series"] * rules.needs_series)
