"""Keras graphs: the one reader, and the one table from layers to primitives."""

from hxzoo.graph import rules
from hxzoo.graph.config import rebuilt
from hxzoo.graph.lowering import Graph, lower, lowered
from hxzoo.graph.primitives import Value
from hxzoo.graph.walk import tap, up_to
from hxzoo.ops.linear import Window

__all__ = ["Graph", "Value", "Window", "lower", "lowered", "rebuilt", "rules", "tap", "up_to"]
