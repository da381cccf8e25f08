"""Caption files in, images with their captions and splits out."""
