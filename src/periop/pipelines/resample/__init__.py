"""Stage 3: select the predictors, and resample the series onto a regular grid."""

from periop.pipelines.resample.pipeline import create_pipeline

__all__ = ["create_pipeline"]
