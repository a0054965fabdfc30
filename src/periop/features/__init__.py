"""Feature extraction from the canonical tables."""
