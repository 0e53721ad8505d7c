from hxzoo.metrics.colour_fidelity import colour_fidelity, mean_colour_fidelity
from hxzoo.metrics.flip_ratio import FlipRatio, FlipRatioLogger
from hxzoo.metrics.scores import auroc, score

__all__ = [
    "FlipRatio",
    "FlipRatioLogger",
    "auroc",
    "colour_fidelity",
    "mean_colour_fidelity",
    "score",
]
