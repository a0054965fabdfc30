label: EuroSCORE II
source: Nashef et al., Eur J Cardiothorac Surg 2012;41:734; doi:10.1093/ejcts/ezs043.
outcome: {label: In-hospital death}
variables:
  cardiac_procedures:
    {label: Cardiac procedures, kind: category, known: before, group: surgery,
     categories: [isolated_cabg, single_non_cabg, two, three_or_more],
     labels: {isolated_cabg: Isolated CABG, single_non_cabg: Single non-CABG}}
  cardiac_urgency:
    {label: Urgency, kind: category, known: before, group: surgery,
     categories: [elective, urgent, emergency, salvage]}
  creatinine_clearance:
    {label: Creatinine clearance, kind: measurement, known: before, group: lab, unit: mL/min,
     low: 0, high: 5000, typical: [3, 300], derived: {formula: cockcroft_gault}}
  nyha:
    {label: NYHA class, kind: ordinal, known: before, group: history, low: 1, high: 4,
     labels: {1: I, 2: II, 3: III, 4: IV}}
  ejection_fraction:
    {label: Ejection fraction, kind: measurement, known: before, group: history, unit: "%", low: 5, high: 90}
  pulmonary_systolic_pressure:
    {label: Pulmonary systolic pressure, kind: measurement, known: before, group: history, unit: mmHg, low: 5, high: 150}
  extracardiac_arteriopathy: {label: Extracardiac arteriopathy, kind: flag, known: before, group: history, low: 0, high: 1}
  poor_mobility: {label: Poor mobility, kind: flag, known: before, group: history, low: 0, high: 1}
  previous_cardiac_surgery: {label: Previous cardiac surgery, kind: flag, known: before, group: history, low: 0, high: 1}
  chronic_lung_disease: {label: Chronic lung disease, kind: flag, known: before, group: history, low: 0, high: 1}
  active_endocarditis: {label: Active endocarditis, kind: flag, known: before, group: history, low: 0, high: 1}
  critical_preoperative_state: {label: Critical preoperative state, kind: flag, known: before, group: history, low: 0, high: 1}
  ccs4_angina: {label: Angina at rest, kind: flag, known: before, group: history, low: 0, high: 1}
  recent_infarction: {label: Infarction within 90 days, kind: flag, known: before, group: history, low: 0, high: 1}
  thoracic_aorta_surgery: {label: Surgery on the thoracic aorta, kind: flag, known: before, group: surgery, low: 0, high: 1}
  dialysis: {label: Dialysis, kind: flag, known: before, group: history, low: 0, high: 1}
intercept: -5.324537
terms:
  - {variable: age, floor: true, min: 60, centre: 59, coefficient: 0.0285181}
  - {variable: sex, level: female, coefficient: 0.2196434}
  - {variable: cardiac_procedures, level: single_non_cabg, coefficient: 0.0062118}
  - {variable: cardiac_procedures, level: two, coefficient: 0.5521478}
  - {variable: cardiac_procedures, level: three_or_more, coefficient: 0.9724533}
  - {variable: cardiac_urgency, level: urgent, coefficient: 0.3174673}
  - {variable: cardiac_urgency, level: emergency, coefficient: 0.7039121}
  - {variable: cardiac_urgency, level: salvage, coefficient: 1.362947}
  - {variable: nyha, level: 2, coefficient: 0.1070545}
  - {variable: nyha, level: 3, coefficient: 0.2958358}
  - {variable: nyha, level: 4, coefficient: 0.5597929}
  - {variable: ejection_fraction, above: 30, at_most: 50, coefficient: 0.3150652}
  - {variable: ejection_fraction, above: 20, at_most: 30, coefficient: 0.8084096}
  - {variable: ejection_fraction, at_most: 20, coefficient: 0.9346919}
  - {variable: pulmonary_systolic_pressure, above: 30, at_most: 55, coefficient: 0.1788899}
  - {variable: pulmonary_systolic_pressure, above: 55, coefficient: 0.3491475}
  - {variable: extracardiac_arteriopathy, coefficient: 0.5360268}
  - {variable: poor_mobility, coefficient: 0.2407181}
  - {variable: previous_cardiac_surgery, coefficient: 1.118599}
  - {variable: chronic_lung_disease, coefficient: 0.1886564}
  - {variable: active_endocarditis, coefficient: 0.6194522}
  - {variable: critical_preoperative_state, coefficient: 1.086517}
  - {variable: insulin_diabetes, coefficient: 0.3542749}
  - {variable: ccs4_angina, coefficient: 0.2226147}
  - {variable: recent_infarction, coefficient: 0.1528943}
  - {variable: thoracic_aorta_surgery, coefficient: 0.6527205}
  - {variable: dialysis, coefficient: 0.6421508}
  # The clearance counts only without dialysis.
  - variable: creatinine_clearance
    above: 50
    at_most: 85
    times: [{variable: dialysis, level: 0}]
    coefficient: 0.303553
  - variable: creatinine_clearance
    at_most: 50
    times: [{variable: dialysis, level: 0}]
    coefficient: 0.8592256
excluded:
  - {variable: age, below: 18}
site_optional:
  [cardiac_urgency, nyha, ejection_fraction, pulmonary_systolic_pressure, creatinine_clearance,
   extracardiac_arteriopathy, poor_mobility, previous_cardiac_surgery, chronic_lung_disease,
   active_endocarditis, critical_preoperative_state, insulin_diabetes, ccs4_angina,
   recent_infarction, thoracic_aorta_surgery, dialysis]
