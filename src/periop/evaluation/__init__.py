"""Evaluation of predictions: discrimination, calibration and clinical utility."""
