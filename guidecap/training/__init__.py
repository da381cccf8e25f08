"""A run's stages, each one `Trainer.fit`."""
