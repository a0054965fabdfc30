# The standard OMOP concepts that `format: omop` reads. A row is `concept_id: [code, name, source]`.
# The code is LOINC's or SNOMED's, and is empty where the source states none. The sources are:
#   eunomia   the CONCEPT table of OHDSI Eunomia's Synthea27Nj (vocabulary v5.0 09-APR-22), or its PERSON table
#   dqd       OHDSI/DataQualityDashboard, inst/csv/OMOP_CDMv5.4_Concept_Level.csv
#   mimic     OHDSI/MIMIC, custom_mapping_csv/; the name is that of the item which it maps to the concept
#   demo      the MIMIC-IV demo in the OMOP CDM (doi:10.13026/p1f5-7x35); the name is a source code of the concept
#   features  OHDSI/FeatureExtraction, CharlsonIndex.sql and Chads2.sql; the name is that of the category
#   indicate  indicate-eu/data-dictionary, concept_sets/unit_conversions.csv: the molar form of a concept above it
#   uf        yankuic/omop_etl, data_guide/data_guide.md
#   public    other public source code that gives the id beside its meaning

# In this section and the next four, each key names a concept set and its variable, less any prefix.
labs:
  albumin:
    3024561: [1751-7, "Albumin [Mass/volume] in Serum or Plasma", eunomia]
  alp:
    3035995: [6768-6, "Alkaline phosphatase [Enzymatic activity/volume] in Serum or Plasma", eunomia]
    37398460: ["", Serum alkaline phosphatase level, dqd]
  alt:
    3006923: [1742-6, "Alanine aminotransferase [Enzymatic activity/volume] in Serum or Plasma", eunomia]
    37393531: ["", Serum alanine aminotransferase level, dqd]
  aptt:
    3018677: ["", aPTT, public]
  ast:
    3013721: [1920-8, "Aspartate aminotransferase [Enzymatic activity/volume] in Serum or Plasma", eunomia]
  be:
    3003396: ["", Arterial Base Excess, mimic]
  bun:
    3013682: [3094-0, "Urea nitrogen [Mass/volume] in Serum or Plasma", eunomia]
    3004295: [6299-2, "Urea nitrogen [Mass/volume] in Blood", eunomia]
    4017361: ["", Blood urea nitrogen measurement, dqd]
  calcium:
    3006906: [17861-6, "Calcium [Mass/volume] in Serum or Plasma", eunomia]
    3032503: [49765-1, "Calcium [Mass/volume] in Blood", eunomia]
    3015377: ["", Molar form of 3006906, indicate]
  chloride:
    3014576: [2075-0, "Chloride [Moles/volume] in Serum or Plasma", eunomia]
    3018572: [2069-3, "Chloride [Moles/volume] in Blood", eunomia]
  cholesterol:
    3027114: [2093-3, "Cholesterol [Mass/volume] in Serum or Plasma", eunomia]
    3019900: ["", Molar form of 3027114, indicate]
    4008265: ["", Total cholesterol measurement, dqd]
  ck:
    3007220: [2157-6, "Creatine kinase [Enzymatic activity/volume] in Serum or Plasma", eunomia]
  creatinine:
    3016723: [2160-0, "Creatinine [Mass/volume] in Serum or Plasma", eunomia]
    3051825: [38483-4, "Creatinine [Mass/volume] in Blood", eunomia]
    3020564: ["", Molar form of 3016723, indicate]
    40762887: ["", Molar form of 3051825, indicate]
  crp:
    3020460: [1988-5, "C reactive protein [Mass/volume] in Serum or Plasma", eunomia]
  d_dimer:
    3051714: [48065-7, "Fibrin D-dimer FEU [Mass/volume] in Platelet poor plasma", eunomia]
  egfr:
    3030354: [33914-3, Glomerular filtration rate/1.73 sq M.predicted, eunomia]
    46236952: ["", Glomerular filtration rate/1.73 sq M.predicted (MDRD), dqd]
    40764999: ["", Glomerular filtration rate/1.73 sq M.predicted (CKD-EPI), dqd]
    1619025: ["", Glomerular filtration rate/1.73 sq M.predicted (CKD-EPI 2021), dqd]
  glucose:
    3004501: [2345-7, "Glucose [Mass/volume] in Serum or Plasma", eunomia]
    3000483: [2339-0, "Glucose [Mass/volume] in Blood", eunomia]
    3013826: ["", Molar form of 3004501, indicate]
    3020491: ["", Molar form of 3000483, indicate]
  hb:
    3000963: [718-7, "Hemoglobin [Mass/volume] in Blood", eunomia]
  hba1c:
    3004410: [4548-4, Hemoglobin A1c/Hemoglobin.total in Blood, eunomia]
    4184637: ["", Hemoglobin A1c measurement, dqd]
    4197971: ["", HbA1c measurement (DCCT aligned), dqd]
  hco3:  # chemistry panels report bicarbonate as total carbon dioxide
    3008152: [1960-4, "Bicarbonate [Moles/volume] in Arterial blood", eunomia]
    3016293: ["", HCO3 (serum), mimic]
    3015632: [2028-9, "Carbon dioxide, total [Moles/volume] in Serum or Plasma", eunomia]
    3014094: [20565-8, "Carbon dioxide, total [Moles/volume] in Blood", eunomia]
  hct:
    3023314: [4544-3, "Hematocrit [Volume Fraction] of Blood by Automated count", eunomia]
    3009542: [20570-8, "Hematocrit [Volume Fraction] of Blood", eunomia]
    4151358: ["", Hematocrit determination, dqd]
    37393840: ["", Haematocrit, dqd]
  ica:
    3021119: ["", Ionized Calcium, mimic]
  lactate:
    3018405: ["", Lactic Acid, mimic]
    40762125: [59032-3, "Lactate [Mass/volume] in Blood", eunomia]
  lymphocyte:
    3037511: [736-9, Lymphocytes/100 leukocytes in Blood by Automated count, eunomia]
    3002030: ["", Lymphocytes/100 leukocytes in Blood, dqd]
  magnesium:
    3001420: [19123-9, "Magnesium [Mass/volume] in Serum or Plasma", eunomia]
    3012095: ["", Molar form of 3001420, indicate]
  paco2:
    3027946: [2019-8, "Carbon dioxide [Partial pressure] in Arterial blood", eunomia]
  pao2:
    3027801: [2703-7, "Oxygen [Partial pressure] in Arterial blood", eunomia]
  ph:
    3019977: [2744-1, pH of Arterial blood, eunomia]
  phosphorus:
    3011904: ["", "Phosphate [Mass/volume] in Serum or Plasma", dqd]
    3003458: ["", Molar form of 3011904, indicate]
  platelet:
    3024929: [777-3, "Platelets [#/volume] in Blood by Automated count", eunomia]
    3007461: [26515-7, "Platelets [#/volume] in Blood", eunomia]
  potassium:
    3023103: [2823-3, "Potassium [Moles/volume] in Serum or Plasma", eunomia]
    3005456: [6298-4, "Potassium [Moles/volume] in Blood", eunomia]
  ptinr:
    3022217: [6301-6, INR in Platelet poor plasma by Coagulation assay, eunomia]
  sao2:
    3016502: [2708-6, Oxygen saturation in Arterial blood, eunomia]
  seg:
    3008342: [770-8, Neutrophils/100 leukocytes in Blood by Automated count, eunomia]
    3018010: ["", Neutrophils/100 leukocytes in Blood, dqd]
  sodium:
    3019550: [2951-2, "Sodium [Moles/volume] in Serum or Plasma", eunomia]
    3000285: [2947-0, "Sodium [Moles/volume] in Blood", eunomia]
  total_bilirubin:
    3024128: [1975-2, "Bilirubin.total [Mass/volume] in Serum or Plasma", eunomia]
    3028833: [42719-5, "Bilirubin.total [Mass/volume] in Blood", eunomia]
    3006140: ["", Molar form of 3024128, indicate]
    40757494: ["", Molar form of 3028833, indicate]
  total_protein:
    3020630: [2885-2, "Protein [Mass/volume] in Serum or Plasma", eunomia]
  troponin_i:
    36306105: [89579-7, "Troponin I.cardiac [Mass/volume] in Serum or Plasma by High sensitivity method", eunomia]
  wbc:
    3000905: [6690-2, "Leukocytes [#/volume] in Blood by Automated count", eunomia]
    3010813: [26464-8, "Leukocytes [#/volume] in Blood", eunomia]
    4298431: ["", White blood cell count, dqd]

