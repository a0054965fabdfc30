# The simulated hospital of demo.yml as a MEDS dataset, and a template for mapping your own.
# `format: meds` offers two tables, operations and events: see docs/downloads-and-formats.md.
# The lists of items, the code lists and the eligibility rules come from inspire.yml.
extends: inspire
title: Simulated general hospital (MEDS)
folder: demo_meds
format: meds
time: {unit: calendar, zone: UTC}  # MEDS times carry no zone

# These are about INSPIRE itself, so they are removed.
credit: null
other_folders: null
notes: null
acknowledge: null

# For your own data, set these three to null.
demonstration: {hospital: demo_meds, cases: 6000, seed: 0}
design: holdout
overlaps: [demo, demo_wide]

cases:
  file: operations
  case_id: CASE  # or operation_key, where operations have no id
  patient_id: subject_id
  admission: admission_time
  entry: null
  start: start_time
  end: end_time
  discharge: discharge_time
  columns:  # codes that are static, or timestamped at the operation's start, day or admission
    age: AGE  # or age_years, where there is MEDS_BIRTH
    sex: {column: SEX}
    height: HEIGHT
    weight: WEIGHT
    asa: ASA
    emergency: EMERGENCY
    department: {column: DEPARTMENT}
    anaesthesia: {column: ANAESTHESIA}
    surgical_site: {column: ICD10PCS}
    vascular_surgery: {column: ICD10PCS}

outcome:
  death_time: death_time

outcomes:  # long_stay and kidney_injury are inherited
  icu_admission: null

history:
  diagnoses: {file: events, where: {family: DIAGNOSIS}, time: time, code: detail}

events:  # VITAL//hr has the family VITAL and the detail hr
  vitals:
    file: events
    where: {family: VITAL}
    case_id: null
    patient_id: subject_id
    time: time
    item: detail
    value: numeric_value
    unit_list: null
  labs:
    file: events
    where: {family: LAB}
    time: time
    item: detail
    value: numeric_value
    unit_list: null
  ward_vitals:
    file: events
    where: {family: WARD}
    time: time
    item: detail
    value: numeric_value
    unit_list: null
    same_names: [ward_hr, ward_rr, ward_spo2, ward_bt, ward_nibp_sbp, ward_nibp_dbp, ward_nibp_mbp,
      ward_gcs_e, ward_gcs_m, ward_gcs_v]
