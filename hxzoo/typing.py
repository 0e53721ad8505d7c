"""Names for the types that no one library owns."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
"""A tensor of the active backend, a symbolic Keras tensor, or a NumPy array."""

Shape: TypeAlias = tuple[Any, ...]
"""A static shape; an unknown size is None."""
