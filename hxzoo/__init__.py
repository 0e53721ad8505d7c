"""Small image models that explain themselves, on any Keras 3 backend."""

__version__ = "0.1.0"
