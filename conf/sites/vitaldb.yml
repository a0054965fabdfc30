# VitalDB as PhysioNet publishes it. lab_data.csv and vital_files/ are read where they are present.
format_version: 1
title: VitalDB (Seoul National University Hospital)
credit: Lee et al., Sci Data 2022;9:279; doi:10.13026/czw8-9p62. CC BY 4.0.
folder: vitaldb
overlaps: [inspire]
notes:
  - VitalDB and INSPIRE come from one hospital and share patients, so neither is an independent test of the other.
time: {unit: seconds}  # from the start of the recording
subgroups: [department]

variables:
  operation_type: {label: Type of operation, kind: category, known: before, group: surgery}
  approach: {label: Surgical approach, kind: category, known: before, group: surgery}
  position: {label: Position on the table, kind: category, known: before, group: surgery}
  ecg: {label: ECG before surgery, kind: category, known: before, group: history}
  lung_function: {label: Lung function test, kind: category, known: before, group: history}

cases:
  file: clinical_data
  case_id: caseid
  patient_id: subjectid
  entry: casestart
  start: opstart
  end: opend
  admission: adm
  columns:
    age: {column: age, codes: {90: ">89"}}
    sex: {column: sex, codes: {female: F, male: M}}
    height: height
    weight: weight
    bmi: bmi
    asa: {column: asa, missing: 6}  # a placeholder here: 12 of these 13 patients are not organ donors
    emergency: emop
    department:  # named as in inspire.yml
      column: department
      codes: {cardiothoracic: Thoracic surgery, gynaecology and obstetrics: Gynecology}
    operation_type: optype
    # The body system that is operated on, as inspire.yml takes it from ICD-10-PCS. There, endocrine,
    # lymphatic, peripheral vascular and abdominal wall surgery are all "other".
    surgical_site:
      column: optype
      codes:
        digestive: [Colorectal, Biliary/Pancreas, Stomach, Hepatic]
        respiratory: [Major resection, Minor resection]
        skin_and_soft_tissue: Breast
        other: [Thyroid, Transplantation, Vascular, Others]
      overrides:
        - column: opname
          contains:
            digestive: [esophag, Ivor Lewis, fundoplication, diverticulectomy, jejunostomy, ileostomy,
              colostomy, adhesiolysis, peritoneal mass, liver, hepatectomy, pancrea]
            respiratory: [lung, bronch, pleur, decortication, Clagett, Elosser]
            urinary_and_reproductive: [kidney, nephrectomy, prostatectomy, hysterectomy, oophorectomy,
              orchiectomy, varicocelectomy]
            cardiovascular: pericardial
            head_and_neck: thyroglossal
            musculoskeletal: [of rib, sternal, sternum, thoracoplasty, chest wall]
            skin_and_soft_tissue: [wound, muscle]
        - column: department
          codes: {urinary_and_reproductive: [Gynecology, Urology]}
        - column: opname
          contains: {other: [hernia, lymph node, splenectomy, dialysis catheter]}
    vascular_surgery: {column: optype, codes: {1: Vascular}, otherwise: 0, optional: true}
    anaesthesia:
      column: ane_type
      codes: {general: General, neuraxial: Spinal, sedation: Sedationalgesia}
    diagnosis_text: dx
    procedure_text: opname
    approach: approach
    position: position
    hypertension: preop_htn
    diabetes: preop_dm
    ecg: preop_ecg
    lung_function: preop_pft
    preop_hb: preop_hb
    preop_platelet: preop_plt
    preop_pt_percent: preop_pt
    preop_aptt: preop_aptt
    preop_sodium: preop_na
    preop_potassium: preop_k
    preop_glucose: preop_gluc
    preop_albumin: preop_alb
    preop_ast: preop_ast
    preop_alt: preop_alt
    preop_bun: preop_bun
    preop_creatinine: preop_cr
    preop_ph: preop_ph
    preop_hco3: preop_hco3
    preop_be: preop_be
    preop_pao2: preop_pao2
    preop_paco2: preop_paco2
    preop_sao2: preop_sao2
    total_ebl: intraop_ebl
    total_uo: intraop_uo
    total_rbc: intraop_rbc
    total_ffp: intraop_ffp
    total_crystalloid: intraop_crystalloid
    total_colloid: intraop_colloid
    total_ppf: intraop_ppf
    total_mdz: intraop_mdz
    total_ftn: intraop_ftn
    total_rocuronium: intraop_rocu
    total_vecuronium: intraop_vecu
    total_eph: intraop_eph
    total_phe: intraop_phe
    total_epi: intraop_epi
    total_calcium_chloride: intraop_ca

