"""Each private name of a library that hxzoo rests on, once. A test watches each of them."""

import keras


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """`model` and every layer within it, also those that a layer holds as attributes."""
    return model._flatten_layers()
