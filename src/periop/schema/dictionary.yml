# The variable dictionary. In each section, `shared` applies to every row, and `as` lists the forms
# that a row takes, such as creatinine (a series) and preop_creatinine (a column of cases).
# A row is [label, unit, low, high, other fields], where all but the label is optional.
# low and high bound what is possible, not what is normal. `worse` is textbook knowledge of which
# extreme is harmful; it regularizes the models when deaths are few.

- shared: {kind: measurement, known: before, group: patient}
  rows:
    age: [Age, years, 0, 120, {worse: high}]
    sex: [Sex, {kind: category, categories: [female, male]}]
    height: [Height, cm, 30, 250, {typical: [80, 200]}]
    weight: [Weight, kg, 0.3, 400, {typical: [1, 135]}]
    bmi: [Body mass index, kg/m², 8, 100, {worse: both}]
    ethnicity: [Ethnicity, {kind: category, on_request: true}]
    asa: [ASA class, "", 1, 6, {kind: ordinal, worse: high}]

- shared: {kind: category, known: before, group: surgery}
  rows:
    emergency: [Emergency surgery, {kind: flag, worse: high}]
    surgical_site:
      - Surgical category
      - categories: [central_nervous_system, head_and_neck, cardiovascular, respiratory, digestive,
          urinary_and_reproductive, skin_and_soft_tissue, musculoskeletal, other]
    vascular_surgery: [Peripheral vascular surgery, {kind: flag, on_request: true}]
    anaesthesia: [Type of anaesthesia, {categories: [general, neuraxial, regional, sedation]}]
    department: [Department]
    surgery_risk: [Surgical risk grade, "", 1, 3, {kind: ordinal, worse: high}]
    days_in_hospital: [Days in hospital before surgery, days, 0, 1000, {kind: measurement, worse: high}]
    diagnosis_text: [Diagnosis, {kind: text}]
    procedure_text: [Procedure, {kind: text}]
    duration_minutes: [Duration of surgery, min, 0, {kind: measurement, known: during}]

# Hypertension, heart failure, diabetes, cerebrovascular, kidney and liver disease and cancer follow
# Quan et al. (Med Care 2005;43:1130). Added to those lists are secondary diabetes (E08, E09, 249),
# C86, and I42, K71 and K76 where codes have only three characters. Other flags are blocks of
# ICD-10, with their nearest ICD-9-CM equivalents.
- shared: {kind: flag, known: before, group: history}
  rows:
    hypertension: [Hypertension, {icd10: [I10-I13, I15], icd9: [401-405]}]
    ischaemic_heart_disease: [Ischaemic heart disease, {icd10: [I20-I25], icd9: [410-414], worse: high}]
    heart_failure:
      - Heart failure
      - icd10: [I09.9, I11.0, I13.0, I13.2, I25.5, I42$, I42.0, I42.5-I42.9, I43, I50, P29.0]
        icd9: ["398.91", "402.01", "402.11", "402.91", "404.01", "404.03", "404.11", "404.13",
          "404.91", "404.93", 425.4-425.9, "428"]
        worse: high
    atrial_fibrillation: [Atrial fibrillation, {icd10: [I48], icd9: ["427.3"], worse: high}]
    abnormal_heartbeat: [Abnormal heartbeat, {icd10: [R00], icd9: [785.0-785.1]}]
    diabetes: [Diabetes, {icd10: [E08-E14], icd9: [249-250], worse: high}]
    insulin_diabetes: [Diabetes treated with insulin, {worse: high}]
    cerebrovascular_disease:
      - Cerebrovascular disease
      - {icd10: [G45, G46, H34.0, I60-I69], icd9: ["362.34", 430-438], worse: high}
    stroke:
      - Ischaemic stroke
      - icd10: [I63]
        icd9: ["433.01", "433.11", "433.21", "433.31", "433.81", "433.91", "434.01", "434.11", "434.91"]
        worse: high
    transient_ischaemic_attack: [Transient ischaemic attack, {icd10: [G45], icd9: ["435"]}]
    copd: [COPD, {icd10: [J43-J44], icd9: ["491.2", "492", "493.2", "496"], worse: high}]
    asthma: [Asthma, {icd10: [J45], icd9: ["493"]}]
    upper_respiratory_infection: [Upper respiratory infection, {icd10: [J00-J06], icd9: [460-465]}]
    lower_respiratory_infection:
      - Lower respiratory infection
      - {icd10: [J09-J22], icd9: ["466", 480-488], worse: high}
    abnormal_breathing: [Abnormal breathing, {icd10: [R06], icd9: [786.0-786.1]}]
    cancer:
      - Cancer
      - icd10: [C00-C26, C30-C34, C37-C41, C43, C45-C58, C60-C86, C88, C90-C97]
        icd9: [140-172, 174-208, "238.6"]
        worse: high
    carcinoma_in_situ: [Carcinoma in situ, {icd10: [D00-D09], icd9: [230-234]}]
    benign_tumour: [Benign tumour, {icd10: [D10-D36], icd9: [210-229]}]
    uncertain_tumour: [Tumour of uncertain behaviour, {icd10: [D37-D48], icd9: [235-239]}]
    chronic_kidney_disease:
      - Chronic kidney disease
      - icd10: [I12.0, I13.1, N18, N19, N25.0, Z49.0-Z49.2, Z94.0, Z99.2]
        icd9: ["403.01", "403.11", "403.91", "404.02", "404.03", "404.12", "404.13", "404.92",
          "404.93", 585-586, "588.0", V42.0, V45.1, V56]
        worse: high
    chronic_hepatitis:
      - Chronic viral hepatitis
      - {icd10: [B18], icd9: [070.22-070.23, 070.32-070.33, "070.44", "070.54"]}
    liver_disease:
      - Liver disease
      - icd10: [B18, I85, I86.4, I98.2, K70, K71.1, K71.3-K71.5, K71.7, K72-K74, K76.0, K76.2-K76.9,
          K71$, K76$, Z94.4]
        icd9: [070.22-070.23, 070.32-070.33, "070.44", "070.54", "070.6", "070.9", 456.0-456.2,
          570-571, 572.2-572.8, 573.3-573.4, 573.8-573.9, V42.7]
        worse: high
    reflux: [Gastro-oesophageal reflux, {icd10: [K21], icd9: ["530.11", "530.81"]}]
    anaemia: [Diagnosed anaemia, {icd10: [D50-D64], icd9: [280-285], worse: high}]
    thyroid_disease: [Thyroid disease, {icd10: [E00-E07], icd9: [240-246]}]

