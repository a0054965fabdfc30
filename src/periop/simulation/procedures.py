"""The simulated procedures, and each hospital's case mix."""
# ruff: noqa: E501

from dataclasses import dataclass, field
from typing import NamedTuple


class Procedure(NamedTuple):
    """A type of operation, with the parameters from which its cases are drawn."""

    code: str  # the first five characters of ICD-10-PCS
    site: str
    department: str
    relative_frequency: float
    median_minutes: float
    severity: float  # added to the log odds of death
    emergency_fraction: float
    non_general_anaesthesia_fraction: float
    name: str
    diagnosis: str


# fmt: off
PROCEDURES = tuple(Procedure(*row) for row in (
    ("00B00", "central_nervous_system", "NS", 3.5, 230, 0.7, .05, 0, "Craniotomy and tumour excision", "Brain tumour"),
    ("00940", "central_nervous_system", "NS", 1.5, 90, 1.4, .70, .05, "Drainage of subdural haematoma", "Subdural haemorrhage"),
    ("00160", "central_nervous_system", "NS", 1, 80, 0.5, .20, 0, "Ventriculoperitoneal shunt", "Hydrocephalus"),
    ("08RJ3", "head_and_neck", "OT", 7, 35, -1.8, .01, .85, "Lens replacement", "Senile cataract"),
    ("09BM4", "head_and_neck", "OL", 6, 70, -1.2, .01, .05, "Endoscopic septoplasty", "Deviated nasal septum"),
    ("0CB70", "head_and_neck", "OL", 2, 200, 0.1, .02, 0, "Partial glossectomy", "Cancer of the tongue"),
    ("02100", "cardiovascular", "CTS", 2, 300, 0.9, .12, 0, "Coronary artery bypass graft", "Three-vessel coronary disease"),
    ("02RF0", "cardiovascular", "CTS", 1.5, 280, 0.9, .05, 0, "Aortic valve replacement", "Severe aortic stenosis"),
    ("02RX0", "cardiovascular", "CTS", 0.5, 360, 1.7, .60, 0, "Replacement of ascending aorta", "Aortic dissection"),
    ("0BTC4", "respiratory", "CTS", 3.5, 150, 0.5, .02, 0, "Thoracoscopic lobectomy", "Lung cancer"),
    ("0B110", "respiratory", "OL", 1, 40, 1.5, .35, .10, "Tracheostomy", "Respiratory failure"),
    ("0DB64", "digestive", "GS", 5, 190, 0.4, .02, 0, "Laparoscopic distal gastrectomy", "Gastric cancer"),
    ("0DTF4", "digestive", "GS", 5, 150, 0.4, .06, 0, "Right hemicolectomy", "Colon cancer"),
    ("0DB80", "digestive", "GS", 1.5, 130, 1.5, .80, 0, "Laparotomy and small bowel resection", "Bowel perforation with peritonitis"),
    ("0DTJ4", "digestive", "GS", 2, 55, -0.9, .80, 0, "Laparoscopic appendectomy", "Acute appendicitis"),
    ("0FT44", "digestive", "GS", 5, 60, -0.7, .08, 0, "Laparoscopic cholecystectomy", "Gallstones"),
    ("0FB10", "digestive", "GS", 2.5, 240, 0.9, .02, 0, "Partial hepatectomy", "Hepatocellular carcinoma"),
    ("0TBB8", "urinary_and_reproductive", "UR", 4, 45, -0.6, .02, .45, "Transurethral resection of bladder tumour", "Bladder cancer"),
    ("0TT04", "urinary_and_reproductive", "UR", 4, 150, 0.0, .02, 0, "Laparoscopic nephrectomy", "Renal mass"),
    ("0UT94", "urinary_and_reproductive", "OG", 7, 115, -1.0, .03, 0, "Laparoscopic hysterectomy", "Uterine fibroids"),
    ("10E00", "urinary_and_reproductive", "OG", 2, 55, -1.5, .35, .85, "Operative delivery", "Obstructed labour"),
    ("0HBT0", "skin_and_soft_tissue", "GS", 6, 85, -1.2, .01, .03, "Partial mastectomy", "Breast cancer"),
    ("0JBL0", "skin_and_soft_tissue", "PS", 3, 65, 0.4, .20, .15, "Debridement of soft tissue", "Infected wound"),
    ("0SRC0", "musculoskeletal", "OS", 5, 100, -0.6, .01, .65, "Total knee replacement", "Osteoarthritis of the knee"),
    ("0QS60", "musculoskeletal", "OS", 3, 95, 0.6, .35, .35, "Internal fixation of femur", "Hip fracture"),
    ("0SG00", "musculoskeletal", "OS", 5, 190, -0.2, .03, 0, "Lumbar fusion", "Spinal stenosis"),
    ("0GTK0", "other", "GS", 4.5, 110, -1.3, .01, 0, "Total thyroidectomy", "Thyroid cancer"),
    ("041K0", "other", "GS", 2, 180, 0.8, .20, .10, "Femoropopliteal bypass", "Critical limb ischaemia"),
    ("07B50", "other", "GS", 1.5, 60, -0.1, .02, .25, "Excision of lymph node", "Lymphadenopathy"),
    ("0WJG0", "other", "GS", 1, 100, 1.3, .70, 0, "Exploratory laparotomy", "Intra-abdominal bleeding"),
))
# fmt: on


@dataclass(frozen=True)
class CaseMix:
    """A hospital's patient population. The risk of death given the case is the same in all."""

    random_stream_id: int  # keeps two hospitals with one seed from sharing patients
    mean_age_years: float = 56
    mean_bmi: float = 23.6
    height_offset_cm: float = 0
    illness_offset_sd: float = 0  # in standard deviations
    readmission_fraction: float = 0.21
    surgical_site_weights: dict[str, float] = field(default_factory=dict)


GENERAL_HOSPITAL_CASE_MIX = CaseMix(random_stream_id=0)
REFERRAL_CENTRE_CASE_MIX = CaseMix(
    random_stream_id=1,
    mean_age_years=61,
    mean_bmi=27,
    height_offset_cm=7,
    illness_offset_sd=0.15,
    readmission_fraction=0.12,
    surgical_site_weights={
        "cardiovascular": 2,
        "central_nervous_system": 1.5,
        "musculoskeletal": 1.5,
        "head_and_neck": 0.4,
    },
)
DISTRICT_HOSPITAL_CASE_MIX = CaseMix(
    random_stream_id=2, mean_age_years=60, mean_bmi=25, illness_offset_sd=0.3
)
