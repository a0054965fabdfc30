"""Draft site mappings, inferred from headers and first rows."""
