"""Conversion of typed source columns to canonical cases, events and outcome labels."""
