"""Measures of a model's answers, and of its explanations."""

from hxzoo.metrics.answers import Predictions, predictions, score
from hxzoo.metrics.colour_fidelity import (
    colour_fidelity,
    controlled_colour_fidelity,
    mean_colour_fidelity,
)
from hxzoo.metrics.explanations import measure_explanations
from hxzoo.metrics.faithfulness import deletion_insertion, random_weights_check
from hxzoo.metrics.flip_ratio import FlipRatio, FlipRatioLogger
from hxzoo.metrics.folds import cross_validate, out_of_fold
from hxzoo.metrics.methods import attribute
from hxzoo.metrics.noise import add_noise, noise_robustness
from hxzoo.metrics.pointing import PointingGame, localisation, pointing_game
from hxzoo.metrics.removal import symbol_removal
from hxzoo.metrics.robustness import map_robustness, tree_robustness
from hxzoo.metrics.scores import Scores, auroc
from hxzoo.metrics.surroundings import spread, surroundings
from hxzoo.metrics.tree_checks import check_tree

__all__ = [
    "FlipRatio",
    "FlipRatioLogger",
    "PointingGame",
    "Predictions",
    "Scores",
    "add_noise",
    "attribute",
    "auroc",
    "check_tree",
    "colour_fidelity",
    "controlled_colour_fidelity",
    "cross_validate",
    "deletion_insertion",
    "localisation",
    "map_robustness",
    "mean_colour_fidelity",
    "measure_explanations",
    "noise_robustness",
    "out_of_fold",
    "pointing_game",
    "predictions",
    "random_weights_check",
    "score",
    "spread",
    "surroundings",
    "symbol_removal",
    "tree_robustness",
]
