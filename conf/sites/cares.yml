# The CARES cohort: one flat table with no patient key. The columns on later deaths, intensive care
# and postoperative transfusion are not predictors, since they are known only afterwards.
format_version: 1
title: CARES (Singapore General Hospital)
credit: Chan et al., BMJ Open 2018;8:e019427; Dryad, doi:10.5061/dryad.v142481.
folder: cares
notes:
  - CARES has no patient key, so one patient's operations may fall in different splits.
  - The CARES score was derived on this cohort, so its result here is in-sample.
missing: [Not Specified]

variables:
  anaemia_grade: {label: Anaemia grade, kind: ordinal, known: before, group: lab, low: 0, high: 3, worse: high}
  kidney_disease_grade:
    {label: Kidney disease grade, kind: ordinal, known: before, group: lab, low: 1, high: 6, worse: high,
     derived: {grade_of: preop_egfr, below: [90, 60, 45, 30, 15]}}
  high_rdw: {label: Red cell distribution width over 15.7%, kind: flag, known: before, group: lab, worse: high}
  high_creatinine: {label: Creatinine over 2 mg/dL, kind: flag, known: before, group: lab, worse: high}
  preop_transfusion: {label: Transfusion in the 30 days before surgery, kind: amount, known: before, group: history, unit: units, low: 0, high: 100, worse: high}
  rcri_points:
    {label: Revised Cardiac Risk Index, kind: ordinal, known: before, group: history, low: 0, high: 6, worse: high,
     derived: {other_points: 1, sum_of: [cerebrovascular_disease, ischaemic_heart_disease, heart_failure,
       insulin_diabetes, high_creatinine]}}
  transfused_in_theatre: {label: Transfusion during surgery, kind: flag, known: during, group: theatre, worse: high}

cases:
  file: cares
  case_id: Indexno
  columns:
    age: AGE
    sex: GENDER
    ethnicity: RaceCategory
    asa: {column: ASAcategorybinned, codes: {1: I, 2: II, 3: III, 4: [IV-VI, IV, V, VI]}}
    emergency: {column: PriorityCategory, codes: {0: Elective, 1: Emergency}}
    anaesthesia: {column: AnaestypeCategory, codes: {general: GA, regional: RA}}
    surgery_risk: {column: SurgRiskCategory, codes: {1: Low, 2: Moderate, 3: High}}
    cerebrovascular_disease: CVARCRICategory
    ischaemic_heart_disease: IHDRCRICategory
    heart_failure: CHFRCRICategory
    insulin_diabetes: DMinsulinRCRICategory
    high_creatinine: CreatinineRCRICategory
    rcri_points: RCRI score  # the only record of its point for high-risk surgery
    preop_egfr: PreopEGFRMDRD
    kidney_disease_grade:
      column: GradeofKidneydisease
      codes: {1: G1, 2: G2, 3: G3a, 4: G3b, 5: G4, 6: G5}
    anaemia_grade: {column: Anemia category, codes: {0: None, 1: Mild, 2: Moderate, 3: Severe}}
    high_rdw: {column: RDW15.7, codes: {0: "<= 15.7", 1: ">15.7"}}
    preop_transfusion: Preoptransfusionwithin30days
    transfused_in_theatre: Intraop
  comparators:
    rcri: {column: RCRI score, label: RCRI as recorded}

outcome:
  kind: 30_day
  died_in_30_days: thirtydaymortality

outcomes:
  icu_admission: {label: Intensive care for over 24 hours, column: ICUAdmgt24h}