body_size:
  height:
    3036277: [8302-2, Body height, eunomia]
  weight:
    3025315: [29463-7, Body weight, eunomia]

# Read as ward_<name> before surgery, and as a series during it.
vitals:
  hr:
    3027018: [8867-4, Heart rate, eunomia]
    4239408: ["", Heart rate, dqd]
    4301868: ["", Pulse rate, dqd]
  rr:
    3024171: [9279-1, Respiratory rate, eunomia]
    4313591: ["", Respiratory rate, dqd]
  spo2:
    40762499: [59408-5, Oxygen saturation in Arterial blood by Pulse oximetry, eunomia]
    4098046: ["", Pulse oximetry, dqd]
  bt:
    3020891: [8310-5, Body temperature, eunomia]
    3006322: [8331-1, Oral temperature, eunomia]
  nibp_sbp:  # a pressure of unstated method is read as a cuff pressure
    21492239: ["", Non Invasive Blood Pressure systolic, mimic]
    4354252: ["", Non-invasive systolic arterial pressure, uf]
    3004249: [8480-6, Systolic blood pressure, eunomia]
    4152194: ["", Systolic blood pressure, dqd]
  nibp_dbp:
    21492240: ["", Non Invasive Blood Pressure diastolic, mimic]
    4068414: ["", Non-invasive diastolic arterial pressure, uf]
    3012888: [8462-4, Diastolic blood pressure, eunomia]
    4154790: ["", Diastolic blood pressure, dqd]
  nibp_mbp:
    21492241: ["", Non Invasive Blood Pressure mean, mimic]
    3027598: [8478-0, Mean blood pressure, eunomia]

