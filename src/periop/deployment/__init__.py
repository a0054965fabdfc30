"""Use of a bundle at another site or time: external validation, recalibration and monitoring."""
