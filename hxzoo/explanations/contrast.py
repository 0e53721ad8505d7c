"""Why this class, and not that one."""

from dataclasses import replace

import keras
import numpy as np

from hxzoo.data.inputs import as_dataset, image_batches
from hxzoo.data.kinds import is_stream
from hxzoo.explanations.checks import check_model
from hxzoo.explanations.explanation import Explanation
from hxzoo.explanations.linear import explain
from hxzoo.explanations.targets import resolve_targets
from hxzoo.graph.inference import outputs
from hxzoo.typing import Images, Targets


def contrast(
    model: keras.Model, inputs: Images, target: Targets | None = None, rival: Targets | None = None
) -> Explanation:
    """Explain the lead of one class over another, which is the difference of their two rows.

    What speaks for both cancels. The result's `logits` are the leads, and its contributions sum to
    them: positive for `target`, and negative for `rival`.

    Args:
        inputs: as in `hxzoo.explain`.
        target, rival: one class for all inputs, or an array (B, 1). Each that is left out is the
            highest-scoring class but for the other: by default the decision and the runner-up.

    Raises:
        ValueError: if the two are one class, or the model has only one logit.
    """
    inputs = as_dataset(inputs) if is_stream(inputs) else inputs  # they are read twice
    encoding = check_model(model)
    size, levels = encoding and encoding.image_size, getattr(model, "levels", None)
    batches = image_batches(inputs, size, pixels=encoding is not None, levels=levels)
    logits = np.concatenate([outputs(model, batch) for batch in batches])
    if logits.ndim != 2 or logits.shape[1] < 2:
        raise ValueError(f"A contrast needs two classes or more. The outputs are {logits.shape}.")
    names = list(getattr(model, "class_names", None) or map(str, range(logits.shape[1])))
    if target is None and rival is None and getattr(model, "exclusive", False):
        target = model.reliability.assess(logits, None, exclusive=True).decisions[:, None]
    pairs = np.empty((len(logits), 2), "int32")
    for column, given in sorted(enumerate((target, rival)), key=lambda pair: pair[1] is None):
        best = logits.argmax(axis=1)[:, None]
        chosen = resolve_targets(best if given is None else given, len(logits), names)
        if chosen.shape[1] != 1:
            raise ValueError(f"`target` and `rival` are one class an input. Received: {given!r}")
        np.put_along_axis(logits, chosen, -np.inf, axis=1)
        pairs[:, column] = chosen[:, 0]
    if (pairs[:, 0] == pairs[:, 1]).any():
        raise ValueError("`target` and `rival` must be different classes.")
    return difference(explain(model, inputs, pairs))


def difference(pairs: Explanation) -> Explanation:
    """The explanation of each input's first target less its second."""
    linear = ("logits", "bias", "offsets", "weights", "contributions")
    return replace(
        pairs,
        targets=pairs.targets[:, :1],
        positions=pairs.positions[:, :1],
        names=pairs.names[:, :1] + ", not " + pairs.names[:, 1:2],
        **{name: getattr(pairs, name)[:, :1] - getattr(pairs, name)[:, 1:2] for name in linear},
    )
