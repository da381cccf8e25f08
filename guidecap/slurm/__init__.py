"""Turning guidecap commands into SLURM jobs."""
