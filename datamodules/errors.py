class DataError(ValueError):
    """A file or folder that cannot be used as given. The message is written for the user."""
