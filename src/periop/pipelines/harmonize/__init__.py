"""Stage 2: convert to canonical names, units and minutes; apply eligibility; label the outcome."""

from periop.pipelines.harmonize.pipeline import create_pipeline

__all__ = ["create_pipeline"]
