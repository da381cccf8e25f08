"""From caption files and images to an LMDB dataset, and from there to batches."""
