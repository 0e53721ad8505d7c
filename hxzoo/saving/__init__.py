"""A preset's folder: its record, its card, and how a model is written to it."""
