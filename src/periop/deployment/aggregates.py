"""aggregates.json: all that a site sends of its validation, for `periop pool`.

The field names are the file's keys. A change to them needs a new FORMAT_VERSION.
"""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Self

import polars as pl
from pydantic import Field

from periop import __version__
from periop.core.configuration import FrozenModel
from periop.core.errors import PeriopError
from periop.core.parameters import PredictionTime
from periop.deployment.site_dataset import SiteDataset
from periop.evaluation.group_statistics import GroupStatistics, compute_group_statistics

AGGREGATES_FILENAME = "aggregates.json"
FORMAT_NAME = "periop validation aggregates"
FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20
_RESEND_REMEDY = f"Ask the site for the {AGGREGATES_FILENAME} that `periop validate` wrote."

NonEmptyText = Annotated[str, Field(min_length=1)]


class ValidatedSite(FrozenModel):
    """The site, as its mapping describes it, and how its data differ from the bundle's."""

    name: NonEmptyText
    title: str
    case_noun: NonEmptyText
    has_patient_ids: bool
    is_simulated: bool
    overlaps_training_data: bool
    shares_patients_with: tuple[str, ...]  # the mapping's `overlaps`
    missing_inputs: tuple[str, ...]  # the labels of the bundle's inputs that the site lacks


class ValidatedOutcome(FrozenModel):
    """The outcome as the site defines it."""

    name: str
    label: NonEmptyText
    definition: str
    is_death: bool


class ValidatedBundle(FrozenModel):
    """The identity of the bundle."""

    fingerprint: str
    recalibrated_from: str | None  # the fingerprint before any recalibration
    model: str
    label: str
    origin: str
    outcome_label: str
    prediction_time: PredictionTime
    is_simulated: bool
    warnings: tuple[str, ...]


class ValidationAggregates(FrozenModel):
    """One site's validation of one bundle, without any row, identifier, date or path."""

    periop_version: str
    site: ValidatedSite
    outcome: ValidatedOutcome
    bundle: ValidatedBundle
    statistics: GroupStatistics

    @classmethod
    def from_predictions(cls, dataset: SiteDataset, predictions: pl.DataFrame) -> Self:
        """Summarize the evaluated `predictions` of the bundle and the site in `dataset`."""
        manifest, site = dataset.bundle.manifest, dataset.cohort.site
        statistics = compute_group_statistics(predictions)
        if not statistics.has_estimates:
            statistics = statistics.model_copy(update={"event_count": None})
        return cls(
            periop_version=__version__,
            site=ValidatedSite(
                name=site.name,
                title=site.title,
                case_noun=site.case_noun,
                has_patient_ids=site.has_patient_ids,
                is_simulated=site.simulated,
                overlaps_training_data=dataset.overlap.has_overlap,
                shares_patients_with=site.overlaps,
                missing_inputs=tuple(dataset.missing_input_labels),
            ),
            outcome=ValidatedOutcome(
                name=site.outcome,
                label=site.outcome_label,
                definition=site.outcome_definition,
                is_death=site.outcome_is_death,
            ),
            bundle=ValidatedBundle(
                fingerprint=dataset.bundle.fingerprint,
                recalibrated_from=next((r.parent for r in manifest.recalibrations), None),
                model=manifest.model,
                label=manifest.label,
                origin=dataset.bundle_origin,
                outcome_label=manifest.calibration_site.outcome_label,
                prediction_time=manifest.predictors.prediction_time,
                is_simulated="simulated" in manifest.warnings,
                warnings=tuple(manifest.warnings.values()),
            ),
            statistics=statistics,
        )

    def write_file(self, path: Path) -> None:
        """Write these aggregates to `path` as JSON, with the format's version and a checksum."""
        values = {"format": FORMAT_NAME, "format_version": FORMAT_VERSION}
        values |= self.model_dump(mode="json")
        values["checksum"] = _compute_content_checksum(values)
        path.write_bytes(f"{json.dumps(values, indent=2, ensure_ascii=False)}\n".encode())

    @classmethod
    def read_file(cls, path: Path) -> Self:
        """Read `path`. Other line endings, indentation or a byte-order mark change nothing.

        Raises:
            PeriopError: If it is another kind of file, of a newer format, damaged or edited.
        """
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        try:
            values = json.loads(content) if len(content) <= MAX_FILE_BYTES else None
        except (ValueError, RecursionError):
            values = None
        if not isinstance(values, dict) or values.get("format") != FORMAT_NAME:
            raise PeriopError(
                f"{path} is not a file of validation aggregates, or is damaged. {_RESEND_REMEDY}"
            )
        version, checksum = values.get("format_version"), values.pop("checksum", None)
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise PeriopError(
                f"{path} has format version {version}, which is newer than the version "
                f"{FORMAT_VERSION} that this periop reads. Upgrade periop."
            )
        if version != FORMAT_VERSION or checksum != _compute_content_checksum(values):
            raise PeriopError(
                f"{path} does not match its checksum, so it was edited or damaged. "
                f"{_RESEND_REMEDY} To rename a site, use --label."
            )
        del values["format"], values["format_version"]
        return cls.parse_config(values, str(path))


def _compute_content_checksum(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
