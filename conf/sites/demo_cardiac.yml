# A simulated registry with the 26 variables of the cardiac paper: one flat table.
format_version: 1
title: Simulated cardiac surgery registry
folder: demo_cardiac
demonstration: {hospital: demo_cardiac, cases: 325, seed: 0}

variables:
  grip_strength: {label: Handgrip strength, kind: measurement, known: before, group: patient, unit: kg, low: 0, high: 100}
  walk_time: {label: Time to walk 5 metres, kind: measurement, known: before, group: patient, unit: s, low: 1, high: 120}
  weak_grip: {label: Frail by grip strength, kind: flag, known: before, group: patient}
  slow_gait: {label: Frail by gait speed, kind: flag, known: before, group: patient}
  barthel: {label: Barthel index, kind: ordinal, known: before, group: patient, low: 0, high: 100}
  katz: {label: Katz index, kind: ordinal, known: before, group: patient, low: 0, high: 6}
  frail_scale: {label: FRAIL scale, kind: ordinal, known: before, group: patient, low: 0, high: 5}
  edmonton: {label: Edmonton Frail Scale, kind: ordinal, known: before, group: patient, low: 0, high: 17}
  smoking: {label: Smoking, kind: flag, known: before, group: history}
  dyslipidaemia: {label: Dyslipidaemia, kind: flag, known: before, group: history}
  obesity: {label: Obesity, kind: flag, known: before, group: history}

  # The paper uses these two, but they are unavailable to any prediction before or during surgery.
  postoperative_complication: {label: Any postoperative complication, kind: flag, known: after}
  mace: {label: Major adverse cardiac event, kind: flag, known: after}

  # The rest are for EuroSCORE II, and are predictors only on request.
  weight: {on_request: true}
  insulin_diabetes: {on_request: true}
  surgical_site: {on_request: true}
  cardiac_procedures: {label: Cardiac procedures, kind: category, known: before, group: surgery, on_request: true, categories: [isolated_cabg, single_non_cabg, two, three_or_more]}
  cardiac_urgency: {label: Urgency, kind: category, known: before, group: surgery, on_request: true, categories: [elective, urgent, emergency, salvage]}
  thoracic_aorta_surgery: {label: Surgery on the thoracic aorta, kind: flag, known: before, group: surgery, on_request: true}
  nyha: {label: NYHA class, kind: ordinal, known: before, group: history, on_request: true, low: 1, high: 4}
  ejection_fraction: {label: Ejection fraction, kind: measurement, known: before, group: history, on_request: true, unit: "%", low: 5, high: 90}
  pulmonary_systolic_pressure: {label: Pulmonary systolic pressure, kind: measurement, known: before, group: history, on_request: true, unit: mmHg, low: 5, high: 150}
  dialysis: {label: Dialysis, kind: flag, known: before, group: history, on_request: true}
  extracardiac_arteriopathy: {label: Extracardiac arteriopathy, kind: flag, known: before, group: history, on_request: true}
  poor_mobility: {label: Poor mobility, kind: flag, known: before, group: history, on_request: true}
  previous_cardiac_surgery: {label: Previous cardiac surgery, kind: flag, known: before, group: history, on_request: true}
  chronic_lung_disease: {label: Chronic lung disease, kind: flag, known: before, group: history, on_request: true}
  active_endocarditis: {label: Active endocarditis, kind: flag, known: before, group: history, on_request: true}
  critical_preoperative_state: {label: Critical preoperative state, kind: flag, known: before, group: history, on_request: true}
  ccs4_angina: {label: Angina at rest, kind: flag, known: before, group: history, on_request: true}
  recent_infarction: {label: Infarction within 90 days, kind: flag, known: before, group: history, on_request: true}

cases:
  file: registry
  case_id: record
  columns:
    age: age
    bmi: bmi
    preop_hct: haematocrit
    preop_wbc: leukocytes
    preop_creatinine: creatinine
    preop_total_protein: total_protein
    preop_crp: {column: crp, unit: mg/L}
    grip_strength: grip_kg
    walk_time: walk_5m_s
    days_in_hospital: days_before_surgery
    sex: {column: sex, codes: {female: F, male: M}}
    diabetes: diabetes
    smoking: smoking
    hypertension: hypertension
    dyslipidaemia: dyslipidaemia
    obesity: obesity
    copd: copd
    chronic_kidney_disease: renal_insufficiency
    postoperative_complication: any_complication
    mace: mace
    weak_grip: weak_grip
    slow_gait: slow_gait
    barthel: barthel
    katz: katz
    frail_scale: frail
    edmonton: edmonton

    weight: weight
    insulin_diabetes: insulin
    surgical_site: {column: procedures, otherwise: cardiovascular}
    cardiac_procedures:
      column: procedures
      codes: {isolated_cabg: CABG, single_non_cabg: Single valve, two: Two procedures, three_or_more: Three or more}
    cardiac_urgency: urgency
    thoracic_aorta_surgery: thoracic_aorta
    nyha: nyha
    ejection_fraction: lvef
    pulmonary_systolic_pressure: pasp
    dialysis: dialysis
    extracardiac_arteriopathy: arteriopathy
    poor_mobility: poor_mobility
    previous_cardiac_surgery: redo
    chronic_lung_disease: copd
    active_endocarditis: endocarditis
    critical_preoperative_state: critical_state
    ccs4_angina: ccs4
    recent_infarction: recent_mi

outcome:
  kind: 30_day
  died_in_30_days: died_30_days

outcomes:
  complication: {label: Any postoperative complication, column: any_complication}
  mace: {label: Major adverse cardiac event, column: mace}
