# A second simulated hospital, read by this mapping alone: another case mix, wide tables, other
# names and units, and local clock times. It is a template for mapping your own export.
format_version: 1
title: Simulated referral centre
folder: demo_external
demonstration: {hospital: demo_external, cases: 5000, seed: 0}
design: holdout
time: {unit: calendar, zone: Europe/London, date_order: dmy}

cases:
  file: theatre_register
  case_id: Episode
  patient_id: Hospital number
  admission: Admitted
  entry: Into theatre
  start: Knife to skin
  end: Closure
  discharge: Discharged
  columns:
    age: Age
    sex: Gender
    height: {column: Height (m), unit: m}
    weight: {column: Weight (lb), unit: lb}
    asa: {column: ASA grade, codes: {1: I, 2: II, 3: III, 4: IV, 5: V}}
    emergency: {column: Priority, codes: {0: Planned, 1: Emergency}}
    anaesthesia: {column: Technique, codes: {general: GA, neuraxial: Spinal, regional: Block}}
    department:  # recoded as at the first hospital, so that a model transfers between them
      column: Specialty
      codes: {otolaryngology: ENT, gynaecology and obstetrics: Gynaecology}
    surgical_site:
      column: Body system
      codes:
        central_nervous_system: Brain
        head_and_neck: Head and neck
        cardiovascular: Heart
        respiratory: Chest
        digestive: Abdomen
        urinary_and_reproductive: Pelvis
        skin_and_soft_tissue: Soft tissue
        musculoskeletal: Bone and joint
        other: Other

outcome:
  kind: in_hospital
  died_in_hospital: {column: Discharge method, died: Died, survived: Home}

outcomes:
  icu_admission: {label: Admission to intensive care, column: ICU admission}
  long_stay: {kind: length_of_stay, above_days: 14}
  kidney_injury: {kind: kdigo}  # from the results that preop_creatinine maps, at any time

eligibility: {min_age: 18, valid_times: true, anaesthesia: general, min_duration_minutes: 15}

history:
  problems: {file: problem_list, patient_id: Hospital number, time: Recorded, code: ICD10}

events:
  chart:
    file: anaesthetic_chart
    case_id: Episode
    time: Charted
    items:
      hr: Heart rate
      rr: Respiratory rate
      spo2: Pulse oximetry
      bt: {name: Body temperature (degF), unit: degF}
      nibp_sbp: Cuff systolic pressure
      nibp_dbp: Cuff diastolic pressure
      nibp_mbp: Cuff mean pressure
      art_sbp: Arterial systolic pressure
      art_dbp: Arterial diastolic pressure
      art_mbp: Arterial mean pressure
      cvp: Central venous pressure
      ci: Cardiac index
      bis: Bispectral index
      stii: ST segment II
      etco2: {name: End-tidal carbon dioxide (kPa), unit: kPa}
      fio2: {name: Inspired oxygen (fraction), unit: fraction}
      vt: {name: Tidal volume (L), unit: L}
      minvol: Minute volume
      pip: {name: Peak airway pressure (mbar), unit: mbar}
      pplat: Plateau pressure
      peep: {name: End-expiratory pressure (mbar), unit: mbar}
      etgas: End-tidal volatile agent
      etsevo: Sevoflurane
      etdes: Desflurane
      o2: {name: Oxygen flow (mL/min), unit: mL/min}
      air: Air flow
      ppfi: Propofol target
      rfti: Remifentanil target
      nepi: {name: Norepinephrine (ug/kg/h), unit: ug/kg/h}
      epii: Epinephrine infusion
      dopai: Dopamine
      dobui: Dobutamine
      eph: Ephedrine
      phe: {name: Phenylephrine (mg), unit: mg}
      epi: Epinephrine
      vaso: Vasopressin
      ppf: Propofol
      mdz: Midazolam
      ftn: Fentanyl
      ns: Normal saline
      hs: Hartmann's solution
      alb5: 5% albumin
      rbc: Red cells
      ffp: Plasma
      pc: Platelet concentrate
      cryo: Cryoprecipitate
      uo: Urine
      ebl: Blood loss
  bloods:
    file: blood_results
    patient_id: Hospital number
    time: Charted
    items:
      preop_albumin: {name: Albumin (g/L), unit: g/L}
      preop_alp: Alkaline phosphatase
      preop_alt: Alanine transaminase
      preop_aptt: Partial thromboplastin time
      preop_ast: Aspartate transaminase
      preop_be: Base excess
      preop_bun: {name: Urea nitrogen (mmol/L), unit: mmol/L}
      preop_calcium: {name: Calcium (mmol/L), unit: mmol/L}
      preop_chloride: Chloride
      preop_creatinine: {name: Creatinine (umol/L), unit: umol/L}
      preop_crp: {name: C-reactive protein (mg/L), unit: mg/L}
      preop_fibrinogen: Fibrinogen
      preop_glucose: {name: Glucose (mmol/L), unit: mmol/L}
      preop_hb: {name: Haemoglobin (g/L), unit: g/L}
      preop_hba1c: Glycated haemoglobin
      preop_hco3: Bicarbonate
      preop_hct: {name: Haematocrit (fraction), unit: fraction}
      preop_lactate: Lactate
      preop_paco2: Arterial carbon dioxide
      preop_pao2: Arterial oxygen
      preop_ph: pH
      preop_platelet: Platelets
      preop_potassium: Potassium
      preop_ptinr: Prothrombin time
      preop_sodium: Sodium
      preop_total_bilirubin: {name: Bilirubin (umol/L), unit: umol/L}
      preop_total_protein: {name: Total protein (g/L), unit: g/L}
      preop_troponin_i: Troponin I
      preop_wbc: White cells
  ward:
    file: ward_observations
    patient_id: Hospital number
    time: Charted
    lookback_days: 2
    items:
      ward_hr: Heart rate
      ward_rr: Respiratory rate
      ward_spo2: Pulse oximetry
      ward_bt: {name: Body temperature (degF), unit: degF}
      ward_nibp_sbp: Cuff systolic pressure
      ward_nibp_dbp: Cuff diastolic pressure
      ward_nibp_mbp: Cuff mean pressure
