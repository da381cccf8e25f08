"""metrics.csv and W&B, as Lightning loggers."""
