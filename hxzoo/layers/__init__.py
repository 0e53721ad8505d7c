from hxzoo.layers.hyperbolic import Curvature, HyperbolicDense

__all__ = ["Curvature", "HyperbolicDense"]
