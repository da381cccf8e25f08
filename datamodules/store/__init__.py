"""The files of a dataset folder. docs/data.md describes the format."""
