"""The path from features to calibrated risk, which every prediction takes."""

from dataclasses import dataclass, replace

import numpy as np

from periop.core.logistic import expit
from periop.features.extraction import Features, Progress
from periop.features.text.embeddings import EmbeddingCache
from periop.features.text.encoder import TextEncoder
from periop.models.base import Model
from periop.models.calibration import Calibration
from periop.models.landmark_calibration import LandmarkCalibration
from periop.preprocessing.preprocessor import ModelInputs, Preprocessor

_CHUNK_CASE_COUNT = 5000


@dataclass(frozen=True)
class RiskModel:
    """A fitted preprocessor, model and calibration."""

    preprocessor: Preprocessor
    model: Model
    calibration: Calibration
    encoder: TextEncoder | None = None  # for features that come without their embeddings
    landmark_calibration: LandmarkCalibration | None = None  # for operations under way

    def attach_encoder(self, encoder: TextEncoder | None) -> "RiskModel":
        """Return a copy with the frozen `encoder` if it needs one, to embed new texts offline."""
        is_required = self.preprocessor.embedding_scalers or self.model.uses_embeddings
        return replace(self, encoder=encoder) if is_required else self

    def transform_features(self, features: Features) -> ModelInputs:
        """Preprocess `features`, embedding their texts if they have no embeddings yet."""
        if self.encoder and not features.embeddings.encoder:
            features = replace(features, embeddings=EmbeddingCache(self.encoder))
        return self.preprocessor.transform(features, include_sequences=self.model.uses_sequences)

    def predict_raw_logits(self, features: Features) -> np.ndarray:
        """Return the uncalibrated log odds of each case in `features`, computed in chunks."""
        return predict_shared_logits([self], features)[0]

    def predict_risk(self, features: Features) -> np.ndarray:
        """Return the calibrated risk of each case in `features`."""
        return expit(self.calibrate_logits(self.predict_raw_logits(features), features.progress))

    def calibrate_logits(self, raw_logits: np.ndarray, progress: Progress | None) -> np.ndarray:
        """Return the calibrated log odds for the `raw_logits` of rows with that `progress`."""
        log_odds = self.calibration.compute_log_odds(raw_logits)
        if progress is None:
            return log_odds
        assert self.landmark_calibration is not None
        under_way = self.landmark_calibration.compute_log_odds(raw_logits, progress.minutes)
        return np.where(progress.is_finished, log_odds, under_way)

    @property
    def stores_training_cases(self) -> bool:
        """Whether saving this would save patients' values."""
        return (
            self.model.stores_training_cases or self.preprocessor.static_encoder.imputer is not None
        )


def predict_shared_logits(risk_models: list[RiskModel], features: Features) -> list[np.ndarray]:
    """Return the uncalibrated log odds of `features` under each of `risk_models`.

    The models must have the same preprocessor, which is applied once, to a chunk at a time.
    """
    if len(features) > _CHUNK_CASE_COUNT and features.prefixes is None:
        chunks = np.array_split(np.arange(len(features)), -(-len(features) // _CHUNK_CASE_COUNT))
        results = [predict_shared_logits(risk_models, features.take_rows(rows)) for rows in chunks]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]
    inputs = max(risk_models, key=lambda r: r.model.uses_sequences).transform_features(features)
    return [risk_model.model.predict(inputs).astype(np.float64) for risk_model in risk_models]
