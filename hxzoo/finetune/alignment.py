"""The loss that makes an explanation show the image: its weights are to follow the pixels."""

import keras
from keras import ops

from hxzoo.explanations import differentiable_explanation
from hxzoo.finetune.objective import target_rows
from hxzoo.ops import epsilon
from hxzoo.typing import Tensor

_SHARE = 5  # one image in this many is explained
_RATIO = 0.3  # the weight of the second term
_BLUR = 9
_MARGIN = 0.3  # logits
_CLASSES = 10  # past this many, the mean cross-entropy shrinks, and so does this loss


def alignment_loss(
    model: keras.Model, images: Tensor, labels: Tensor, logits: Tensor, weights: Tensor, extra: int
) -> Tensor:
    """`misalignment` and `stray_evidence` of a batch's first images, under their sample `weights`.

    It explains the true class less the mean of the others. Without that contrast, a network learns
    to paint the image for every class alike. The `extra` images at the batch's end do not count.
    """
    first = slice((ops.shape(images)[0] - extra + _SHARE - 1) // _SHARE)
    rows, classes = target_rows(labels, logits)[first], logits.shape[-1]
    absent = 1 - rows
    contrast = rows - absent / ops.maximum(ops.sum(absent, axis=1, keepdims=True), 1)
    head = model.head
    why = differentiable_explanation(
        model, images[first], contrast, through_factors=False, layer=head.conv
    )
    losses = misalignment(why.weights, why.encoded)
    if model.exclusive:  # it lowers all doubtful logits, which would bias one read by its sign
        evidence = head.logits(why.activations) - head.logits.bias
        losses += model.recipe.localisation * stray_evidence(evidence, rows)
    if weights is not None:
        losses *= ops.cast(ops.reshape(weights, (-1,))[first], losses.dtype)
    return ops.mean(losses) * min(_CLASSES / classes, 1)


def misalignment(weights: Tensor, encoded: Tensor) -> Tensor:
    """For explanations (B, H, W, 6), how far each is from a picture of its own image: (B,).

    The first term compares w_rgb − w_inverse with the image, wherever the weights are large. The
    second asks each pixel's six weights to point along its six values. Neither says where the
    weights should be large, so neither can move evidence away from what the network uses.

    Args:
        weights, encoded: the explanations and the encoded images, as `differentiable_explanation`
            gives them.
    """
    whole = (1, 2, 3)
    size = ops.stop_gradient(ops.max(ops.abs(weights), whole, keepdims=True))
    weights = weights / (size + epsilon.KERNEL)
    norms = _norm(weights, -1)
    near = _blurred(ops.stop_gradient(norms))
    shown, wanted = (x[..., :3] - x[..., 3:] for x in (weights, near * encoded))
    shape = (
        ops.sum(shown * wanted, whole, keepdims=True) / _norm(shown, whole) / _norm(wanted, whole)
    )
    # Summed before it is divided: jaxlib 0.11 compiles the other order to NaN on a CPU.
    along = ops.sum(weights * encoded, -1, keepdims=True) / _norm(encoded, -1)
    ratio = ops.sum(along, whole, keepdims=True) / ops.sum(norms, whole, keepdims=True)
    return ops.reshape(1 - shape + _RATIO * (1 - ratio), (-1,))


def stray_evidence(evidence: Tensor, rows: Tensor) -> Tensor:
    """How far the places of a map (B, h, w, classes) fail to speak against absent classes: (B,).

    A logit is a mean over the image. So a network may keep all its evidence against a class in one
    place, such as the top edge, and leave faint evidence for that class everywhere else.
    """
    absent = ops.cast(rows == 0, evidence.dtype)[:, None, None]
    return ops.mean(ops.relu(evidence + _MARGIN) * absent, axis=(1, 2, 3))


def _blurred(sizes: Tensor) -> Tensor:
    """The mean of the positive `sizes` around each pixel.

    "Same" pooling would divide by a constant, which takes XLA seconds to fold, and which it logs
    as an error.
    """
    both = ops.concatenate([sizes, ops.sign(sizes)], axis=-1)
    both = ops.pad(both, [(0, 0), *[(_BLUR // 2, _BLUR // 2)] * 2, (0, 0)])
    for box in (_BLUR, 1), (1, _BLUR):
        both = ops.average_pool(both, box, 1, "valid", "channels_last")
    return both[..., :1] / both[..., 1:]


def _norm(x: Tensor, axis: int | tuple[int, ...]) -> Tensor:
    return ops.sqrt(ops.sum(x * x, axis, keepdims=True) + epsilon.DIVISOR)
