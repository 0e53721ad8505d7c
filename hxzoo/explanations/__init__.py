"""A network's answer as one exact linear map of its input."""

from hxzoo.explanations.atlas import Atlas, atlas
from hxzoo.explanations.contrast import contrast
from hxzoo.explanations.differentiable import differentiable_explanation
from hxzoo.explanations.explanation import Explanation
from hxzoo.explanations.linear import explain, explain_batches

__all__ = [
    "Atlas",
    "Explanation",
    "atlas",
    "contrast",
    "differentiable_explanation",
    "explain",
    "explain_batches",
]
