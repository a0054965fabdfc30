"""Models and their calibration."""
