"""The files of an exported model. Knowing them needs no torch."""

EXPORT_CONFIG, WEIGHTS, CARD = "guidecap.json", "model.safetensors", "README.md"
