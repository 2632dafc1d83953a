"""Readers and ragged sequences. Nothing here imports JAX."""