- shared: {kind: measurement, group: lab}
  as: [preop, series]
  rows:
    albumin: [Albumin, g/dL, 0.5, 7, {typical: [1.5, 6], worse: low}]
    alp: [Alkaline phosphatase, IU/L, 1, 5000, {typical: [15, 1000], worse: high}]
    alt: [ALT, IU/L, 1, 30000, {typical: [4, 2000], worse: high}]
    aptt: [aPTT, s, 10, 400, {worse: high}]
    ast: [AST, IU/L, 1, 30000, {typical: [4, 2000], worse: high}]
    be: [Base excess, mmol/L, -40, 40, {worse: both}]
    bun: [Urea nitrogen, mg/dL, 1, 300, {typical: [7, 100], grams_per_mole: 28.014, worse: high}]
    calcium: [Calcium, mg/dL, 2, 20, {typical: [6, 13], grams_per_mole: 40.078, valence: 2, worse: both}]
    chloride: [Chloride, mmol/L, 60, 160, {worse: both}]
    cholesterol: [Cholesterol, mg/dL, 10, 1500, {typical: [50, 400], grams_per_mole: 386.65}]
    ck: [Creatine kinase, IU/L, 1, 500000, {worse: high}]
    ckmb: [CK-MB, ng/mL, 0, 2000, {worse: high}]
    creatinine: [Creatinine, mg/dL, 0.05, 30, {typical: [0.2, 12], grams_per_mole: 113.12, worse: high}]
    crp: [C-reactive protein, mg/dL, 0, 70, {typical: [0, 25], worse: high}]
    d_dimer: [D-dimer, µg/mL, 0, 100, {worse: high}]
    egfr: [eGFR, mL/min/1.73m², 0, 700, {typical: [4, 200], worse: low}]
    fibrinogen: [Fibrinogen, mg/dL, 10, 2000, {typical: [80, 900], worse: both}]
    glucose: [Glucose, mg/dL, 5, 2000, {typical: [50, 400], grams_per_mole: 180.16, worse: both}]
    hb: [Haemoglobin, g/dL, 2, 25, {typical: [6, 19], grams_per_mole: 16114, worse: low}]
    hba1c: [HbA1c, "%", 2, 20, {worse: high}]
    hco3: [Bicarbonate, mmol/L, 2, 60, {worse: both}]
    hct: [Haematocrit, "%", 5, 75, {worse: low}]
    ica: [Ionised calcium, mmol/L, 0.2, 3, {grams_per_mole: 40.078, valence: 2, worse: both}]
    lactate: [Lactate, mmol/L, 0.1, 40, {typical: [0.3, 8], grams_per_mole: 90.08, worse: high}]
    lymphocyte: [Lymphocytes, "%", 0, 100, {typical: [3, 80], worse: low}]
    magnesium: [Magnesium, mg/dL, 0.2, 12, {typical: [1.2, 4], grams_per_mole: 24.305, valence: 2, worse: both}]
    paco2: [PaCO2, mmHg, 8, 200, {typical: [20, 80], worse: both}]
    pao2: [PaO2, mmHg, 15, 750, {typical: [45, 600]}]
    ph: [pH, "", 6.5, 8, {worse: both}]
    phosphorus: [Phosphate, mg/dL, 0.2, 25, {typical: [1.8, 8], grams_per_mole: 30.974, worse: both}]
    platelet: [Platelets, /nL, 1, 3000, {worse: both}]
    potassium: [Potassium, mmol/L, 1, 12, {worse: both}]
    pt_percent: [Prothrombin activity, "%", 3, 200, {worse: low}]
    ptinr: [INR, "", 0.5, 20, {worse: high}]
    sao2: [Arterial oxygen saturation, "%", 20, 101, {worse: low}]
    seg: [Neutrophils, "%", 0, 100, {typical: [20, 98]}]
    sodium: [Sodium, mmol/L, 90, 200, {worse: both}]
    total_bilirubin: [Bilirubin, mg/dL, 0, 80, {typical: [0.1, 5], grams_per_mole: 584.66, worse: high}]
    total_protein: [Total protein, g/dL, 1, 15, {worse: low}]
    troponin_i: [Troponin I, ng/mL, 0, 1000, {worse: high}]
    troponin_t: [Troponin T, ng/mL, 0, 100, {typical: [0, 4], worse: high}]
    wbc: [White cell count, /nL, 0, 600, {worse: both}]

