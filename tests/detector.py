"""A classifier whose right explanations are known: it counts the pixels of four colours."""

import keras
import numpy as np

import hxzoo

COLOURS = np.array([[0, 0, 0], [255, 255, 0], [255, 0, 255], [0, 255, 255]], "float32")
NAMES = ["black", "yellow", "magenta", "cyan"]


def detector(size=8, class_names=NAMES):
    """Unit k of "colours" is positive on colour k, negative on the other three, and 0 on grey."""
    images = keras.Input((None, None, 3))
    units = hxzoo.layers.PHBcosConv2D(4, 1, name="colours")
    backbone = keras.Model(images, units(hxzoo.layers.PixelEncoding(size)(images)))
    model = hxzoo.models.Classifier(backbone, 4, class_names)
    signs = COLOURS.T / 127.5 - 1
    units.components.assign(np.vstack([signs, -signs])[None, None])
    model.get_layer("head_conv").components.assign(np.eye(4)[None, None])
    return model


def swatches(labels, size=8):
    """A picture of each label's colour, with a little noise."""
    noise = np.random.default_rng(0).uniform(0, 20, (len(labels), size, size, 3))
    return np.abs(COLOURS[labels][:, None, None] - noise).astype("float32")


def on_grey(label, top=2, left=2, side=4, size=8):
    """A grey picture with a square of one colour."""
    image = np.full((size, size, 3), 127.5, "float32")
    image[top : top + side, left : left + side] = COLOURS[label]
    return image
