"""The Kedro layer: one package per stage, with the datasets, the cache index and the session."""
