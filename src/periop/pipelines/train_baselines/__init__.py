"""Stage 6: train and calibrate the other models and the ensemble."""

from periop.pipelines.train_baselines.pipeline import create_pipeline

__all__ = ["create_pipeline"]