# Read only as ward_<name>.
ward_scores:
  gcs_e:
    3016335: ["", GCS - Eye Opening, mimic]
  gcs_m:
    3008223: ["", GCS - Motor Response, mimic]
  gcs_v:
    3009094: ["", GCS - Verbal Response, mimic]

# Read only as series.
theatre_signals:
  art_sbp:
    21490853: ["", Invasive systolic blood pressure, uf]
  art_dbp:
    21490851: ["", Invasive diastolic blood pressure, uf]
  art_mbp:
    21490852: ["", Invasive mean blood pressure, uf]
  cvp:
    21490675: ["", Central Venous Pressure, mimic]
  pap_sbp:
    3005606: ["", Pulmonary Artery Pressure systolic, mimic]
  pap_dbp:
    3017188: ["", Pulmonary Artery Pressure diastolic, mimic]
  pap_mbp:
    3028074: ["", Pulmonary Artery Pressure mean, mimic]
  ci:
    21490712: ["", Cardiac Index, mimic]
  svi:
    21490880: ["", Stroke Volume Index, mimic]
  fio2:
    3020716: ["", Inspired O2 Fraction, mimic]
    3024882: [19994-3, "Oxygen/Total gas setting [Volume Fraction] Ventilator", eunomia]
  vt:
    21490854: ["", Tidal Volume (observed), mimic]
  minvol:
    21490753: ["", Minute Volume, mimic]
  pip:
    21490650: ["", Peak Insp. Pressure, mimic]
  pplat:
    36303946: ["", Plateau Pressure, mimic]
  pmean:
    42527086: ["", Mean Airway Pressure, mimic]
  peep:
    3022875: ["", PEEP set, mimic]
    42527140: ["", Total PEEP Level, mimic]

# The only unit that these variables have, which applies to a row that states none.
default_units: {hr: /min, rr: /min, spo2: "%"}
# The concepts of eGFR state the body surface area, which their unit often omits.
unit_aliases:
  egfr: {mL/min: mL/min/1.73m2}

# By class. A row with one of these as its concept, or as its value_as_concept_id, gives `asa`.
asa_classes:
  1:
    4186042: ["", American Society of Anesthesiologists physical status class 1, public]
    1620670: ["", ASA1 (no disturbance), public]
  2:
    4184967: ["", American Society of Anesthesiologists physical status class 2, public]
    1620561: ["", ASA2 (mild/moderate), public]
  3:
    4186043: ["", American Society of Anesthesiologists physical status class 3, public]
    1620778: ["", ASA3 (severe), public]
  4:
    4211334: ["", American Society of Anesthesiologists physical status class 4, public]
    1621010: ["", ASA4 (life threatening), public]
  5:
    4186044: ["", American Society of Anesthesiologists physical status class 5, public]
    1620711: ["", ASA5 (moribund), public]
  6:
    4186045: ["", American Society of Anesthesiologists physical status class 6, public]

sex:
  female:
    8532: ["", F, eunomia]
  male:
    8507: ["", M, eunomia]

race:
  asian:
    8515: ["", asian, eunomia]
  black:
    8516: ["", black, eunomia]
  white:
    8527: ["", white, eunomia]

