"""Parsing of unit strings and conversion between units."""

import re
from collections import Counter
from typing import NamedTuple

from periop.schema.variables import Variable

# By dimension and then by scale factor, the space-separated names of the units.
_UNIT_NAMES_BY_SCALE: dict[str, dict[float, str]] = {
    "mass": {
        **{1e3: "kg kilogram", 1: "g gm gram", 1e-3: "mg milligram", 1e-6: "ug mcg microgram"},
        **{1e-9: "ng", 1e-12: "pg", 453.59237: "lb pound", 28.349523125: "oz ounce"},
    },
    "moles": {
        **{1.0: "mol", 1e-3: "mmol millimole meq", 1e-6: "umol mcmol micromole"},
        **{1e-9: "nmol", 1e-12: "pmol"},
    },
    "volume": {
        **{1: "l liter litre", 0.1: "dl deciliter decilitre", 1e-3: "ml cc milliliter millilitre"},
        **{1e-6: "ul mcl mm3 cumm", 1e-9: "nl", 1e-15: "fl"},
    },
    "time": {
        **{1 / 60: "s sec second", 1: "min minute", 60: "h hr hour", 1440: "d day"},
        **{10080.0: "wk week", 43830: "mo month", 525960: "a y yr year"},
    },
    "length": {
        **{1: "m meter metre", 0.01: "cm centimeter centimetre", 1e-3: "mm"},
        **{0.0254: "in inch inches", 0.3048: "ft feet"},
    },
    "pressure": {1: "mmhg torr", 7.500617: "kpa", 0.735559: "cmh2o", 0.7500617: "mbar hpa"},
    "activity": {1: "u iu unit", 1e-3: "miu", 60: "ukat"},
    "area": {1: "m2", 1.73: "1.73m2"},
    "": {
        **{1: "1 fraction ratio inr beat breath insp cell", 0.01: "% vol% percent"},
        **{1e3: "k thou 1000 103", 1e6: "106", 1e9: "109", 1e12: "1012"},
    },
}
_UNIT_ATOMS = {"": ("", 1.0)} | {
    name: (dimension, size)
    for dimension, sizes in _UNIT_NAMES_BY_SCALE.items()
    for size, names in sizes.items()
    for name in names.split()
}
_CHARACTER_TRANSLATION = str.maketrans("µμ²³⁶⁹₂", "uu23692", " ^*×°º[]")
_UNIT_ALIASES = (
    {"bpm": "/min", "ml/min/1.73": "ml/min/1.73m2"}
    | dict.fromkeys(("cel", "degc", "degreesc", "celsius", "℃"), "c")
    | dict.fromkeys(("degf", "degreesf", "fahrenheit", "℉"), "f")
)


class UnitConversion(NamedTuple):
    """An affine map: canonical = (source * scale + offset) * weight_kg ** weight_power."""

    scale: float = 1
    offset: float = 0
    weight_power: int = 0


_AFFINE_CONVERSIONS = {
    ("f", "c"): UnitConversion(5 / 9, -160 / 9),
    ("mmol/mol", "%"): UnitConversion(0.09148, 2.152),  # HbA1c, from IFCC to NGSP
}


def is_known_unit(unit: str) -> bool:
    """Return whether `unit` is a recognized unit of any dimension."""
    normalized_unit = _normalize_unit(unit)
    return normalized_unit in ("c", "f") or all(
        atom in _UNIT_ATOMS or atom.removesuffix("s") in _UNIT_ATOMS
        for atom in normalized_unit.split("/")
    )


def find_unit_conversion(unit: str, variable: Variable) -> UnitConversion | None:
    """Return the conversion from `unit` to the unit of `variable`; None if there is none."""
    unit_pair = _normalize_unit(unit), _normalize_unit(variable.unit)
    if unit_pair[0] == unit_pair[1]:
        return UnitConversion()
    if unit_pair in _AFFINE_CONVERSIONS:
        return _AFFINE_CONVERSIONS[unit_pair]
    exponents: Counter[str] = Counter()
    scale = 1.0
    for text, sign in zip(unit_pair, (1, -1), strict=True):
        for atom_index, atom in enumerate(text.split("/")):
            definition = _UNIT_ATOMS.get(atom) or _UNIT_ATOMS.get(atom.removesuffix("s"))
            if definition is None:
                return None
            dimension, size = ("weight", 1) if atom_index and atom == "kg" else definition
            exponent = -sign if atom_index else sign
            exponents[dimension] += exponent
            scale *= (size / variable.valence if atom == "meq" else size) ** exponent
    if variable.grams_per_mole:
        scale *= variable.grams_per_mole ** exponents["moles"]
        exponents["mass"] += exponents.pop("moles", 0)
    weight_power = -exponents.pop("weight", 0)
    if any(exponent for dimension, exponent in exponents.items() if dimension):
        return None
    return UnitConversion(float(f"{scale:.12g}"), 0, weight_power)


def _normalize_unit(unit: str) -> str:
    text = re.sub(r"^x?10e?(?=\d)", "10", unit.lower().translate(_CHARACTER_TRANSLATION))
    # UCUM writes lb_av, in_i and {1.73_m2}. Any other text in braces is an annotation.
    text = re.sub(r"_av\b|_i\b|\{.*?\}", "", re.sub(r"\{?1\.73_?m2\}?", "1.73m2", text))
    return _UNIT_ALIASES.get(text, text)
