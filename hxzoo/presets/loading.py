"""From a preset to a model."""

import functools
import importlib
import json
import math
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hxzoo.presets import bcos_catalogue
from hxzoo.presets.bcos_zoo import load_checkpoint
from hxzoo.presets.catalogue import SHIPPED, locate
from hxzoo.saving.files import CONFIG, WEIGHTS
from hxzoo.saving.record import Record, read_verified
from hxzoo.saving.writing import update_record
from hxzoo.typing import Images, Ints

if TYPE_CHECKING:
    import keras


def from_preset(
    preset: str | os.PathLike[str],
    *,
    num_classes: int | None = None,
    class_names: Sequence[str] | None = None,
    load_weights: bool = True,
    weights: str | os.PathLike[str] | None = None,
    image_size: Ints | None = None,
    dtype: str | None = None,
    token: str | None = None,
) -> "keras.Model":
    """Load a model by its name, its folder, "hf://org/name[@revision]" or "bcos://NAME".

    A classifier comes compiled. No code in a preset is ever run, and its files must match their
    checksums.

    Args:
        num_classes, class_names: either gives a classifier a new head, and the rates to fine-tune.
        load_weights: False gives the architecture with random weights.
        weights: for "bcos://NAME", a `.pth` file in place of the download.
        image_size: the size to which images are resized, in place of the preset's. A trained
            head is less accurate at another size, so keeping one brings a warning.
        dtype: a Keras dtype policy, or "auto" for the fastest on this machine.
        token: for a private repository; by default HF_TOKEN, or that of `hf auth login`.

    Raises:
        ValueError: on an unknown name, and on a preset that is damaged, unsafe or too new.
        ConnectionError: if a download fails, and there is no copy in the cache.

    Examples:
        >>> model = hxzoo.from_preset("phbcos_resnet_tiny_n3_imagenette", num_classes=2)
    """
    if isinstance(preset, str) and preset.startswith(bcos_catalogue.SCHEME):
        model, record = load_checkpoint(preset, weights, load_weights, image_size, dtype)
        has_recipe = False
    elif weights is not None:
        raise ValueError(f"`weights` is a file for a bcos:// name. Received it with {preset!r}.")
    else:
        model, record, has_recipe = _load(locate(preset, token), load_weights, image_size, dtype)
    new_head = num_classes is not None or class_names is not None
    if record.kind == "Classifier":
        if load_weights and (new_head or not has_recipe):
            model.recipe = model.recipe.for_fine_tuning(model)
            model.class_names = model.class_names  # trained, so that its numbers are its names
        elif not load_weights and has_recipe:
            model.recipe = model.recipe.for_random_weights()
        if new_head:
            model = model.with_new_head(num_classes, class_names)
        elif load_weights and not model.head.is_blank:
            _warn_of_size(record, model.image_size)
        model.compile()
    elif new_head:
        raise ValueError(f"{record.name} is a {record.kind}: it loads only as it was saved.")
    model.origin = record if load_weights else None  # whatever is made from it inherits its terms
    return model


def _load(
    folder: Path, load_weights: bool, image_size: Ints | None, dtype: str | None
) -> tuple[Any, Record, bool]:
    """A folder's model, its record, and whether it stores a recipe, which format 1 does not."""
    record, contents = read_verified(folder)
    if load_weights and not record.pretrained:
        raise ValueError(
            f"{record.name} is an architecture with no trained weights. "
            "Pass load_weights=False to start from random ones."
        )
    is_classifier = record.kind == "Classifier"
    if not is_classifier and (image_size, dtype) != (None, None):
        raise ValueError(f"{record.name} is a {record.kind}: it loads only as it was saved.")

    # Keras only now, so that a wrong name fails at once. Importing our classes registers them.
    importlib.import_module("hxzoo.models" if is_classifier else "hxzoo.trees")
    from hxzoo.graph.config import resolve_dtype
    from hxzoo.layers import mode
    from hxzoo.saving import safety

    dtype = resolve_dtype(dtype) if is_classifier else None
    try:
        config = json.loads(contents.get(CONFIG, "{}"))
        build, stored = _builder(record, config, dtype, image_size), contents.get(WEIGHTS)
        if folder.parent != SHIPPED:
            safety.check_size(build, *[len(stored)] if stored else [])
        with mode.using(blank=load_weights):
            model = build()
    except (TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"{folder} holds no model that can be built: {error!r:.300}") from error
    if load_weights:
        _load_weights(model, contents[WEIGHTS])
    return model, record, "recipe" in config.get("config", ())


def _warn_of_size(record: Record, size: Sequence[int] | None) -> None:
    if record.image_size and size and list(size) != list(record.image_size):
        trained, asked = (" × ".join(map(str, pair)) for pair in (record.image_size, size))
        warnings.warn(
            f"{record.name} is made for images of {trained}, and will see them at {asked}. That "
            "is outside its card: its accuracy can fall a long way, and its answers can lean to "
            "one class. Leave the image size out, or fine-tune at this size first.",
            stacklevel=3,
        )


def measure(folder: str | os.PathLike[str], dataset: Images, split: str, **more: float) -> Record:
    """Score a saved model on `dataset`, and write the figures into its record and card.

    Args:
        folder: the preset.
        split: what to call `dataset`, such as "Imagenette val".
        **more: other figures to record.

    Returns:
        The preset's new record.

    Raises:
        ValueError: if `folder` is no preset, or as `hxzoo.metrics.score` does.
    """
    from hxzoo.metrics import score

    model = from_preset(Path(folder))
    scores = score(model, dataset)
    figures = scores | more
    intervals = {name: list(ends) for name, ends in scores.intervals.items() if name in scores}
    figures = {name: value for name, value in figures.items() if math.isfinite(value)}
    record = replace(model.origin, accuracy=figures.pop("accuracy"), split=split, metrics=figures)
    return update_record(Path(folder).expanduser(), replace(record, intervals=intervals))


def _builder(
    record: Record, config: Any, dtype: str | None, image_size: Ints | None
) -> Callable[[], "keras.Model"]:
    """What makes the preset's model, with random weights."""
    from hxzoo.graph.config import from_config
    from hxzoo.models import get_builder
    from hxzoo.saving import safety

    if record.architecture:
        changes = {"dtype": dtype} | ({} if image_size is None else {"image_size": image_size})
        builder = get_builder(record.architecture["builder"])
        return functools.partial(builder, **record.architecture["arguments"] | changes)
    safety.check_config(config)
    return functools.partial(from_config, config, dtype, image_size)


def _load_weights(model: Any, weights: bytes) -> None:
    """From the bytes that were verified, whatever has been saved to their folder since."""
    from hxzoo.saving import safety

    safety.check_weights(weights)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, WEIGHTS).write_bytes(weights)
        model.load_weights(Path(scratch, WEIGHTS))
