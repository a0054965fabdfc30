# A simulated hospital in INSPIRE's layout. A run writes its files if they do not exist.
extends: inspire
title: Simulated general hospital
credit: null
folder: demo
other_folders: null
overlaps: [demo, demo_wide, demo_meds]  # one hospital, in three layouts
notes: null
acknowledge: null
design: holdout
demonstration: {hospital: inspire, cases: 6000, seed: 0}

events:
  ward_vitals:
    same_names: [ward_hr, ward_rr, ward_spo2, ward_bt, ward_nibp_sbp, ward_nibp_dbp, ward_nibp_mbp,
      ward_gcs_e, ward_gcs_m, ward_gcs_v]
