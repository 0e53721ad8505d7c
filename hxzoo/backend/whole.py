"""A whole pass, or a whole training step, as one program on torch.

Torch's own tracer would have to follow Keras's Python, and breaks off at each layer. So the tensor
operations of one run are recorded, with those of its backward passes, and that record is compiled.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import keras
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from hxzoo.backend import fusion


def program(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` of nests of tensors, compiled for each set of shapes that comes a second time."""
    programs: dict[Any, Callable[..., Any] | None] = {}

    def run(*args: Any) -> Any:
        key = tuple(x if x is None else (x.shape, x.dtype) for x in keras.tree.flatten(args))
        if key not in programs:
            programs[key] = None
            return function(*args)
        if (compiled := programs[key]) is None:
            print(
                "hxzoo: compiling the whole network. The first time takes minutes, and the result "
                "stays on the disk.",
                file=sys.stderr,
            )
            with warnings.catch_warnings(action="ignore"):
                record = make_fx(lambda *given: function(*given))(*args)
            compiled = programs[key] = fusion.compiled(record, dynamic=False)
        return compiled(*args)

    return run


def train_step(model: keras.Model) -> Callable[[Any], dict[str, Any]]:
    """Keras's step, with the loss and its gradients as one `program`."""
    trainable, others = model.trainable_variables, model.non_trainable_variables

    @program
    def gradients(weights: list[Any], states: list[Any], x: Any, y: Any, weight: Any) -> Any:
        weights = [tensor.detach().requires_grad_() for tensor in weights]
        values = list(zip([*trainable, *others], [*weights, *states], strict=True))
        with torch.enable_grad(), keras.StatelessScope(values, collect_losses=True) as scope:
            outputs = model(x, training=True)
            loss = model.compute_loss(x, y, outputs, weight)
            scaled = model.optimizer.scale_loss(loss)
            found = torch.autograd.grad(scaled, weights, allow_unused=True)
        states = [scope.get_current_value(variable).detach() for variable in others]
        return loss.detach(), outputs.detach(), list(found), states

    @torch.no_grad()
    def step(data: Any) -> dict[str, Any]:
        x, y, weight = keras.utils.unpack_x_y_sample_weight(data)
        values = ([v.value.detach() for v in variables] for variables in (trainable, others))
        loss, outputs, found, states = gradients(*values, x, y, weight)
        for variable, state in zip(others, states, strict=True):
            variable.assign(state)
        model.metrics[0].update_state(loss, sample_weight=len(x))  # Keras's mean of the loss
        model.optimizer.apply(found, trainable)
        return model.compute_metrics(x, y, outputs, weight)

    return step
