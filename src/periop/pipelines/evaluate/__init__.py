"""Stage 7: predict held-out rows, compute metrics and build the bundles."""

from periop.pipelines.evaluate.pipeline import create_pipeline

__all__ = ["create_pipeline"]
