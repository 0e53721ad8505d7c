from hxzoo.metrics.colour_fidelity import colour_fidelity, mean_colour_fidelity
from hxzoo.metrics.flip_ratio import FlipRatio, FlipRatioLogger
from hxzoo.metrics.noise import add_noise, noise_robustness
from hxzoo.metrics.scores import auroc, score
from hxzoo.metrics.tree_checks import check_tree

__all__ = [
    "FlipRatio",
    "FlipRatioLogger",
    "add_noise",
    "auroc",
    "check_tree",
    "colour_fidelity",
    "mean_colour_fidelity",
    "noise_robustness",
    "score",
]
