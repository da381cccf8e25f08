"""Image files: finding them by name and opening them."""
