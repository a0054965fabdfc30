"""Conversion factors between units of time."""

MINUTES_PER_DAY = 24 * 60
