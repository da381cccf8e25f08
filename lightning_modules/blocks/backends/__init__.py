"""How the blocks are run on each device. `choice.py` picks a backend, so that no block asks where it is."""
