# The simulated hospital of demo.yml in the OMOP CDM, and an example of extending the built-in
# concept map. A mapping needs only `format` and `omop`: see docs/omop.md.
format_version: 1
title: Simulated general hospital (OMOP)
format: omop
omop:
  descendants_of: 2000000002  # Surgical operation, a local concept
  theatre_concepts: 2000000001  # Operating theatre
  intraoperative: true
  diagnosis_codes: icd10

# For your own data, remove these three.
demonstration: {hospital: demo_omop, cases: 6000, seed: 0}
design: holdout
overlaps: [demo, demo_wide, demo_meds]

eligibility: {min_age: 18, valid_times: true, anaesthesia: general, min_duration_minutes: 15}

outcomes:
  long_stay: {kind: length_of_stay, above_days: 14}
  kidney_injury: {kind: kdigo}

cases:
  joins:
    provider: {file: provider, on: provider_id}
  columns:
    age: null  # the recorded age below replaces the one from the year of birth
    department:
      column: specialty_source_value
      codes: {cardiothoracic: CTS, general surgery: GS, gynaecology and obstetrics: OG,
        neurosurgery: NS, ophthalmology: OT, orthopaedics: OS, otolaryngology: OL,
        plastic surgery: PS, urology: UR}
    surgical_site:
      column: procedure_source_value  # ICD-10-PCS
      prefixes: {central_nervous_system: 00, head_and_neck: [08, 09, 0C], cardiovascular: 02,
        respiratory: 0B, digestive: [0D, 0F], urinary_and_reproductive: [0T, 0U, 0V, 10],
        skin_and_soft_tissue: [0H, 0J, 0K], musculoskeletal: [0L, 0M, 0N, 0P, 0Q, 0R, 0S]}
      otherwise: other
    vascular_surgery: {column: procedure_source_value, prefixes: {1: 03-06}, otherwise: 0}

events:
  labs:  # the hospital measures none of these
    items: {preop_cholesterol: null, preop_egfr: null, preop_magnesium: null}
  assessments:
    lookback_days: 1  # every operation has its own height and weight
  # The rest have no standard concept here, so their source values select them.
  local_labs:
    file: measurements
    item: measurement_source_value
    same_names: [preop_ckmb, preop_fibrinogen, preop_troponin_t]
  local_observations:
    file: observations
    item: observation_source_value
    same_names: [age, emergency]
    items:
      anaesthesia: {name: anaesthesia, codes: {sedation: MAC}}
  local_signals:
    file: measurements
    item: measurement_source_value
    same_names: [bis, cbro2, sti, stii, stiii, stv5, etco2, cpat, etgas, etsevo, etdes, etiso, o2,
      air, n2o, ppfi, rfti, nepi, epii, dopai, dobui, mlni, ntgi, pepi, ebl, uo]
  doses:
    file: drugs
    item: drug_source_value
    same_names: [eph, phe, epi, vaso, ppf, mdz, ftn, sft, aft, ns, hns, hs, psa, d5w, d10w, d50w,
      ds, hes, alb5, alb20, rbc, ffp, pc, pheresis, cryo]
