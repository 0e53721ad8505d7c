"""What each shipped network answers on two seeded images. Run it to record those of new weights."""

import json
from pathlib import Path

import numpy as np
from scipy import ndimage

import hxzoo

FILE = Path(__file__).with_suffix(".json")


def logits_of(record):
    """Of the first ten classes, on smooth colours and on a grey pattern, at the model's size."""
    height, width = record.image_size
    coarse = np.random.default_rng(0).uniform(0, 255, (2, 8, 8, 3))
    coarse[1] = coarse[1, ..., :1]
    images = ndimage.zoom(coarse, (1, height / 8, width / 8, 1), order=1).astype("float32")
    return hxzoo.from_preset(record.name).predict(images, verbose=0)[:, :10]


def networks():
    records = (r for r in hxzoo.list_presets() if r.pretrained and "://" not in r.name)
    return [record for record in records if record.kind != "SurrogateTree"]


if __name__ == "__main__":
    stored = json.loads(FILE.read_text()) if FILE.exists() else {}
    for record in networks():
        if stored.get(record.name, {}).get("weights") != record.checksums["model.weights.h5"]:
            logits = logits_of(record).astype(float).round(5).tolist()
            stored[record.name] = {
                "weights": record.checksums["model.weights.h5"],
                "logits": logits,
            }
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(stored.items()))
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
