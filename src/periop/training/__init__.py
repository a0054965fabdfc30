"""Data splitting, cross-validated training, and the analyses that need the fitted models."""
