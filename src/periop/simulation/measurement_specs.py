"""The simulated measurements, in INSPIRE's names and units, and their generative parameters."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class SignalSpec(NamedTuple):
    """An intraoperative item that a monitor or a pump records."""

    unit: str
    label: str
    device: str  # recorded only in operations that use this device
    recorded_bin_fraction: float  # of the five-minute bins
    mean: float
    standard_deviation: float
    minimum: float
    maximum: float
    decimals: int
    shock_coefficient: float = 0
    hypoxia_coefficient: float = 0


class DoseSpec(NamedTuple):
    """An intraoperative item that is recorded as discrete amounts."""

    unit: str
    label: str
    trigger: str  # the state that the probability of an entry is proportional to
    probability_per_bin: float  # of an entry in a bin, per unit of the trigger
    amounts: tuple[float, ...]


class AnalyteSpec(NamedTuple):
    """A lab or ward item: log-normal, shifted by chronic and by acute illness."""

    unit: str
    label: str
    measurement_probability: float  # at each time point, for an average patient
    median: float
    log_standard_deviation: float
    illness_coefficient: float
    acuity_coefficient: float
    minimum: float
    maximum: float
    decimals: int


def _build_specs_by_name(
    spec_class: Callable[..., T], rows: Iterable[tuple[Any, ...]]
) -> dict[str, T]:
    return {name: spec_class(*fields) for name, *fields in rows}


# fmt: off
SIGNAL_SPECS = _build_specs_by_name(SignalSpec, (
    ("hr", "/min", "Heart rate", "monitor", .97, 71, 12, 46, 120, 0, 18, 5),
    ("rr", "/min", "Respiratory rate", "monitor", .85, 13, 2.5, 4, 31, 0, 0, 3),
    ("spo2", "%", "Pulse oximetry", "monitor", .97, 99.5, 0.9, 85, 100, 0, -0.5, -7),
    ("bt", "Celsius", "Body temperature", "thermometer", .8, 36.1, 0.5, 30, 38, 1, -0.5),
    ("nibp_sbp", "mmHg", "Cuff systolic pressure", "cuff", 1, 118, 15, 82, 178, 0, -32),
    ("nibp_dbp", "mmHg", "Cuff diastolic pressure", "cuff", 1, 66, 9, 44, 100, 0, -18),
    ("nibp_mbp", "mmHg", "Cuff mean pressure", "cuff", 1, 84, 11, 52, 127, 0, -23),
    ("art_sbp", "mmHg", "Arterial systolic pressure", "arterial", .99, 116, 15, 72, 160, 0, -32),
    ("art_dbp", "mmHg", "Arterial diastolic pressure", "arterial", .99, 62, 9, 40, 88, 0, -18),
    ("art_mbp", "mmHg", "Arterial mean pressure", "arterial", .99, 82, 11, 40, 114, 0, -23),
    ("cvp", "mmHg", "Central venous pressure", "central", .9, 7, 4, -5, 17, 0, -2),
    ("pap_sbp", "mmHg", "Pulmonary systolic pressure", "pulmonary", .8, 25, 7, 9, 50, 0, 0, 6),
    ("pap_dbp", "mmHg", "Pulmonary diastolic pressure", "pulmonary", .8, 12, 4, 3, 26, 0, 0, 3),
    ("pap_mbp", "mmHg", "Pulmonary mean pressure", "pulmonary", .8, 17, 5, 4, 39, 0, 0, 4),
    ("ci", "L/min/m2", "Cardiac index", "central", .8, 2.9, 0.7, 1.5, 5.6, 1, -0.8),
    ("svi", "mL/m2", "Stroke volume index", "central", .8, 44, 11, 14, 87, 0, -14),
    ("bis", "", "Bispectral index", "depth", .9, 42, 7, 23, 64, 0, -5),
    ("cbro2", "%", "Cerebral oximetry", "pulmonary", .2, 70, 9, 20, 95, 0, -9, -6),
    ("sti", "mm", "ST segment I", "st", .8, 0, 0.2, -0.6, 0.5, 1, -0.1),
    ("stii", "mm", "ST segment II", "st", .8, 0.2, 0.35, -0.8, 1.4, 1, -0.3),
    ("stiii", "mm", "ST segment III", "st", .8, 0, 0.3, -0.8, 0.8, 1, -0.1),
    ("stv5", "mm", "ST segment V5", "pulmonary", .8, 0.1, 0.35, -0.9, 1.2, 1, -0.3),
    ("etco2", "mmHg", "End-tidal carbon dioxide", "ventilator", .92, 34, 3, 15, 41, 0, -4),
    ("fio2", "%", "Inspired oxygen", "ventilator", .85, 45, 11, 21, 100, 0, 4, 35),
    ("vt", "mL", "Tidal volume", "ventilator", .8, 430, 80, 160, 632, 0, 0, -50),
    ("minvol", "L/min", "Minute volume", "ventilator", .8, 5.3, 1.2, 1.2, 8.8, 1),
    ("pip", "cmH2O", "Peak airway pressure", "ventilator", .8, 16, 4, 5, 28, 0, 0, 6),
    ("pplat", "cmH2O", "Plateau pressure", "mechanics", .6, 14, 3, 9, 27, 0, 0, 5),
    ("pmean", "cmH2O", "Mean airway pressure", "mechanics", .7, 8, 2, 1, 13, 0, 0, 2),
    ("peep", "cmH2O", "End-expiratory pressure", "mechanics", .7, 4.5, 1.5, 0, 8, 0, 0, 2),
    ("cpat", "mL/cmH2O", "Compliance", "mechanics", .3, 42, 10, 10, 90, 0, 0, -10),
    ("etgas", "vol%", "End-tidal volatile agent", "vapour", .6, 2.4, 0.9, 0.3, 7.8, 1, -0.5),
    ("etsevo", "vol%", "Sevoflurane", "sevoflurane", .12, 2, 0.5, 0, 8, 1, -0.5),
    ("etdes", "vol%", "Desflurane", "desflurane", .12, 5.5, 1, 4, 10, 1, -1),
    ("etiso", "vol%", "Isoflurane", "isoflurane", .12, 1.1, 0.3, 0, 8, 1, -0.3),
    ("o2", "L/min", "Oxygen flow", "ventilator", .1, 1, 0.5, 0, 8, 1, 0, 3),
    ("air", "L/min", "Air flow", "ventilator", .08, 1, 0.4, 0, 1.6, 1, 0, -0.8),
    ("n2o", "L/min", "Nitrous oxide flow", "nitrous", .1, 0.7, 0.3, 0.4, 1.5, 1),
    ("ppfi", "ug/mL", "Propofol target", "propofol", .15, 3.3, 0.7, 0, 6, 1, -0.7),
    ("rfti", "ng/mL", "Remifentanil target", "remifentanil", .15, 3, 1, 0, 5.5, 1, -0.7),
))

# name -> (label, fraction of unstable operations that receive it, ug/kg/min per unit of shock)
INFUSION_SPECS = {
    "nepi": ("Norepinephrine", .55, .08), "epii": ("Epinephrine infusion", .08, .04),
    "dopai": ("Dopamine", .1, 4), "dobui": ("Dobutamine", .15, 4), "mlni": ("Milrinone", .03, .4),
    "ntgi": ("Nitroglycerin", .1, .4), "pepi": ("Phenylephrine infusion", .04, .5),
}

DOSE_SPECS = _build_specs_by_name(DoseSpec, (
    ("eph", "mg", "Ephedrine", "low_pressure", .2, (5, 5, 10)),
    ("phe", "ug", "Phenylephrine", "low_pressure", .15, (20, 30, 50, 100)),
    ("epi", "ug", "Epinephrine", "collapse", .08, (10, 20, 200)),
    ("vaso", "Unit", "Vasopressin", "collapse", .04, (0.1, 0.4)),
    ("ppf", "mg", "Propofol", "induction", .45, (80, 110, 150)),
    ("mdz", "mg", "Midazolam", "induction", .08, (1, 3, 5)),
    ("ftn", "ug", "Fentanyl", "induction", .2, (25, 50, 100)),
    ("sft", "ug", "Sufentanil", "induction", .03, (25, 50, 100)),
    ("aft", "ug", "Alfentanil", "induction", .01, (250, 500)),
    ("ns", "mL", "Normal saline", "upkeep", .02, (0, 100, 200, 400)),
    ("hns", "mL", "Half-normal saline", "upkeep", .001, (0, 50, 500)),
    ("hs", "mL", "Hartmann's solution", "upkeep", .04, (0, 100, 200, 400)),
    ("psa", "mL", "Plasma Solution A", "upkeep", .03, (0, 100, 300, 600)),
    ("d5w", "mL", "5% dextrose", "upkeep", .001, (50, 200)),
    ("d10w", "mL", "10% dextrose", "upkeep", .0005, (0, 100)),
    ("d50w", "mL", "50% dextrose", "upkeep", .0003, (10, 25)),
    ("ds", "mL", "Dextrose-saline", "upkeep", .0005, (100, 200)),
    ("hes", "mL", "Hydroxyethyl starch", "bleeding", .08, (0, 250, 500)),
    ("alb5", "mL", "5% albumin", "bleeding", .05, (0, 250)),
    ("alb20", "mL", "20% albumin", "bleeding", .01, (50, 100)),
    ("rbc", "Unit", "Red cells", "bleeding", .2, (1, 1, 2)),
    ("ffp", "Unit", "Plasma", "bleeding", .05, (1, 2, 3)),
    ("pc", "Unit", "Platelet concentrate", "bleeding", .015, (1, 6)),
    ("pheresis", "Unit", "Apheresis platelets", "bleeding", .004, (1, 2)),
    ("cryo", "Unit", "Cryoprecipitate", "bleeding", .008, (5, 10)),
    ("uo", "mL", "Urine", "kidneys", .05, (20, 50, 90, 150, 350)),
))

LAB_SPECS = _build_specs_by_name(AnalyteSpec, (
    ("albumin", "g/dL", "Albumin", .9, 4.2, .07, -.045, -.09, 2.3, 4.7, 1),
    ("alp", "IU/L", "Alkaline phosphatase", .85, 66, .3, .08, .1, 33, 296, 0),
    ("alt", "IU/L", "Alanine transaminase", .85, 18, .5, .03, .2, 6, 209, 0),
    ("aptt", "sec", "Partial thromboplastin time", .8, 30, .1, .02, .06, 24, 70.6, 1),
    ("ast", "IU/L", "Aspartate transaminase", .85, 20, .35, .06, .3, 11, 180, 0),
    ("be", "mmol/L", "Base excess", .05, 21, .1, -.01, -.1, -9.6, 10.7, 1),
    ("bun", "mg/dL", "Urea nitrogen", .9, 13.5, .27, .16, .16, 6, 64, 0),
    ("calcium", "mg/dL", "Calcium", .9, 9.2, .04, -.008, -.03, 7.3, 10, 1),
    ("chloride", "mmol/L", "Chloride", .9, 104, .025, -.003, 0, 92, 113, 0),
    ("ck", "IU/L", "Creatine kinase", .06, 85, .7, 0, .5, 15, 1822, 0),
    ("ckmb", "ng/mL", "Creatine kinase MB", .06, 1.3, .7, .15, .5, 0.4, 77.6, 1),
    ("creatinine", "mg/dL", "Creatinine", .9, 0.78, .2, .1, .12, 0.41, 5.55, 2),
    ("crp", "mg/dL", "C-reactive protein", .55, 0.12, 1.1, .35, 1.5, 0.01, 22.26, 2),
    ("d_dimer", "ug/mL", "D-dimer", .03, 0.8, .7, .2, .6, 0.3, 20, 2),
    ("fibrinogen", "mg/dL", "Fibrinogen", .65, 295, .2, .04, .08, 118, 606, 0),
    ("glucose", "mg/dL", "Glucose", .8, 103, .16, .05, .12, 78, 302, 0),
    ("hb", "g/dL", "Haemoglobin", .9, 13.5, .09, -.045, -.07, 7.6, 15.6, 1),
    ("hba1c", "%", "Glycated haemoglobin", .12, 5.7, .09, .04, 0, 4.8, 9.3, 1),
    ("hco3", "mmol/L", "Bicarbonate", .05, 25.5, .09, -.01, -.08, 16.6, 34.2, 1),
    ("hct", "%", "Haematocrit", .9, 40.5, .09, -.045, -.07, 22, 46, 1),
    ("ica", "mmol/L", "Ionised calcium", .05, 1.17, .04, 0, -.025, 0.9, 1.35, 2),
    ("lacate", "mmol/L", "Lactate", .05, 0.95, .35, .05, .45, 0.5, 8.6, 1),
    ("lymphocyte", "%", "Lymphocytes", .8, 31, .27, -.08, -.4, 2, 47.8, 1),
    ("paco2", "mmHg", "Arterial carbon dioxide", .05, 39, .11, 0, -.04, 26.3, 61.3, 1),
    ("pao2", "mmHg", "Arterial oxygen", .05, 100, .25, -.05, -.06, 42.9, 367, 0),
    ("ph", "", "pH", .05, 7.42, .005, 0, -.004, 7.24, 7.53, 2),
    ("phosphorus", "mg/dL", "Phosphorus", .85, 3.5, .15, .01, 0, 1.7, 5.3, 1),
    ("platelet", "/nL", "Platelets", .9, 240, .25, -.05, -.12, 44, 470, 0),
    ("potassium", "mmol/L", "Potassium", .9, 4.2, .08, .01, 0, 3, 5.3, 1),
    ("ptinr", "INR", "Prothrombin time", .85, 0.98, .06, .02, .08, 0.88, 2.56, 2),
    ("sao2", "%", "Arterial saturation", .05, 98, .015, -.003, -.012, 74, 100, 1),
    ("seg", "%", "Neutrophils", .8, 56, .15, .025, .14, 30, 93, 1),
    ("sodium", "mmol/L", "Sodium", .9, 141, .015, -.004, -.011, 128, 147, 0),
    ("total_bilirubin", "mg/dL", "Bilirubin", .85, 0.58, .4, .04, .25, 0.3, 6.2, 1),
    ("total_protein", "g/dL", "Total protein", .85, 7.2, .06, -.015, -.06, 4.3, 7.9, 1),
    ("troponin_i", "ng/mL", "Troponin I", .05, 0.01, 1, .4, 1, 0.01, 27.16, 2),
    ("troponin_t", "ng/mL", "Troponin T", .01, 0.008, .7, .4, .7, 0.006, 1.343, 3),
    ("wbc", "/nL", "White cells", .9, 6, .26, .02, .28, 2.63, 19.44, 2),
))

WARD_VITAL_SPECS = _build_specs_by_name(AnalyteSpec, (
    ("hr", "/min", "Heart rate", .95, 72, .13, .01, .11, 46, 120, 0),
    ("rr", "/min", "Respiratory rate", .9, 17.5, .08, .01, .08, 10, 31, 0),
    ("spo2", "%", "Pulse oximetry", .4, 98, .012, -.004, -.01, 85, 100, 0),
    ("bt", "Celsius", "Body temperature", .9, 36.4, .008, 0, .008, 35, 38, 1),
    ("nibp_sbp", "mmHg", "Cuff systolic pressure", .95, 123, .11, .025, -.05, 82, 178, 0),
    ("nibp_dbp", "mmHg", "Cuff diastolic pressure", .95, 75, .12, 0, -.05, 44, 100, 0),
    ("nibp_mbp", "mmHg", "Cuff mean pressure", .3, 91, .11, .01, -.05, 52, 127, 0),
    ("gcs_e", "", "Glasgow eye score", .06, 4.5, .08, 0, -.15, 1, 4, 0),
    ("gcs_m", "", "Glasgow motor score", .06, 6.6, .06, 0, -.1, 1, 6, 0),
    ("gcs_v", "", "Glasgow verbal score", .06, 5.6, .08, 0, -.18, 1, 5, 0),
))
# fmt: on

INTRAOPERATIVE_ITEMS = {
    **{name: (item.unit, item.label) for name, item in SIGNAL_SPECS.items()},
    **{name: ("ug/kg/min", label) for name, (label, _, _) in INFUSION_SPECS.items()},
    **{name: (item.unit, item.label) for name, item in DOSE_SPECS.items()},
    "ebl": ("mL", "Blood loss"),
}
