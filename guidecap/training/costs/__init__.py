"""What training will take of the disk, memory and time, worked out from the model before any of it begins."""