visits:
  inpatient:
    9201: [IP, Inpatient Visit, eunomia]
    262: ["", Emergency Room and Inpatient Visit, public]
    8717: ["", Inpatient Hospital, public]
  emergency:
    9203: [ER, Emergency Room Visit, eunomia]
    262: ["", Emergency Room and Inpatient Visit, public]
    8870: ["", EMERGENCY ROOM, mimic]
  died:  # a discharge disposition
    4216643: ["", DIED, mimic]
  ongoing:  # a visit_type_concept_id; the CDM then puts the date of the ETL in visit_end_date
    32220: ["", Still patient, public]

operators:
  "<":
    4171756: ["", <, public]
  "<=":
    4171754: ["", <=, public]
  ">":
    4172704: ["", ">", public]
  ">=":
    4171755: ["", ">=", public]

# A condition with no ICD code of its own counts as the ICD-10 code that it, or an ancestor, is listed under.
conditions:
  I10:
    316866: ["", Hypertension, features]
    320128: ["59621000", Essential hypertension, eunomia]
  I21:
    4329847: ["22298006", Myocardial infarction, eunomia]
  I25:
    4185932: ["", ICD-9 411.89, demo]
    317576: ["53741008", Coronary arteriosclerosis, eunomia]
  I48:
    313217: ["49436004", Atrial fibrillation, eunomia]
  I50:
    316139: ["84114007", Heart failure, eunomia]
    4229440: ["88805009", Chronic congestive heart failure, eunomia]
  E14:
    201820: ["", Diabetes mellitus, dqd]
    201826: ["44054006", Type 2 diabetes mellitus, eunomia]
    442793: ["", Diabetes with chronic complications, features]
  I63:
    443454: ["", Cerebral infarction, public]
  G45:
    373503: ["", Transient cerebral ischemia, public]
  I67:
    381591: ["", Cerebrovascular disease, features]
    434056: ["", Cerebrovascular disease, features]
    381316: ["230690007", Cerebrovascular accident, eunomia]
  J44:
    255573: ["", Chronic obstructive lung disease, dqd]
    261325: ["87433001", Pulmonary emphysema, eunomia]
    258780: ["185086009", Emphysematous bronchitis, eunomia]
  J45:
    317009: ["195967001", Asthma, eunomia]
    4051466: ["233678006", Childhood asthma, eunomia]
  J18:
    255848: ["233604007", Pneumonia, eunomia]
  C80:
    443392: ["", Any malignancy, features]
  N18:
    46271022: ["", Chronic kidney disease, public]
    193782: ["46177005", End-stage renal disease, eunomia]
  K74:
    4064161: ["", Mild liver disease, features]
    4212540: ["", Mild liver disease, features]
  K21:
    318800: ["235595009", Gastroesophageal reflux disease, eunomia]
  D64:
    439777: ["271737000", Anemia, eunomia]
  E07:
    141253: ["", ICD-9 246.9, demo]

