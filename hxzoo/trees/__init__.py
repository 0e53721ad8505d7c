"""Hyperbolic surrogate trees: a classifier, distilled into symbols that can be read."""

from hxzoo.trees.explanation import TreeExplanation
from hxzoo.trees.knowledge import Atom, Knowledge, Subtree, Symbol
from hxzoo.trees.patches import Patch
from hxzoo.trees.surrogate import SurrogateTree
from hxzoo.trees.teacher import Cache

__all__ = [
    "Atom",
    "Cache",
    "Knowledge",
    "Patch",
    "Subtree",
    "SurrogateTree",
    "Symbol",
    "TreeExplanation",
]
