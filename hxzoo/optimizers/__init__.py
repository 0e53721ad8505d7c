from hxzoo.optimizers.bop import Binary, Bop
from hxzoo.optimizers.routing import Router

__all__ = ["Binary", "Bop", "Router"]
