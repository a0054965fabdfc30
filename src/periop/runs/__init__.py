"""The results of finished runs: their records, listing and comparison."""
