"""Devices, ranks and the process's set-up."""
