"""Stage 4: assign patients to folds, and fit preprocessing on each fold's training rows."""

from periop.pipelines.split.pipeline import create_pipeline

__all__ = ["create_pipeline"]
