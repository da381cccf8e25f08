class ExperimentError(ValueError):
    """Settings or a run folder that cannot be used as given. The message is written for the user."""
