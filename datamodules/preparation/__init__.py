"""From captions and features to a dataset folder."""
