# Sets A and B of the PhysioNet 2012 Challenge, pooled. Each "operation" is the first 48 hours of a
# stay in intensive care. Length_of_stay and Survival are omitted: they are known only afterwards.
format_version: 1
title: PhysioNet 2012, sets A and B
credit: Silva et al., Computing in Cardiology 2012;39:245. ODC-By 1.0.
case_noun: stay
folder: physionet2012
notes:
  - Each case is the first 48 hours of a stay in intensive care.
overlaps: [physionet2012, physionet2012_all, physionet2012_surgical, physionet2012_medical]
missing: [-1]
time: {unit: minutes}
step_minutes: 60
subgroups: [icu_type]

variables:
  duration_minutes: {label: Length of the record}
  surgical_site: {label: Category of the stay}
  icu_type:
    label: Type of intensive care unit
    kind: category
    known: before
    group: surgery
    categories: [coronary, cardiac_surgery, medical, surgical]
  daily_weight: {label: Weight in intensive care, kind: measurement, known: during, series: true, unit: kg, low: 20, high: 400}
  # Ventilation is charted, always as 1, only while it is in use. As an amount it is zero in an
  # hour without an entry; as a measurement or a setting it would be 1 for everyone, always.
  ventilator_entries: {label: Ventilation charted, kind: amount, known: during, series: true, low: 0, high: 1}

cases:
  file: stays
  case_id: RecordID
  start: StartMinute
  end: EndMinute
  columns:
    age: Age
    sex: {column: Gender, codes: {female: 0, male: 1}}
    height: Height
    weight: Weight
    icu_type: {column: ICUType, codes: {coronary: 1, cardiac_surgery: 2, medical: 3, surgical: 4}}
    surgical_site: {column: ICUType, codes: {cardiovascular: 2, other: [1, 3, 4]}}
  comparators:
    saps_i: {column: SAPS-I, label: SAPS-I}
    sofa: {column: SOFA, label: SOFA}

outcome:
  kind: in_hospital
  died_in_hospital: In-hospital_death

events:
  measurements:
    file: events
    case_id: RecordID
    time: Minute
    item: Parameter
    value: Value
    same_names: [albumin, alp, alt, ast, bun, cholesterol, creatinine, gcs, glucose, hco3, hct, hr,
      lactate, paco2, pao2, ph, sao2, wbc]
    items:
      total_bilirubin: Bilirubin
      art_sbp: SysABP
      art_dbp: DiasABP
      art_mbp: MAP
      nibp_sbp: NISysABP
      nibp_dbp: NIDiasABP
      nibp_mbp: NIMAP
      fio2: {name: FiO2, unit: fraction}
      potassium: K
      sodium: Na
      magnesium: Mg  # documented as mmol/L, but a median of 2.0 can only be mg/dL
      platelet: Platelets
      rr: RespRate
      bt: Temp
      troponin_i: TroponinI
      troponin_t: TroponinT
      uo: Urine  # the volume since the last entry, so it is summed
      daily_weight: Weight
      ventilator_entries: MechVent
