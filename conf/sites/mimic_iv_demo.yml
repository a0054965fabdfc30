# The surgical admissions of the MIMIC-IV demo, which has no table of operations. It shows a
# relational export, and is too small to train on. docs/sources.md reads it from a database.
format_version: 1
title: MIMIC-IV demo, surgical admissions
credit: Johnson et al., MIMIC-IV Clinical Database Demo 2.2, PhysioNet. ODbL 1.0.
case_noun: admission
folder: mimic-iv-demo
notes:
  - Each case is a hospital admission, at the time of its transfer to a surgical service.
  - MIMIC-IV shifts each patient's dates, and gives age only for one anchor year.
time: {unit: calendar, zone: UTC}  # shifted dates have no daylight saving time

variables:
  anchor_age: {label: Age in the anchor year, kind: measurement, known: before, group: patient, unit: years, low: 0, high: 120, worse: high}

cases:
  file: services
  # The first surgical service of an admission. A later one is not another case.
  where:
    curr_service: [SURG, CSURG, NSURG, PSURG, TSURG, VSURG, ORTHO]
    prev_service: ["", MED, CMED, NMED, OMED, TRAUM, GYN, GU, ENT, OBS, PSYCH, DENT, EYE]
  case_id: hadm_id
  patient_id: subject_id
  start: transfertime
  admission: admittime
  discharge: dischtime
  joins:
    admissions: {file: admissions, on: [subject_id, hadm_id]}
    patients: {file: patients, on: subject_id}
  columns:
    anchor_age: anchor_age
    sex: gender
    department: curr_service
    emergency:
      column: admission_type
      codes:
        1: [URGENT, DIRECT EMER., EW EMER.]
        0: [ELECTIVE, SURGICAL SAME DAY ADMISSION]
      # These types do not state whether the admission was planned.
      missing: [OBSERVATION ADMIT, EU OBSERVATION, AMBULATORY OBSERVATION, DIRECT OBSERVATION]

outcome:
  kind: in_hospital
  died_in_hospital: hospital_expire_flag
  death_time: deathtime

events:
  labs:
    file: labevents
    patient_id: subject_id
    time: storetime  # when the result became available; charttime is when the sample was taken
    item: itemid
    value: valuenum
    unit_column: valueuom
    items:
      preop_albumin: 50862
      preop_alp: 50863
      preop_alt: 50861
      preop_aptt: 51275
      preop_ast: 50878
      preop_bun: 51006
      preop_calcium: 50893
      preop_chloride: 50902
      preop_creatinine: 50912
      preop_glucose: 50931
      preop_hb: 51222
      preop_hco3: 50882
      preop_hct: 51221
      preop_lactate: 50813
      preop_magnesium: 50960
      preop_phosphorus: 50970
      preop_platelet: 51265
      preop_potassium: 50971
      preop_ptinr: 51237
      preop_sodium: 50983
      preop_total_bilirubin: 50885
      preop_wbc: 51301

history:
  # Diagnoses are coded at discharge, so only those of earlier admissions count.
  diagnoses:
    file: diagnoses_icd
    patient_id: subject_id
    code: icd_code
    code_system_column: icd_version
    time: admissions.dischtime
    joins:
      admissions: {file: admissions, on: hadm_id}
