"""Several measures of several methods' explanations, in one call."""

from collections.abc import Iterator, Sequence

import numpy as np

from hxzoo.arguments import one_of
from hxzoo.metrics import probing
from hxzoo.metrics.colour_fidelity import controlled_colour_fidelity
from hxzoo.metrics.faithfulness import deletion_insertion, random_weights_check
from hxzoo.metrics.methods import METHODS
from hxzoo.metrics.noise import NOISES
from hxzoo.metrics.pointing import PointingGame
from hxzoo.metrics.robustness import map_robustness
from hxzoo.models import Classifier
from hxzoo.typing import Images

_NOISY_IMAGES = 10


def measure_explanations(
    model: Classifier,
    dataset: Images,
    methods: Sequence[str] | None = None,
    *,
    colour_fidelity: bool = False,
    pointing: Sequence[int] = (),
    deletion: bool = False,
    random_weights: bool = False,
    robustness: bool = False,
    images: int = 100,
    grids: int = 500,
    copies: int = 100,
    logits: np.ndarray | None = None,
) -> Iterator[tuple[str, float]]:
    """Yield the name and the value of each figure that is asked for, as soon as it is measured.

    Args:
        methods: those of `attribute`, whose names then start the figures'; by default B-cos alone.
        colour_fidelity, deletion, random_weights, robustness: whether to take each measure.
        pointing: the sides of the pointing game's `grids`.
        images: how many the other measures take, but for robustness, which makes `copies` of ten.
        logits: `model.predict(dataset)`, if it is at hand.

    Examples:
        dict(measure_explanations(model, "photos/", ["bcos", "grad_cam"], pointing=[2]))
    """
    named = [(one_of("method", method, METHODS), f"{method}.") for method in methods or ()]
    dataset = probing.labelled(dataset)
    if colour_fidelity:
        fidelity = controlled_colour_fidelity(model, dataset, images)
        yield from zip(("colour_fidelity", "colour_fidelity_wrong_class"), fidelity, strict=True)
    games = [PointingGame(model, dataset, side, grids, logits=logits) for side in pointing]
    for method, prefix in named or [("bcos", "")]:
        for game in games:
            yield f"{prefix}pointing_{game.side}x{game.side}", float(game.scores(method).mean())
        if deletion or random_weights:
            pixels, classes = probing.sample(model, dataset, images)
            arguments = model, pixels, classes[:, None], method
        if deletion:
            yield from ((prefix + k, v) for k, v in deletion_insertion(*arguments).areas.items())
        if random_weights:
            yield f"{prefix}random_weights", float(abs(random_weights_check(*arguments)).mean())
        for kind in NOISES if robustness else ():
            pixels, _ = probing.sample(model, dataset, _NOISY_IMAGES)
            figures = map_robustness(model, pixels, kind, method, copies)._asdict()
            yield from ((f"{prefix}{kind}_{name}", value) for name, value in figures.items())
