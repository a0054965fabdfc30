"""Detection of values that are physiologically possible but probably in another unit."""

import numpy as np

from periop.bundle.profiles import InputProfile
from periop.harmonization.plan import DURATION_COLUMN
from periop.schema.units import UnitConversion, find_unit_conversion
from periop.schema.variables import Variable

# By canonical unit, the units that other laboratories and countries use.
_ALTERNATIVE_UNITS = {
    "mg/dL": ("mmol/L", "µmol/L"),
    "g/dL": ("g/L", "mmol/L"),
    "mmol/L": ("mg/dL",),
    "ng/mL": ("ng/L",),
    "IU/L": ("µkat/L",),
    "mL/min/1.73m²": ("mL/s/1.73m²",),
    "mmHg": ("kPa",),
    "%": ("fraction",),
    "kg": ("lb",),
    "cm": ("in", "m"),
    "mL": ("L",),
    "min": ("h", "s"),
}
_ALTERNATIVE_MASS_UNITS = {"mg/dL": ("mg/L", "g/L")}  # for proteins, which have no molar unit
_TYPICAL_DURATION_MINUTES = (5, 1440)
_MAX_EXTRAPOLATION_FACTOR = 10  # relative to each end of the training range


def list_alternative_units(variable: Variable) -> dict[str, UnitConversion]:
    """Return the other units in which `variable` is commonly reported, with their conversions."""
    units = _ALTERNATIVE_UNITS.get(variable.unit, ())
    if not variable.grams_per_mole:
        units += _ALTERNATIVE_MASS_UNITS.get(variable.unit, ())
    return {
        unit: conversion for unit in units if (conversion := find_unit_conversion(unit, variable))
    }


class UnitMismatchDetector:
    """Detector of unit mismatches among one input's values outside its training range.

    Such a value is suspect if it is atypical, and either another common unit makes it typical or
    it exceeds the range by a factor of ten.
    """

    def __init__(self, name: str, variable: Variable, profile: InputProfile) -> None:
        self._variable = variable
        typical_range = _TYPICAL_DURATION_MINUTES if name == DURATION_COLUMN else variable.typical
        self._has_typical_range = typical_range is not None
        low, high = profile.low or 0, profile.high or 0
        self._extrapolation_limits = (
            low / _MAX_EXTRAPOLATION_FACTOR if low > 0 else -np.inf,
            high * _MAX_EXTRAPOLATION_FACTOR or np.inf,
        )
        # Values within this range are never suspect.
        self.accepted_range = typical_range or self._extrapolation_limits
        if variable.kind == "amount":  # a large dose is plausible, but a tiny one suggests litres
            self.accepted_range = self._extrapolation_limits[0], np.inf
        elif variable.kind not in ("measurement", "rate") or name == "age":
            self.accepted_range = -np.inf, np.inf

    def find_alternative_units(self, values: np.ndarray) -> np.ndarray:
        """Find the suspected unit of each of `values`, which lie outside `accepted_range`.

        Returns:
            An object array with the unit that makes each value typical, or "" if there is none
            but the value is extreme, or None if the value is not suspect.
        """
        variable, (low, high) = self._variable, self.accepted_range
        min_value, max_value = self._extrapolation_limits
        is_extreme = (values < min_value) | (values > max_value)
        units = np.where(is_extreme, "", None)  # type: ignore[call-overload]
        conversions = list_alternative_units(variable) if self._has_typical_range else {}
        for unit, conversion in reversed(conversions.items()):
            converted = values * conversion.scale
            units[(converted >= low) & (converted <= high) & (values > 0)] = unit
        if variable.kind != "measurement":
            units[values == 0] = None
        return units
