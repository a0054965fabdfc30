"""A site's labelled cohort and its features for a bundle, for validation and recalibration."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from periop.bundle.bundle import Bundle
from periop.core.parameters import CohortSettings
from periop.deployment.equation_cohort import exclude_undefined_cases, list_equation_cautions
from periop.deployment.overlap import OverlapResult, find_overlap
from periop.features.extraction import Features, extract_features
from periop.features.predictors import MAX_UNMATCHED_FRACTION
from periop.harmonization.cohort import CohortDefinition, build_cohorts, ingest_source
from periop.harmonization.cohort_checks import require_trainable_cohort
from periop.harmonization.eligibility import ELIGIBILITY_RULE_INPUTS
from periop.harmonization.outcomes import resolve_trained_outcome
from periop.inference.batch import locate_site_files
from periop.inference.ingestion_plans import (
    build_trained_inputs,
    get_eligibility,
    require_compatible_variables,
)
from periop.schema.cohort import Cohort


@dataclass(frozen=True)
class SiteDataset:
    """A bundle with a site's cohort, and the features that the bundle reads from it."""

    bundle: Bundle
    cohort: Cohort
    features: Features  # of the cohort's study cases

    @classmethod
    def from_files(
        cls, bundle: Path | str, site: Path | str, data_root: Path | str
    ) -> "SiteDataset":
        """Load `bundle`, and build the cohort of the mapping `site` from `data_root`.

        An input is missing for every case if the site does not supply it, or only from a column
        that defines an outcome.
        """
        file_source = locate_site_files(site, data_root)
        loaded_bundle = Bundle.load(Path(bundle))
        manifest = loaded_bundle.manifest
        outcome = resolve_trained_outcome(file_source.mapping, manifest.calibration_site)
        settings = CohortSettings.model_validate(
            {
                "outcome": outcome.name,
                "optional_rules": list(ELIGIBILITY_RULE_INPUTS),
                "eligibility": get_eligibility(file_source.mapping, manifest),
            }
        )
        definition = CohortDefinition(
            prediction_time=manifest.predictors.prediction_time, settings=settings
        )
        trained_inputs = build_trained_inputs(manifest)
        (cohort,) = build_cohorts(ingest_source(file_source, trained_inputs), definition, [outcome])
        require_compatible_variables(cohort.site.name, cohort.variables, manifest)
        leaking_names = cohort.findings.filter(check="defines_outcome")["subject"].to_list()
        variables = {
            name: variable
            for name, variable in cohort.variables.items()
            if name not in leaking_names
        }
        missing_columns = [
            pl.lit(None, pl.Float64 if variable.is_numeric else pl.String).alias(name)
            for name, variable in manifest.predictors.variables.items()
            if not variable.series and (name not in cohort.cases or name in leaking_names)
        ]
        cohort = replace(
            cohort, variables=variables, cases=cohort.cases.with_columns(missing_columns)
        )
        if equation := loaded_bundle.equation:
            cohort = exclude_undefined_cases(cohort, equation, manifest)
        require_trainable_cohort(cohort)
        features = extract_features(
            cohort.study_cases, cohort.events, manifest.predictors, manifest.features
        )
        return cls(loaded_bundle, cohort, features)

    @cached_property
    def overlap(self) -> OverlapResult:
        """The overlap of the cohort with the bundle's training and recalibration rows."""
        return find_overlap(self.bundle.manifest, self.cohort)

    @property
    def bundle_origin(self) -> str:
        """Where the bundle comes from, as a phrase."""
        manifest = self.bundle.manifest
        return f"trained at {manifest.site.title}" if manifest.cases else "imported"

    @property
    def missing_input_labels(self) -> list[str]:
        """The labels of the bundle's inputs that the site does not supply."""
        manifest = self.bundle.manifest
        missing_names = (name for name in manifest.inputs if name not in self.cohort.variables)
        return [manifest.predictors.labels[name] for name in missing_names]

    @property
    def warnings(self) -> list[str]:
        """The limitations of results from this site, such as overlap or missing inputs."""
        manifest, site = self.bundle.manifest, self.cohort.site
        messages = list(self.overlap.warnings)
        if not site.has_same_outcome(manifest.calibration_site):
            is_same_name = site.outcome == manifest.calibration_site.outcome
            messages.append(
                f"The {'definition of the ' * is_same_name}outcome differs. "
                f"The bundle's: {manifest.calibration_site.outcome_definition} "
                f"This site's: {site.outcome_definition}"
            )
        if labels := self.missing_input_labels:
            messages.append(
                f"The site lacks {len(labels)} of the model's {len(manifest.inputs)} "
                f"inputs, which are missing for every case: {'; '.join(labels)}."
            )
        if equation := self.bundle.equation:
            messages += list_equation_cautions(self.cohort, equation)
        for name in manifest.inputs:
            if name not in manifest.predictors.categorical_variables:
                continue
            levels = self.cohort.study_cases[name].drop_nulls()
            unseen_count = (~levels.is_in(manifest.inputs[name].levels)).sum()
            pooled_count = manifest.inputs[name].pooled_share * len(self.features)
            if unseen_count > pooled_count + MAX_UNMATCHED_FRACTION * len(levels):
                messages.append(
                    f"{unseen_count:,} operations have a level of '{name}' that the model does not "
                    "know. If the site only spells it differently, recode it with `codes`."
                )
        return messages
