"""Models of tabular inputs, with one row per case."""
