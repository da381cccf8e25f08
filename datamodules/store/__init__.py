"""The files of a dataset folder. docs/reference/datasets.md describes the format."""
