"""The content of `/v1/model`: the bundle's purpose, caveats, inputs and performance."""

from dataclasses import asdict
from typing import Any

from periop.bundle.model_card import RESEARCH_USE_DISCLAIMER, build_model_card_sections
from periop.inference.calculator import RiskCalculator
from periop.service.limits import Limits
from periop.service.operations import is_simulated, list_operations


def describe_model(calculator: RiskCalculator, limits: Limits) -> dict[str, Any]:
    """Describe the bundle of `calculator`, as served within `limits`. It holds no patient data."""
    manifest, site = calculator.manifest, calculator.manifest.calibration_site
    performance = manifest.performance
    return {
        "model": manifest.model,
        "label": manifest.label,
        "fingerprint": calculator.bundle.fingerprint,
        "periop_version": manifest.periop_version,
        "intended_use": RESEARCH_USE_DISCLAIMER,
        "simulated": is_simulated(manifest),
        "warnings": list(manifest.warnings.values()),
        "outcome": {
            "name": site.outcome,
            "label": site.outcome_label,
            "definition": site.outcome_definition,
        },
        "prediction_time": manifest.predictors.prediction_time,
        "step_minutes": manifest.predictors.step_minutes if manifest.reads_series else None,
        "training_site": manifest.site.title,
        "calibration_site": site.title,
        "site_mapping": calculator.mapping.name if calculator.mapping else None,
        "operations": list_operations(manifest),
        "tier_boundaries": manifest.threshold_settings.tier_boundaries,
        "alert_threshold": manifest.alert_threshold.threshold,
        "performance": performance and performance.model_dump(exclude={"band", "subgroups"}),
        "inputs": calculator.inputs.to_dict("records"),
        "model_card": build_model_card_sections(manifest),
        "limits": asdict(limits),
    }
