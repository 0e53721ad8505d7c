"""Figures, from plain arrays. Nothing here knows a model."""