# By unit as periop spells it. The code is UCUM's.
units:
  "%":
    8554: ["%", percent, eunomia]
    8728: ["%{sat}", percent saturation, eunomia]
    8632: ["%{tot}", percent total, eunomia]
    8737: ["%{of'HGB}", percent hemoglobin, eunomia]
  "/min":
    8541: ["/min", per minute, eunomia]
    8483: ["{counts}/min", counts per minute, eunomia]
  s: {8555: [s, second, eunomia]}
  "°C":
    586323: [Cel, degree Celsius, eunomia]
    8653: ["[degC]", degree Celsius, eunomia]
  "°F": {9289: ["[degF]", degree Fahrenheit, eunomia]}
  mmHg: {8876: ["mm[Hg]", millimeter mercury column, eunomia]}
  kPa: {44777602: [kPa, kilopascal, eunomia]}
  cmH2O: {44777590: ["cm[H2O]", centimeter watercolumn, eunomia]}
  mbar: {720858: [mbar, millibar, eunomia]}
  cm: {8582: [cm, centimeter, eunomia]}
  m: {9546: [m, meter, eunomia]}
  mm: {8588: [mm, millimeter, eunomia]}
  in:
    9330: ["[in_us]", inch (US), eunomia]
    9327: ["[in_i]", inch (international), eunomia]
    8533: [in, Inches, eunomia]
  ft: {9306: ["[ft_i]", foot (international), eunomia]}
  kg: {9529: [kg, kilogram, eunomia]}
  g: {8504: [g, gram, eunomia]}
  mg: {8576: [mg, milligram, eunomia]}
  ug: {9655: [ug, microgram, eunomia]}
  lb: {8739: ["[lb_us]", pound (US), eunomia]}
  oz: {9373: ["[oz_av]", ounce (avoirdupois), eunomia]}
  kg/m2: {9531: [kg/m2, kilogram per square meter, eunomia]}
  years: {9448: [a, year, eunomia]}
  g/dL:
    8713: [g/dL, gram per deciliter, eunomia]
    8950: ["g/dL{calc}", gram per deciliter calculated, eunomia]
  g/L: {8636: [g/L, gram per liter, eunomia]}
  mg/dL:
    8840: [mg/dL, milligram per deciliter, eunomia]
    9028: ["mg/dL{calc}", milligram per deciliter calculated, eunomia]
  mg/L: {8751: [mg/L, milligram per liter, eunomia]}
  mg/mL: {8861: [mg/mL, milligram per milliliter, eunomia]}
  ug/dL: {8837: [ug/dL, microgram per deciliter, eunomia]}
  ug/L: {8748: [ug/L, microgram per liter, eunomia]}
  ug/mL: {8859: [ug/mL, microgram per milliliter, eunomia]}
  ng/dL: {8817: [ng/dL, nanogram per deciliter, eunomia]}
  ng/L: {8725: [ng/L, nanogram per liter, eunomia]}
  ng/mL: {8842: [ng/mL, nanogram per milliliter, eunomia]}
  pg/mL: {8845: [pg/mL, picogram per milliliter, eunomia]}
  mmol/L: {8753: [mmol/L, millimole per liter, eunomia]}
  umol/L: {8749: [umol/L, micromole per liter, eunomia]}
  nmol/L: {8736: [nmol/L, nanomole per liter, eunomia]}
  mEq/L: {9557: ["10*-3.eq/L", milliequivalent per liter, eunomia]}
  mmol/mol: {9579: [mmol/mol, millimole per mole, eunomia]}
  L/L: {44777604: [L/L, liter per liter, eunomia]}
  U/L:
    8645: ["[U]/L", unit per liter, eunomia]
    8923: ["[iU]/L", international unit per liter, eunomia]
  ukat/L: {32995: [ukat/L, microkatal per liter, eunomia]}
  units:
    8510: ["[U]", unit, eunomia]
    8718: ["[iU]", international unit, eunomia]
  "10^3/uL":
    8848: ["10*3/uL", thousand per microliter, eunomia]
    8961: ["10*3/mm3", thousand per cubic millimeter, eunomia]
  "10^9/L":
    9444: ["10*9/L", billion per liter, eunomia]
    44777588: ["10*9.{cellls}/L", billion cells per liter, eunomia]
  "10^6/mL": {8816: ["10*6/mL", million per milliliter, eunomia]}
  "10^3/mL": {9436: ["10*3/mL", thousand per milliliter, eunomia]}
  "10^6/L":
    9442: ["10*6/L", million per liter, eunomia]
    44777586: ["10*6.{cells}/L", million cells per liter, eunomia]
  "/uL":
    8647: ["/uL", per microliter, eunomia]
    8784: ["{cells}/uL", cells per microliter, eunomia]
    8785: ["/mm3", per cubic millimeter, eunomia]
    8888: ["{cells}/mm3", cells per cubic millimeter, eunomia]
  mL: {8587: [mL, milliliter, eunomia]}
  L: {8519: [L, liter, eunomia]}
  mL/h: {44777613: [mL/h, milliliter per hour, eunomia]}
  mL/min: {8795: [mL/min, milliliter per minute, eunomia]}
  L/min: {8698: [L/min, liter per minute, eunomia]}
  mL/min/1.73m2:
    720870: ["mL/min/(173.10*-2.m2)", milliliter per minute per 1.73 square meter, eunomia]
    9117: [mL/min/1.73.m2, milliliter per minute per 1.73 square meter, eunomia]
    9062: ["mL/min/{1.73}m", Milliliter per minute per 1.73 meter, eunomia]
  L/min/m2: {32710: [L/min/m2, liter per minute per square meter, eunomia]}
  mL/m2:
    32739: [ml/m2, milliliter per square meter, eunomia]
    720871: ["ml/m2/{beat}", milliliter per square meter per beat, eunomia]
  ug/kg/min: {9688: [ug/kg/min, microgram per kilogram per minute, eunomia]}
  ug/min: {8774: [ug/min, microgram per minute, eunomia]}
