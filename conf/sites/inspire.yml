# INSPIRE 1.2 to 1.4.2, as downloaded. Written from the published schema, and untested against
# the real files.
format_version: 1
title: INSPIRE (Seoul National University Hospital)
credit: Lim et al., Sci Data 2024;11:655. Korea Credentialed Health Data License.
folder: inspire
other_folders: [inspire-a-publicly-available-research-dataset-*]
overlaps: [vitaldb]
notes:
  - INSPIRE's measurements are clipped near their 2.5th and 97.5th percentiles and coarsened, so a model trained on them has not seen true extremes.
  - VitalDB and INSPIRE come from one hospital and share patients, so neither is an independent test of the other.
time: {unit: minutes}  # from each patient's first admission
acknowledge:
  - too_long  # published files cannot be corrected, so such operations are excluded and counted
  - wrong_unit:preop_d_dimer  # µg/mL and ng/mL are mixed; values over 100 become missing

cases:
  file: operations
  case_id: op_id
  patient_id: subject_id
  admission: admission_time
  entry: orin_time
  start: opstart_time
  end: opend_time
  discharge: discharge_time
  columns:
    age: age
    sex: {column: sex, codes: {female: F, male: M}}
    height: height
    weight: weight
    asa: asa
    emergency: emop
    department:
      column: department
      codes:
        anaesthesia: AN
        cardiothoracic: CTS
        dermatology: DM
        emergency medicine: EM
        general surgery: GS
        gynaecology and obstetrics: OG
        internal medicine: IM
        neurosurgery: NS
        ophthalmology: OT
        orthopaedics: OS
        otolaryngology: OL
        paediatrics: PED
        plastic surgery: PS
        radiation oncology: RO
        radiology: RAD
        urology: UR
    anaesthesia: {column: antype, codes: {sedation: MAC}}
    surgical_site:
      column: icd10_pcs
      prefixes:
        central_nervous_system: 00
        head_and_neck: [08, 09, 0C]
        cardiovascular: 02
        respiratory: 0B
        digestive: [0D, 0F]
        urinary_and_reproductive: [0T, 0U, 0V, 10]
        skin_and_soft_tissue: [0H, 0J, 0K]
        musculoskeletal: [0L, 0M, 0N, 0P, 0Q, 0R, 0S]
      otherwise: other
    vascular_surgery: {column: icd10_pcs, prefixes: {1: 03-06}, otherwise: 0, optional: true}

outcome:
  kind: in_hospital
  death_time: inhosp_death_time
  check_death_time: allcause_death_time  # the date of registration, so it is not used for labels

outcomes:
  icu_admission:  # about 30% of icuin_time are reported to belong to another stay in 1.3 to 1.4.2
    {label: Admission to intensive care, event_time: icuin_time, within_days: 1}
  long_stay: {kind: length_of_stay, above_days: 14}
  kidney_injury: {kind: kdigo}

eligibility: {min_age: 18, valid_times: true, anaesthesia: general, min_duration_minutes: 15}

history:
  diagnoses: {file: diagnosis, patient_id: subject_id, time: chart_time, code: icd10_cm, code_system: icd10}

events:
  vitals:
    file: vitals
    case_id: op_id
    time: chart_time
    item: item_name
    value: value
    unit_list: {file: parameters, where: {Table: vitals}, item: Label, unit: Unit}
    same_names: [hr, rr, spo2, bt, nibp_sbp, nibp_dbp, nibp_mbp, art_sbp, art_dbp, art_mbp, cvp,
      pap_sbp, pap_dbp, pap_mbp, ci, svi, bis, cbro2, sti, stii, stiii, stv5, etco2, fio2, vt,
      minvol, pip, pplat, pmean, peep, cpat, etgas, etsevo, etdes, etiso, o2, air, n2o, ppfi, rfti,
      nepi, epii, dopai, dobui, mlni, ntgi, pepi, eph, phe, epi, vaso, ppf, mdz, ftn, sft, aft,
      ns, hns, hs, psa, d5w, d10w, d50w, ds, hes, alb5, alb20, rbc, ffp, pc, pheresis, cryo, ebl, uo]
  labs:
    file: labs
    patient_id: subject_id
    time: chart_time
    item: item_name
    value: value
    lookback_days: 180
    unit_list: {file: parameters, where: {Table: labs}, item: Label, unit: Unit}
    same_names: [preop_albumin, preop_alp, preop_alt, preop_aptt, preop_ast, preop_be, preop_bun,
      preop_calcium, preop_chloride, preop_ck, preop_ckmb, preop_creatinine, preop_crp,
      preop_d_dimer, preop_fibrinogen, preop_glucose, preop_hb, preop_hba1c, preop_hco3, preop_hct,
      preop_ica, preop_lymphocyte, preop_paco2, preop_pao2, preop_ph, preop_phosphorus,
      preop_platelet, preop_potassium, preop_ptinr, preop_sao2, preop_seg, preop_sodium,
      preop_total_bilirubin, preop_total_protein, preop_troponin_i, preop_troponin_t, preop_wbc]
    items:
      preop_lactate: lacate  # INSPIRE's spelling
  ward_vitals:
    file: ward_vitals
    optional: true
    patient_id: subject_id
    time: chart_time
    item: item_name
    value: value
    lookback_days: 2
    unit_list: {file: parameters, where: {Table: ward_vitals}, item: Label, unit: Unit}
    same_names: [ward_hr, ward_rr, ward_spo2, ward_bt, ward_nibp_sbp, ward_nibp_dbp, ward_nibp_mbp,
      ward_art_sbp, ward_fio2, ward_gcs_e, ward_gcs_m, ward_gcs_v, ward_vent, ward_crrt, ward_ecmo,
      ward_iabp, ward_uo]
