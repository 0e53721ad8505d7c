"""What `fit` does by itself."""

from hxzoo.finetune.alignment import misalignment
from hxzoo.finetune.recipe import Recipe

__all__ = ["Recipe", "misalignment"]
