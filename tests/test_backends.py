"""A model that is fine-tuned and saved on one backend gives the same logits on the others."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hxzoo

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 70, 50, 3), "uint8")


def visit(folder):
    """Leave this backend's fine-tuned preset in `folder`, and its logits of every preset there."""
    backend = os.environ["KERAS_BACKEND"]
    if not (folder / backend).exists():
        model = hxzoo.from_preset("phbcos_resnet_tiny_n3_imagenette", num_classes=2, image_size=32)
        model.fit(IMAGES, [0, 1, 0, 1], epochs=3, verbose=0)
        model.save_to_preset(folder / backend)
        np.save(folder / f"{backend}.npy", model.predict(IMAGES))
    for preset in folder.glob("*/preset.json"):
        logits = folder / f"{preset.parent.name}-on-{backend}.npy"
        if preset.parent.name != backend and not logits.exists():
            np.save(logits, hxzoo.from_preset(preset.parent).predict(IMAGES))


@pytest.mark.only_on("tensorflow")
def test_fine_tuned_presets_move_between_all_backends(tmp_path):
    visit(tmp_path)
    for backend in ("torch", "jax", "torch"):
        command = [sys.executable, __file__, tmp_path]
        subprocess.run(command, env=os.environ | {"KERAS_BACKEND": backend}, check=True)
    visit(tmp_path)
    moved = list(tmp_path.glob("*-on-*.npy"))
    assert len(moved) == 6
    for path in moved:
        at_home = np.load(tmp_path / f"{path.name.split('-')[0]}.npy")
        assert np.ptp(at_home) > 0.1
        np.testing.assert_allclose(np.load(path), at_home, rtol=0, atol=1e-3, err_msg=path.name)


if __name__ == "__main__":
    visit(Path(sys.argv[1]))
