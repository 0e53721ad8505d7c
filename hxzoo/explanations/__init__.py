"""A network's answer as one exact linear map of its input."""

from hxzoo.explanations.explanation import Explanation
from hxzoo.explanations.linear import explain, explain_batches

__all__ = ["Explanation", "explain", "explain_batches"]
