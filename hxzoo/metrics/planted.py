"""Images with a known hierarchy of parts, and an ordinary network that classifies them.

There are 12 glyphs: 5 families of 2 unrelated shapes, and 2 that mean nothing. A class is a pair
of families, so each glyph occurs in 4 of the 10 classes.
"""

import functools
import itertools

import keras
import numpy as np

CELL, GRID, FAMILIES = 12, 4, 5
PAIRS = np.array(list(itertools.combinations(range(FAMILIES), 2)))
IMAGES, _EPOCHS, _BATCH = 4000, 4, 32


def _shapes() -> np.ndarray:
    """(12, 8, 8): half of 4×4 blocks are lit, and any two glyphs differ in 6 blocks or more."""
    rng, shapes = np.random.default_rng(7), np.zeros((0, 16), bool)
    while len(shapes) < 2 * FAMILIES + 2:
        lit = rng.permutation(16) < 8
        if np.all(np.sum(shapes != lit, axis=1) >= 6):
            shapes = np.vstack([shapes, lit])
    return shapes.reshape(-1, 4, 4).repeat(2, axis=1).repeat(2, axis=2)


def draw(count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Images (n, 48, 48, 1) in 0–255, their classes, and each cell's glyph (n, 16) or −1.

    An image has a glyph of each of its two families and two meaningless ones, in random cells and
    up to a pixel off their centres, over noise. Glyph g is of family g // 2.
    """
    rng, shapes = np.random.default_rng(seed), _shapes()
    classes, glyphs = rng.integers(len(PAIRS), size=count), np.full((count, GRID**2), -1)
    families = np.pad(PAIRS[classes], [(0, 0), (0, 2)], constant_values=FAMILIES)
    glyphs[:, :4] = 2 * families + rng.integers(2, size=families.shape)
    glyphs = rng.permuted(glyphs, axis=1)
    images = rng.uniform(0, 40, (count, GRID * CELL, GRID * CELL)).astype("float32")
    for row, cell in np.argwhere(glyphs >= 0):
        top, left = CELL * np.array(divmod(cell, GRID)) + rng.integers(1, 4, size=2)
        images[row, top : top + 8, left : left + 8] += (
            rng.uniform(150, 215) * shapes[glyphs[row, cell]]
        )
    return images[..., None], classes, glyphs


@functools.cache
def teacher() -> keras.Model:
    """Four convolutions that end in an 8×8 map, trained on the labels of `draw(IMAGES, 0)`."""
    layers, first = keras.layers, keras.initializers.GlorotUniform
    stack = [keras.Input((GRID * CELL, GRID * CELL, 1)), layers.Rescaling(1 / 255)]
    for seed, shape in enumerate([(16, 4, 2), (32, 3, 1), (48, 3, 3), (48, 1, 1)]):
        convolution = layers.Conv2D(*shape, "same", use_bias=False, kernel_initializer=first(seed))
        stack += [convolution, layers.BatchNormalization(momentum=0.9), layers.ReLU()]
    stack += [
        layers.GlobalAveragePooling2D(),
        layers.Dense(len(PAIRS), kernel_initializer=first(4)),
    ]
    model = keras.Sequential(stack)
    rate = keras.optimizers.schedules.CosineDecay(1e-2, _EPOCHS * IMAGES // _BATCH)
    model.compile(keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(True))
    model.fit(*draw(IMAGES, 0)[:2], _BATCH, _EPOCHS, verbose=0, shuffle=False)
    return model
