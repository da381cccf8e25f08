"""Configuring, running, loading and evaluating experiments."""
