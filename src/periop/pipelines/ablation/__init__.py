"""Optional stage after `split`: retrain PRIME-MoE with one component changed at a time."""

from periop.pipelines.ablation.pipeline import create_pipeline

__all__ = ["create_pipeline"]
