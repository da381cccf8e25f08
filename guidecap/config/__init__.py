"""The settings of an experiment: the schema, presets and overrides."""
