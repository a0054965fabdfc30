"""Conversion between a bundle's manifest and its equation.yml."""

import re
from typing import Any

import numpy as np
import yaml

from periop import __version__
from periop.bundle.input_rules import InputRules
from periop.bundle.manifest import Manifest, ModelWarningCode
from periop.bundle.profiles import InputProfile
from periop.core.configuration import FrozenModel
from periop.core.parameters import EligibilityCriteria, load_parameters
from periop.features.predictors import Predictors
from periop.models.calibration import Calibration
from periop.models.equation.definition import EQUATION_FORMAT_VERSION, EquationDefinition
from periop.models.equation.model import EquationModel
from periop.models.equation.terms import Equation
from periop.models.risk_model import RiskModel
from periop.models.thresholds import DEATH_TIER_BOUNDARIES, Threshold
from periop.preprocessing.preprocessor import Preprocessor
from periop.schema.cohort import SiteMetadata
from periop.schema.dictionary import load_dictionary
from periop.schema.outcomes import MORTALITY_LABELS, is_death_label
from periop.schema.variables import Variable

EQUATION_FILENAME = "equation.yml"
_OTHER_TIER_BOUNDARIES = (0.05, 0.2)  # for an outcome other than death, whose rate is unknown
_IMPORTED_WARNING = (
    "It is an imported equation, and has not been recalibrated here. Validate it on your own "
    "patients before quoting its risks."
)


class DevelopmentRecord(FrozenModel):
    """What periop adds to an equation that it fitted, so that an import refuses the same cases."""

    site: str
    title: str
    cases: int
    events: int
    eligibility: EligibilityCriteria
    warnings: dict[ModelWarningCode, str]
    required: tuple[str, ...]
    inputs: dict[str, InputProfile]
    input_rules: InputRules


class EquationFile(EquationDefinition):
    """The content of equation.yml."""

    development: DevelopmentRecord | None = None


def format_equation_file(manifest: Manifest, equation: Equation) -> str:
    """Return the text of equation.yml for the calibrated `equation` of `manifest`."""
    site, dictionary = manifest.calibration_site, load_dictionary()
    sample = manifest.recalibrations[-1] if manifest.recalibrations else manifest
    content: dict[str, Any] = {
        "format_version": EQUATION_FORMAT_VERSION,
        "label": manifest.label,
        "source": manifest.site.credit,
        "notes": list(manifest.site.notes),
        "outcome": {
            "label": site.outcome_label,
            "name": site.outcome,
            "is_death": site.outcome_is_death,
            "definition": site.outcome_definition,
        },
        **equation.model_dump(mode="json", exclude_defaults=True),
        "variables": {
            name: changes
            for name, variable in manifest.predictors.variables.items()
            if (changes := _list_changed_fields(variable, dictionary.get(name)))
        },
        "tiers": list(manifest.threshold_settings.tier_boundaries),
        "alert_threshold": manifest.alert_threshold.threshold,
    }
    if sample.cases:
        content["development"] = DevelopmentRecord(
            site=site.name,
            title=site.title,
            cases=sample.cases,
            events=sample.deaths,
            eligibility=site.eligibility,
            warnings=manifest.warnings,
            required=manifest.required,
            inputs=manifest.inputs,
            input_rules=manifest.effective_input_rules,
        ).model_dump(mode="json", exclude_defaults=True)
    return "".join(f"# {text}\n" for text in manifest.warning_labels) + yaml.safe_dump(
        content, default_flow_style=None, sort_keys=False, allow_unicode=True, width=100
    )


def _list_changed_fields(variable: Variable, built_in: Variable | None) -> dict[str, Any]:
    if built_in is None:
        return variable.model_dump(mode="json", exclude_defaults=True)
    fields, defaults = (v.model_dump(mode="json") for v in (variable, built_in))
    return {key: value for key, value in fields.items() if value != defaults[key]}


