"""From an ordinary CNN to a B-cos or hypercomplex classifier.

`from_keras` and `from_timm` read a network into a `Plan`. `building` makes networks of it: the
original, the converted one, and one that fades between them, which `recovery` trains.
"""

from hxzoo.models.conversion.converted import convert

__all__ = ["convert"]
