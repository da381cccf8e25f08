"""Greedy, sampled and beam decoding, written once for every decoder."""
