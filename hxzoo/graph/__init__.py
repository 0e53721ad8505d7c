"""Keras graphs: reading them, and running them at fixed weights."""
