"""Configuration, errors, file output, serialization and parallel execution."""
