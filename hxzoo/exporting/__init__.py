"""Models for runtimes without Keras: ONNX and SavedModel, with the explanation built in."""

from hxzoo.exporting.formats import export

__all__ = ["export"]
