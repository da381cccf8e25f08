"""One LightningModule for each method, on shared blocks."""
