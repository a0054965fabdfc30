"""Applying a bundle to new cases: reading, input validation, scoring and explanation."""
