"""Transformations that are fitted on training rows: imputation, scaling, encoding and selection."""
