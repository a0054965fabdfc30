# The cardiacsurgery data of the R package spcadjust: one flat table, followed up for 90 days.
format_version: 1
title: Cardiac surgery at one UK centre
credit: Steiner et al., Biostatistics 2000;1:441; R package spcadjust, GPL.
folder: cardiacsurgery
notes:
  - The publisher added noise to these data, which have no patient key.
subgroups: [surgeon]

variables:
  parsonnet: {label: Parsonnet score, kind: measurement, known: before, group: patient, low: 0, high: 200, worse: high}
  surgeon: {label: Surgeon, kind: category, known: before, group: surgery, on_request: true}

cases:
  file: cardiacsurgery
  columns:
    parsonnet: Parsonnet
    surgeon: surgeon

outcomes:  # time is the days to death, or 90 for a survivor
  death_30_day: {label: Death within 30 days, time: time, status: status, within_days: 30}
  death_90_day: {label: Death within 90 days, time: time, status: status, within_days: 90}