outcome:
  kind: in_hospital
  died_in_hospital: death_inhosp

outcomes:
  icu_admission: {label: Admission to intensive care, column: icu_days, above: 0}
  # dis is not cases.discharge, which assumes one clock for all of a patient's operations.
  long_stay: {kind: length_of_stay, above_days: 14, discharge: dis}
  kidney_injury: {kind: kdigo}  # needs lab_data.csv

eligibility: {min_age: 18, valid_times: true, anaesthesia: general, min_duration_minutes: 15}

events:
  labs:  # fills missing results of the clinical table, and adds the tests that it lacks
    file: lab_data
    optional: true
    case_id: caseid
    time: dt
    item: name
    value: result
    same_names: [preop_wbc, preop_hb, preop_hct, preop_ast, preop_alt, preop_bun, preop_ica,
      preop_crp, preop_ptinr, preop_aptt, preop_ph, preop_hco3, preop_be, preop_sao2]
    items:
      preop_platelet: plt
      preop_glucose: gluc
      preop_total_protein: tprot
      preop_albumin: alb
      preop_total_bilirubin: tbil
      preop_creatinine: cr
      preop_egfr: gfr
      preop_sodium: na
      preop_potassium: k
      preop_chloride: cl
      preop_lactate: lac
      preop_pt_percent: pt%
      preop_fibrinogen: fib
      preop_paco2: pco2
      preop_pao2: po2
  recordings:  # if any exist, an operation without a recording is excluded
    file: vital_files
    format: vital
    optional: true
    items:
      hr: Solar8000/HR
      spo2: Solar8000/PLETH_SPO2
      bt: Solar8000/BT
      art_sbp: Solar8000/ART_SBP
      art_dbp: Solar8000/ART_DBP
      art_mbp: Solar8000/ART_MBP
      nibp_sbp: Solar8000/NIBP_SBP
      nibp_dbp: Solar8000/NIBP_DBP
      nibp_mbp: Solar8000/NIBP_MBP
      pap_sbp: Solar8000/PA_SBP
      pap_dbp: Solar8000/PA_DBP
      pap_mbp: Solar8000/PA_MBP
      cvp: Solar8000/CVP
      sti: Solar8000/ST_I
      stii: Solar8000/ST_II
      stiii: Solar8000/ST_III
      stv5: Solar8000/ST_V5
      etco2: [Primus/ETCO2, Solar8000/ETCO2]
      fio2: [Primus/FIO2, Solar8000/FIO2]
      rr: [Primus/RR_CO2, Solar8000/RR_CO2]
      vt: [Primus/TV, Solar8000/VENT_TV]
      minvol: [Primus/MV, Solar8000/VENT_MV]
      pip: {name: Primus/PIP_MBAR, unit: mbar}
      pplat: {name: Primus/PPLAT_MBAR, unit: mbar}
      pmean: {name: Primus/MAWP_MBAR, unit: mbar}
      peep: {name: Primus/PEEP_MBAR, unit: mbar}
      etsevo: Primus/EXP_SEVO  # kPa, which at sea level is within 2% of vol%
      etdes: Primus/EXP_DES
      etgas: Solar8000/GAS2_EXPIRED
      o2: {name: Primus/FLOW_O2, unit: mL/min}
      air: {name: Primus/FLOW_AIR, unit: mL/min}
      n2o: {name: Primus/FLOW_N2O, unit: mL/min}
      bis: {name: BIS/BIS, missing: 0}  # 0 means that the sensor is off
      cbro2: [Invos/SCO2_L, Invos/SCO2_R]
      ci: [Vigileo/CI, EV1000/CI, Vigilance/CI, CardioQ/CI]
      svi: [Vigileo/SVI, EV1000/SVI, Vigilance/SVI, CardioQ/SVI]
      ppfi: Orchestra/PPF20_CT
      rfti: [Orchestra/RFTN20_CT, Orchestra/RFTN50_CT]
      # Pumps record mL/h. The factor is the syringe's concentration in µg/mL.
      nepi: {name: Orchestra/NEPI_RATE, factor: 20, unit: µg/h}
      epii: {name: Orchestra/EPI_RATE, factor: 20, unit: µg/h}
      dopai: {name: Orchestra/DOPA_RATE, factor: 2000, unit: µg/h}
      dobui: {name: Orchestra/DOBU_RATE, factor: 2000, unit: µg/h}
      mlni: {name: Orchestra/MRN_RATE, factor: 200, unit: µg/h}
      ntgi: {name: Orchestra/NTG_RATE, factor: 200, unit: µg/h}
      pepi: {name: Orchestra/PHEN_RATE, factor: 100, unit: µg/h}
