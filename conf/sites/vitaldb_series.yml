# The VitalDB operations that have series in vitaldb-series/, beside vitaldb/. Any of its files may be absent.
extends: vitaldb
title: VitalDB, operations with intraoperative series
overlaps: [vitaldb, inspire]
notes:
  - VitalDB and INSPIRE come from one hospital and share patients, so neither is an independent test of the other.
  - Operations with series are major surgery under intravenous anaesthesia, or emergencies. Most emergencies
    have only heart rate, and their infusions count as zero.
default_outcome: icu_admission  # too few of these patients died
eligibility: {needs_series: true}
acknowledge: absent_table:tracks  # emergencies are scored without it, as they are trained

variables:
  # A flush or a closed stopcock reads 200 to 350 mmHg, and a line that is open to air up to 25.
  # On its way back, the monitor's average passes through plausible values.
  art_mbp: {low: 25, high: 200, recovery_seconds: 60}
  # The limits are those of a syringe pump at 1,200 mL/h, for a patient of 20 kg.
  propofol_rate: {label: Propofol infusion, kind: rate, known: during, series: true, group: theatre,
    unit: µg/kg/min, low: 0, high: 20000}
  remifentanil_rate: {label: Remifentanil infusion, kind: rate, known: during, series: true,
    group: theatre, unit: µg/kg/min, low: 0, high: 20}
  # These become known in theatre, so they are not preoperative.
  preparation_minutes: {label: Time from theatre entry to incision, kind: measurement, known: during,
    group: surgery, unit: min, low: 0, high: 600}
  cormack_grade: {label: Cormack-Lehane grade, kind: ordinal, known: during, group: surgery, low: 1,
    high: 3, labels: {1: I, 2: II, 3: III or IV}}
  tube_size: {label: Tracheal tube size, kind: measurement, known: during, group: surgery, unit: mm, low: 2, high: 11}
  double_lumen_tube: {label: Double-lumen tube, kind: flag, known: during, group: surgery}
  arterial_line: {label: Arterial line, kind: category, known: during, group: surgery,
    categories: [no_line, radial, femoral, other]}
  central_line: {label: Central venous line, kind: category, known: during, group: surgery,
    categories: [no_line, internal_jugular, subclavian, other]}
  second_arterial_line: {label: Second arterial line, kind: flag, known: during, group: surgery}
  second_central_line: {label: Second central venous line, kind: flag, known: during, group: surgery}

cases:
  columns:  # aneend and caseend are left out, since they follow the end of surgery
    preparation_minutes: {column: opstart, unit: s}  # casestart is always 0
    cormack_grade: {column: cormack, codes: {1: I, 2: II, 3: [IIIa, IIIb, IV]}}
    tube_size: tubesize
    double_lumen_tube: {column: dltubesize, codes: {0: ""}, otherwise: 1}
    arterial_line:
      {column: aline1, codes: {no_line: ""}, contains: {radial: radial, femoral: femoral}, otherwise: other}
    central_line:
      {column: cline1, codes: {no_line: ""}, contains: {internal_jugular: IJV, subclavian: subclavian}, otherwise: other}
    second_arterial_line: {column: aline2, codes: {0: ""}, otherwise: 1}
    second_central_line: {column: cline2, codes: {0: ""}, otherwise: 1}

events:
  recordings: null
  tracks:
    file: ../vitaldb-series/tracks
    optional: true
    case_id: caseid
    time: Time
    items:
      hr: Solar8000/PLETH_HR
      art_mbp: Solar8000/ART_MBP
      bis: {name: BIS/BIS, missing: 0}  # 0 means that the sensor is off
      # Pumps record mL/h. The factor is the syringe's concentration in µg/mL.
      propofol_rate: {name: Orchestra/PPF20_RATE, factor: 20000, unit: µg/h}
      remifentanil_rate: {name: Orchestra/RFTN20_RATE, factor: 20, unit: µg/h}
  emergency_heart_rate:
    file: ../vitaldb-series/emergency_heart_rate
    optional: true
    case_id: caseid
    time: Time
    items:
      hr: {name: Solar8000/HR, missing: 0}  # 0 means that no beat was detected
  # Only operations with a later result are in creatinine.csv, so its baseline must not fill a missing
  # predictor. The item postop_creatinine reaches labelling only, where its time makes it the baseline.
  baseline_creatinine:
    file: ../vitaldb-series/creatinine
    optional: true
    case_id: caseid
    time: baseline_dt
    items: {postop_creatinine: baseline_cr}
  peak_creatinine:
    file: ../vitaldb-series/creatinine
    optional: true
    case_id: caseid
    time: postop_dt_of_max
    items: {postop_creatinine: postop_max_cr}
