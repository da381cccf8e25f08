class ScoringError(ValueError):
    """Captions that cannot be scored or compared as given. The message is written for the user."""
