# Five years of simulated preoperative assessments, with the inputs of the BERT-DNN paper.
format_version: 1
title: Simulated district hospital with free text
folder: demo_text
demonstration: {hospital: demo_text, cases: 10000, seed: 0}
design: temporal
time: {unit: calendar, zone: Asia/Taipei}
subgroups: [department]

variables:
  location: {label: Location before surgery, kind: category, known: before, group: surgery}
  urgency: {label: Level of urgency, kind: ordinal, known: before, group: surgery, low: 0, high: 3}
  altered_consciousness: {label: Altered consciousness, kind: flag, known: before, group: ward}
  preop_pt: {label: Prothrombin time before surgery, kind: measurement, known: before, group: lab, unit: s, low: 5, high: 150}
  cardiac_disease: {label: Cardiac disease, kind: flag, known: before, group: history}
  dyslipidaemia: {label: Dyslipidaemia, kind: flag, known: before, group: history}
  bleeding_disorder: {label: Bleeding disorder, kind: flag, known: before, group: history}
  earlier_major_surgery: {label: Earlier major surgery, kind: flag, known: before, group: history}
  smoking: {label: Smoking, kind: flag, known: before, group: history}
  drug_allergy: {label: Drug allergy, kind: flag, known: before, group: history}

cases:
  file: assessments
  case_id: case_id
  patient_id: patient_id
  admission: admitted
  start: surgery_start
  end: surgery_end
  discharge: discharged
  columns:
    age: age
    sex: {column: sex, codes: {female: F, male: M}}
    height: height
    weight: weight
    asa: asa
    emergency: asa_emergency
    urgency: {column: urgency, codes: {0: Elective, 1: Expedited, 2: Urgent, 3: Immediate}}
    department: department
    location: location
    anaesthesia: {column: anaesthesia, codes: {sedation: MAC}}
    diagnosis_text: diagnosis
    procedure_text: procedure
    diabetes: diabetes
    dyslipidaemia: hyperlipidaemia
    hypertension: hypertension
    cerebrovascular_disease: stroke
    cardiac_disease: cardiac_disease
    copd: copd
    asthma: asthma
    liver_disease: hepatic_disease
    chronic_kidney_disease: renal_disease
    bleeding_disorder: bleeding_disorder
    earlier_major_surgery: major_operations
    smoking: smoking
    drug_allergy: drug_allergy
    preop_hb: hb
    preop_platelet: platelet
    preop_ptinr: ptinr
    preop_pt: prothrombin_time
    preop_aptt: aptt
    preop_creatinine: creatinine
    preop_ast: ast
    preop_alt: alt
    preop_glucose: glucose
    preop_sodium: sodium
    preop_potassium: potassium
    ward_bt: bt
    ward_spo2: spo2
    ward_hr: hr
    ward_rr: rr
    ward_nibp_sbp: nibp_sbp
    ward_nibp_dbp: nibp_dbp
    altered_consciousness: {column: consciousness, codes: {0: Clear, 1: Altered}}

outcome:  # death in hospital, or going home to die against advice, within 30 days
  kind: 30_day
  died_in_hospital: {column: discharge_route, died: [Expired, Critical AAD], survived: Home}
  extracted_on: 2020-12-30

outcomes:
  long_stay: {kind: length_of_stay, above_days: 14}

eligibility: {min_age: 18, anaesthesia: [general, neuraxial], max_asa: 5, needs_text: true}
