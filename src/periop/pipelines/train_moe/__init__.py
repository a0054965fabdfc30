"""Stage 5: train and calibrate PRIME-MoE in every fold."""

from periop.pipelines.train_moe.pipeline import create_pipeline

__all__ = ["create_pipeline"]
