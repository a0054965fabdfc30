"""Variables, units, site mappings and the canonical tables."""
