"""The PHB-cos paper's Table I: seven DenseNet121s under its 200-epoch recipe, which needs a GPU.

With --architectures, write the presets without weights in place of training.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import hxzoo
from hxzoo.presets import describe, update_record
from training.common.from_scratch import Recipe, main

# The paper gives no widths. These growths and bottlenecks give its parameter counts.
NETWORKS = {
    "plain_densenet121_real": ("real-valued", {"b": None}, 33, 3),
    "plain_densenet121_quaternion": ("quaternion", {"b": None, "algebra": "quaternion"}, 32, 4),
    "plain_densenet121_n3": ("n = 3", {"b": None, "n": 3}, 33, 4),
    "bcos_densenet121_real": ("real-valued", {}, 33, 3),
    "phbcos_densenet121_quaternion": ("quaternion", {"algebra": "quaternion"}, 32, 3),
    "phbcos_densenet121_n3": ("n = 3", {"n": 3}, 33, 3),
    "phbcos_densenet121_n6": ("n = 6", {"n": 6}, 30, 3),
}
RECIPES = {
    f"{network}_imagenette": Recipe(
        f"The PHB-cos paper's {'plain' if 'b' in arguments else 'B-cos'} DenseNet121, {title}.",
        "DenseNet",
        arguments | {"growth": growth, "bottleneck": bottleneck},
        epochs=200,
        learning_rate=None,
        crops={0: 224},
        image_size=224,
        augment="paper",
    )
    for network, (title, arguments, growth, bottleneck) in NETWORKS.items()
}
WITHOUT_WEIGHTS = [  # imagenette.py trains the presets of the others
    "bcos_densenet121_real_imagenette",
    "plain_densenet121_quaternion_imagenette",
    "plain_densenet121_real_imagenette",
]


def write_architecture(name: str, folder: Path) -> None:
    recipe = RECIPES[name]
    names = list(recipe.data.names.values())
    arguments = {**recipe.arguments, "image_size": recipe.image_size, "class_names": names}
    record = replace(
        describe(hxzoo.models.DenseNet(**arguments), name),
        description=recipe.description,
        pretrained=False,
        architecture={"builder": recipe.builder, "arguments": arguments},
        recipe=f"Not run. {recipe.summary()}: `python -m training.recipes.table1 {name}`.",
        license="apache-2.0",
        limits=["The paper gives no widths: these are ones that give its parameter count."],
    )
    update_record(folder, record)
    print(f"{name}: {record.params:,} parameters")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--architectures", action="store_true")
    if parser.parse_known_args()[0].architectures:
        for name in WITHOUT_WEIGHTS:
            write_architecture(name, Path("presets", name))
    else:
        main(RECIPES, __doc__, out="runs/table1/presets", runs="runs/table1")
