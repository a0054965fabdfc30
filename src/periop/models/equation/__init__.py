"""Logistic equations in original units: published ones, and the compact model."""
