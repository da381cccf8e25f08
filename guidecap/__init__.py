"""Image captioning with guided decoders."""
