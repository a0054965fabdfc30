"""The models that the app offers for a path: one bundle, or several of one run."""

import logging
from functools import cache
from pathlib import Path

from periop.bundle.bundle import CHECKSUMS_FILENAME, MANIFEST_FILENAME, Bundle
from periop.bundle.manifest import Manifest
from periop.core.checksums import compute_checksum
from periop.inference.calculator import RiskCalculator

logger = logging.getLogger(__name__)

COMPACT_MODEL, MIXTURE_MODEL = "compact", "prime_moe"
_RECOMMENDED_DIRECTORY, _SITES_DIRECTORY = "bundle", "bundles"


@cache
def load_calculators(path: Path) -> dict[str, RiskCalculator]:
    """Load the models to offer for `path`, by model name. The first is the default.

    A run's results directory, or the `bundle` in it, gives the run's compact model, its
    recommended model and its PRIME-MoE. Any other bundle gives only itself. The result is cached,
    so a later run that replaces the files does not change a running app.
    """
    if not (path / MANIFEST_FILENAME).exists() and (path / _RECOMMENDED_DIRECTORY).is_dir():
        path /= _RECOMMENDED_DIRECTORY
    bundle = Bundle.load(path)
    siblings = _load_siblings(path, bundle)
    names = [COMPACT_MODEL] * (COMPACT_MODEL in siblings) + [bundle.manifest.model, *siblings]
    return {
        name: RiskCalculator(siblings.get(name, bundle), use_labels=True)
        for name in dict.fromkeys(names)
    }


def _load_siblings(path: Path, bundle: Bundle) -> dict[str, Bundle]:
    """Load the other models of the run, if `bundle` at `path` is its unchanged recommendation."""
    manifest = bundle.manifest
    site_directory = path.parent / _SITES_DIRECTORY / manifest.site.name
    original = site_directory / manifest.model / CHECKSUMS_FILENAME
    if not (
        path.name == _RECOMMENDED_DIRECTORY
        and not manifest.recalibrations
        and original.is_file()
        and compute_checksum(original) == bundle.fingerprint
    ):
        return {}
    siblings = {
        name: Bundle.load(site_directory / name)
        for name in (COMPACT_MODEL, MIXTURE_MODEL)
        if name != manifest.model and (site_directory / name).is_dir()
    }
    for name, sibling in list(siblings.items()):
        if _get_training_identity(sibling.manifest) != _get_training_identity(manifest):
            logger.warning("%s is not offered: its origin differs.", site_directory / name)
            del siblings[name]
    return siblings


def _get_training_identity(manifest: Manifest) -> tuple[object, ...]:
    """Return the fields of `manifest` that all the bundles of one run and outcome share."""
    return (
        *(manifest.site.name, manifest.site.outcome_definition, manifest.recalibrations),
        *(manifest.cases, manifest.deaths, manifest.row_sketch, manifest.periop_version),
    )