- shared: {kind: measurement, group: theatre}
  as: [ward, series]
  rows:
    hr: [Heart rate, /min, 10, 300, {worse: both}]
    rr: [Respiratory rate, /min, 1, 100, {worse: both}]
    spo2: [SpO2, "%", 30, 100, {worse: low}]
    # Below 25 °C, a detached probe is far more common than deep hypothermic arrest.
    bt: [Temperature, °C, 25, 44, {worse: both}]
    nibp_sbp: [Cuff systolic pressure, mmHg, 20, 300, {typical: [50, 200], worse: both}]
    nibp_dbp: [Cuff diastolic pressure, mmHg, 5, 225, {typical: [25, 130]}]
    nibp_mbp: [Cuff mean pressure, mmHg, 20, 250, {typical: [35, 150], worse: both}]
    art_sbp: [Arterial systolic pressure, mmHg, 20, 300, {typical: [50, 200], worse: both}]
    art_dbp: [Arterial diastolic pressure, mmHg, 5, 225, {typical: [25, 130]}]
    art_mbp: [Mean arterial pressure, mmHg, 20, 250, {typical: [35, 150], worse: both}]
    fio2: [Inspired oxygen, "%", 15, 100, {worse: high}]
    gcs: [Glasgow Coma Scale, "", 3, 15, {worse: low}]
    gcs_e: [GCS eye response, "", 1, 4, {worse: low}]
    gcs_m: [GCS motor response, "", 1, 6, {worse: low}]
    gcs_v: [GCS verbal response, "", 1, 5, {worse: low}]
    vent: [Mechanical ventilation, {kind: flag, worse: high}]
    crrt: [Renal replacement therapy, {kind: flag, worse: high}]
    ecmo: [ECMO, {kind: flag, worse: high}]
    iabp: [Intra-aortic balloon pump, {kind: flag, worse: high}]

- shared: {kind: measurement, known: before, group: ward}
  rows:
    ward_uo: [Last urine output on the ward, mL, 0, 10000]