def build_equation_predictors(equation: Equation, dictionary: dict[str, Variable]) -> Predictors:
    """Return the inputs of `equation` in `dictionary`, with the variables that they derive from."""
    names = equation.input_names
    rules = [rule for name in names if (rule := dictionary[name].derived)]
    names += [name for rule in rules for name in rule.source_variables if name in dictionary]
    return Predictors(
        prediction_time="before_surgery",
        step_minutes=5,
        variables={name: dictionary[name] for name in names},
        left_out={},
    )


def convert_equation_file(file: EquationFile) -> tuple[Manifest, RiskModel]:
    """Return the manifest and the model of a bundle that applies `file` unchanged."""
    equation, development, site = file.equation, file.development, _build_site_metadata(file)
    predictors = build_equation_predictors(equation, file.dictionary)
    model = EquationModel(equation, np.zeros(len(equation.terms)))
    tiers = file.tiers or (
        DEATH_TIER_BOUNDARIES if site.outcome_is_death else _OTHER_TIER_BOUNDARIES
    )
    threshold = tiers[1] if file.alert_threshold is None else file.alert_threshold
    rule = f"given_{threshold}"
    parameters = load_parameters(thresholds={"alert_rule": rule, "tiers": tiers})
    profiles = {
        name: InputProfile(missing_share=0, levels=_list_levels(name, equation, predictors))
        for name in equation.input_names
    }
    required = {name for name in profiles if name not in equation.optional_names}
    input_rules = InputRules.create_permissive(predictors)
    if development:
        profiles = {name: development.inputs.get(name, p) for name, p in profiles.items()}
        required = {*development.required, *(required - development.inputs.keys())}
        unseen_values = input_rules.unseen_values | development.input_rules.unseen_values
        input_rules = development.input_rules.model_copy(update={"unseen_values": unseen_values})
    manifest = Manifest(
        periop_version=__version__,
        model="equation",
        label=file.label,
        method=model.method_description,
        site=site,
        training="",
        cases=development.cases if development else 0,
        deaths=development.events if development else 0,
        exclusions=(),
        holds_training_cases=False,
        row_sketch=None,
        warnings={**(development.warnings if development else {}), "imported": _IMPORTED_WARNING},
        thresholds=(Threshold(rule=rule, threshold=threshold, supported=True),),
        threshold_settings=parameters.thresholds,
        performance=None,
        required=tuple(name for name in profiles if name in required),
        input_rules=input_rules,
        inputs=profiles,
        predictors=predictors,
        features=parameters.features,
    )
    preprocessor = Preprocessor.create_unfitted(predictors)
    return manifest, RiskModel(preprocessor, model, Calibration(intercept=0, slope=1))


def _list_levels(name: str, equation: Equation, predictors: Predictors) -> tuple[str, ...]:
    """Return the categories of the input `name`, or else the levels that `equation` names."""
    if (variable := predictors.variables[name]).is_numeric:
        return ()
    factors = [factor for factor in equation.factors if factor.variable == name]
    levels = (level for factor in factors for level in (*factor.level, *factor.other_than))
    return variable.categories or tuple(dict.fromkeys(levels))


def _build_site_metadata(file: EquationFile) -> SiteMetadata:
    outcome, development = file.outcome, file.development
    names_by_label = {label.casefold(): name for name, label in MORTALITY_LABELS.items()}
    name = outcome.name or names_by_label.get(outcome.label.casefold()) or _slugify(outcome.label)
    is_death = name in MORTALITY_LABELS or is_death_label(outcome.label)
    return SiteMetadata(
        name=development.site if development else "an external source",
        title=development.title if development else file.label,
        credit=file.source,
        simulated=bool(development and "simulated" in development.warnings),
        outcome=name,
        outcome_label=outcome.label,
        outcome_is_death=is_death if outcome.is_death is None else outcome.is_death,
        outcome_definition=outcome.definition or f"{outcome.label}.",
        eligibility=development.eligibility if development else EligibilityCriteria(),
        notes=file.notes,
    )


def _slugify(text: str) -> str:
    return re.sub(r"\W+", "_", text.casefold()).strip("_")
