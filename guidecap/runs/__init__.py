"""The run folder: its records, checkpoint files, provenance and borrowed stages."""