- shared: {kind: measurement, group: theatre}
  as: [series]
  rows:
    cvp: [Central venous pressure, mmHg, -10, 50]
    pap_sbp: [Pulmonary systolic pressure, mmHg, 0, 150]
    pap_dbp: [Pulmonary diastolic pressure, mmHg, -5, 100]
    pap_mbp: [Pulmonary mean pressure, mmHg, 0, 120]
    ci: [Cardiac index, L/min/m², 0.3, 12]
    svi: [Stroke volume index, mL/m², 3, 150]
    bis: [Bispectral index, "", 1, 100]
    cbro2: [Cerebral oxygen saturation, "%", 10, 100, {worse: low}]
    sti: [ST segment in lead I, mm, -15, 15]
    stii: [ST segment in lead II, mm, -15, 15]
    stiii: [ST segment in lead III, mm, -15, 15]
    stv5: [ST segment in lead V5, mm, -15, 15]
    etco2: [End-tidal CO2, mmHg, 0, 130, {typical: [12, 70]}]
    vt: [Tidal volume, mL, 0, 2500, {typical: [10, 1200]}]
    minvol: [Minute volume, L/min, 0, 50]
    pip: [Peak airway pressure, cmH2O, 0, 100]
    pplat: [Plateau pressure, cmH2O, 0, 100]
    pmean: [Mean airway pressure, cmH2O, -5, 70]
    peep: [PEEP, cmH2O, 0, 40]
    cpat: [INSPIRE item cpat]
    etgas: [End-tidal volatile agent, "%", 0, 20]
    etsevo: [Sevoflurane, "%", 0, 10, {kind: setting}]
    etdes: [Desflurane, "%", 0, 20, {kind: setting}]
    etiso: [Isoflurane, "%", 0, 10, {kind: setting}]
    o2: [Oxygen flow, L/min, 0, 70, {kind: setting}]
    air: [Air flow, L/min, 0, 70, {kind: setting}]
    n2o: [Nitrous oxide flow, L/min, 0, 20, {kind: setting}]
    ppfi: [Propofol target, µg/mL, 0, 20, {kind: setting}]
    rfti: [Remifentanil target, ng/mL, 0, 40, {kind: setting}]

- shared: {kind: rate, group: theatre}
  as: [series]
  rows:
    nepi: [Norepinephrine infusion, µg/kg/min, 0, 10, {typical: [0, 1.5], worse: high}]
    epii: [Epinephrine infusion, µg/kg/min, 0, 10, {typical: [0, 1.5], worse: high}]
    dopai: [Dopamine infusion, µg/kg/min, 0, 60, {worse: high}]
    dobui: [Dobutamine infusion, µg/kg/min, 0, 60, {worse: high}]
    mlni: [Milrinone infusion, µg/kg/min, 0, 50, {worse: high}]
    ntgi: [Nitroglycerin infusion, µg/kg/min, 0, 30]
    pepi: [Phenylephrine infusion, µg/kg/min, 0, 20]

- shared: {kind: amount, group: theatre}
  as: [total, series]
  rows:
    eph: [Ephedrine, mg, 0, 500]
    phe: [Phenylephrine, µg, 0, 50000]
    epi: [Epinephrine, µg, 0, 50000, {worse: high}]
    vaso: [Vasopressin, units, 0, 100, {worse: high}]
    ppf: [Propofol, mg, 0, 5000]
    mdz: [Midazolam, mg, 0, 100]
    ftn: [Fentanyl, µg, 0, 10000]
    sft: [Sufentanil, µg, 0, 2000]
    aft: [Alfentanil, µg, 0, 30000]
    rocuronium: [Rocuronium, mg, 0, 1000]
    vecuronium: [Vecuronium, mg, 0, 100]
    calcium_chloride: [Calcium chloride, mg, 0, 30000]
    crystalloid: [Crystalloid, mL, 0, 50000]
    colloid: [Colloid, mL, 0, 20000]
    ns: [Normal saline, mL, 0, 30000]
    hns: [Half-normal saline, mL, 0, 30000]
    hs: [Hartmann's solution, mL, 0, 30000]
    psa: [Plasma Solution A, mL, 0, 30000]
    d5w: [Dextrose 5%, mL, 0, 10000]
    d10w: [Dextrose 10%, mL, 0, 10000]
    d50w: [Dextrose 50%, mL, 0, 2000]
    ds: [Dextrose-saline, mL, 0, 10000]
    hes: [Hydroxyethyl starch, mL, 0, 10000]
    alb5: [Albumin 5%, mL, 0, 10000]
    alb20: [Albumin 20%, mL, 0, 3000]
    rbc: [Red cells, units, 0, 150, {worse: high}]
    ffp: [Plasma, units, 0, 150, {worse: high}]
    pc: [Platelet concentrate, units, 0, 100, {worse: high}]
    pheresis: [Apheresis platelets, units, 0, 30, {worse: high}]
    cryo: [Cryoprecipitate, units, 0, 100, {worse: high}]
    ebl: [Blood loss, mL, 0, 60000, {worse: high}]
    uo: [Urine output, mL, 0, 20000]
