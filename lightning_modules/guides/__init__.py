"""Guides: knowledge about an image, as a score for every word of the vocabulary."""
