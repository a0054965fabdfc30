label: SORT
source: Protopapa et al., Br J Surg 2014;101:1774; doi:10.1002/bjs.9638.
notes:
  - Emergencies count as urgent, and all others as elective, in place of SORT's four levels.
  - The digestive and respiratory categories stand for gastrointestinal or thoracic surgery.
  - The highest risk grade stands for extra-major surgery.
outcome: {label: Death within 30 days}
variables:
  asa: {labels: {1: I, 2: II, 3: III, 4: IV, 5: V, 6: VI}}
  surgery_risk: {labels: {1: Low, 2: Moderate, 3: High}}
intercept: -7.366
terms:
  - {variable: asa, level: 3, coefficient: 1.411}
  - {variable: asa, level: 4, coefficient: 2.388}
  - {variable: asa, level: 5, coefficient: 4.081}
  - {variable: age, at_least: 65, below: 80, coefficient: 0.777}
  - {variable: age, at_least: 80, coefficient: 1.591}
  - {variable: emergency, coefficient: 1.657}
  - {variable: surgery_risk, level: 3, coefficient: 0.381}
  - {variable: cancer, coefficient: 0.667}
  # Gastrointestinal, thoracic or vascular surgery counts once.
  - {variable: surgical_site, level: [digestive, respiratory], coefficient: 0.712}
  - {variable: vascular_surgery, coefficient: 0.712}
  - variable: vascular_surgery
    times: [{variable: surgical_site, level: [digestive, respiratory]}]
    coefficient: -0.712
  - {variable: vascular_surgery, missing: true, coefficient: 0}
excluded:
  - {variable: age, below: 18}
  - {variable: asa, level: 6}
  - {variable: surgical_site, level: [cardiovascular, central_nervous_system]}
site_optional: [surgery_risk, cancer, surgical_site]
