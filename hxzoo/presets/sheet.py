"""The sheet of explanations on a preset's card."""

import io
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hxzoo.presets.loading import from_preset
from hxzoo.saving.files import SHEET
from hxzoo.saving.record import Record
from hxzoo.saving.writing import update_record
from hxzoo.typing import Images

_IMAGES, _COLUMNS = 12, 6


def add_sheet(
    folder: str | os.PathLike[str], images: Images, credit: str | Sequence[str]
) -> Record:
    """Show twelve images on a saved classifier's card, with their colour explanations.

    A fixed seed draws the images, and for each a wrong class to explain beside its true one. They
    go wherever the preset is published, so give only images that you may share.

    Args:
        folder: the preset.
        images: labelled images, as `hxzoo.data.load` takes them.
        credit: their source and terms; or one credit for each image, of which those shown are kept.

    Returns:
        The preset's new record.
    """
    import numpy as np

    from hxzoo.drawing.explanations import on_white, picture_grid
    from hxzoo.metrics.colour_fidelity import true_and_wrong
    from hxzoo.metrics.probing import labelled

    folder = Path(folder).expanduser()
    model = from_preset(folder)
    dataset = model.align(labelled(images))
    chosen = np.random.default_rng(0).permutation(dataset.num_examples)[:_IMAGES]
    shown = dataset.take(chosen)
    why = model.explain(shown, true_and_wrong(shown, model.num_classes))
    panels = [
        [(image.astype("uint8"), f"{number}"), (true, names[0]), (wrong, f"Wrong: {names[1]}")]
        for number, image, (true, wrong), names in zip(
            range(1, _IMAGES + 1), why.images, on_white(why.to_rgba()), why.names, strict=False
        )
    ]
    blocks = (panels[start : start + _COLUMNS] for start in range(0, len(panels), _COLUMNS))
    figure = picture_grid([row for block in blocks for row in zip(*block, strict=True)], 1.7, 100)
    figure.savefig(content := io.BytesIO(), format="jpeg", pil_kwargs={"quality": 85})
    if not isinstance(credit, str):
        credit = "; ".join(f"{number}: {credit[i]}" for number, i in enumerate(chosen, 1)) + "."
    return update_record(folder, replace(model.origin, sheet=credit), {SHEET: content.getvalue()})
