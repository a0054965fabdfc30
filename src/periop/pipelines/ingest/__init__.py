"""Stage 1: read a site's files into typed tables."""

from periop.pipelines.ingest.pipeline import create_pipeline

__all__ = ["create_pipeline"]
