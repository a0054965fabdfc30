"""Stage 8: explain the models and render the report."""

from periop.pipelines.interpret.pipeline import create_pipeline

__all__ = ["create_pipeline"]
