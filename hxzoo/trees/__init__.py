"""Hyperbolic surrogate trees: a classifier, distilled into symbols that can be read."""

from hxzoo.trees.explanation import TreeExplanation
from hxzoo.trees.knowledge import Atom, Knowledge, Subtree, Symbol
from hxzoo.trees.surrogate import SurrogateTree

__all__ = ["Atom", "Knowledge", "Subtree", "SurrogateTree", "Symbol", "TreeExplanation"]
