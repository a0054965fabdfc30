"""Definitions of the clinical series derived from recorded ones. `derived_series` computes them."""

from collections.abc import Collection

from periop.schema.variables import RiskDirection, Variable, VariableKind

MEAN_PRESSURE_VARIABLES = ("art_mbp", "nibp_mbp")
SYSTOLIC_PRESSURE_VARIABLES = ("art_sbp", "nibp_sbp")
DIASTOLIC_PRESSURE_VARIABLES = ("art_dbp", "nibp_dbp")
HYPOTENSION_MMHG = 65
# Gaies et al., Pediatr Crit Care Med 2010;11:234, per µg/kg/min.
VASOACTIVE_WEIGHTS = {"dopai": 1, "dobui": 1, "mlni": 10, "epii": 100, "nepi": 100}
ORGAN_FAILURE_VARIABLES = ("pao2", "platelet", "total_bilirubin", "gcs", "creatinine")


def _build_series_variable(
    label: str, risk_direction: RiskDirection, kind: VariableKind = "measurement"
) -> Variable:
    return Variable(label=label, kind=kind, known="during", series=True, worse=risk_direction)


# Each name maps to its variable and its input groups: one series of every group must be recorded.
# The kernel in `derived_series` returns its results in this order.
DERIVED_SERIES_DEFINITIONS: dict[str, tuple[Variable, list[Collection[str]]]] = {
    "mean_pressure": (
        _build_series_variable("Mean pressure, line or cuff", "both"),
        [MEAN_PRESSURE_VARIABLES],
    ),
    "systolic_pressure": (
        _build_series_variable("Systolic pressure, line or cuff", "both"),
        [SYSTOLIC_PRESSURE_VARIABLES],
    ),
    "pulse_pressure": (
        _build_series_variable("Pulse pressure", "both"),
        [SYSTOLIC_PRESSURE_VARIABLES, DIASTOLIC_PRESSURE_VARIABLES],
    ),
    "hypotension_time": (
        _build_series_variable(
            f"Time under a mean pressure of {HYPOTENSION_MMHG}", "high", "amount"
        ),
        [MEAN_PRESSURE_VARIABLES],
    ),
    "hypotension_area": (
        _build_series_variable(
            f"Area under a mean pressure of {HYPOTENSION_MMHG}", "high", "amount"
        ),
        [MEAN_PRESSURE_VARIABLES],
    ),
    "shock_index": (
        _build_series_variable("Shock index", "high"),
        [["hr"], SYSTOLIC_PRESSURE_VARIABLES],
    ),
    "oxygenation": (_build_series_variable("PaO2/FiO2", "low"), [["pao2"], ["fio2"]]),
    "urea_to_creatinine": (
        _build_series_variable("Urea nitrogen/creatinine", "high"),
        [["bun"], ["creatinine"]],
    ),
    "vasoactive_score": (
        _build_series_variable("Vasoactive score", "high", "rate"),
        [VASOACTIVE_WEIGHTS],
    ),
    "organ_failure": (
        _build_series_variable("Organ-failure points", "high"),
        [ORGAN_FAILURE_VARIABLES],
    ),
}


def find_derivable_series(
    recorded_names: Collection[str], reserved_names: Collection[str]
) -> dict[str, Variable]:
    """Return the series derivable from `recorded_names`, except those named in `reserved_names`."""
    return {
        name: variable
        for name, (variable, input_groups) in DERIVED_SERIES_DEFINITIONS.items()
        if name not in reserved_names
        and all(set(group) & set(recorded_names) for group in input_groups)
    }
