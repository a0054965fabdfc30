"""The model bundle: its stored schema, reading and writing, manifest, model card and migrations."""
