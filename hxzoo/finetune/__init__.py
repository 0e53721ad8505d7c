"""What `fit` does by itself."""
