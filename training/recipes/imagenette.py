"""The larger Imagenette presets. Two of the DenseNets start from the one with n = 6."""

from dataclasses import replace

from training.common.from_scratch import Aligning, Continuing, Recipe, main
from training.common.projection import Projected
from training.recipes import table1, table1_short

RECIPES: dict[str, Recipe] = {
    "phbcos_resnet_small_n6_imagenette": Recipe(
        "A deeper PHB-cos ResNet, with n = 6 and MaxOut.",
        "ResNet",
        {"n": 6, "max_out": 2, "widths": [72] * 3 + [144] * 5 + [288] * 2},
        epochs=240,
        learning_rate=0.045,
        crops={0: 128, 0.7: 176},
        image_size=224,
        stages=[
            Aligning(5600, 168, 0.2, 0.004),
            Aligning(4800, 192, 0.25, 0.002, localisation=2),
        ],
    ),
    "phbcos_densenet121_n6_imagenette": Recipe(
        "The PHB-cos paper's DenseNet121 with n = 6, under a shorter recipe than the paper's.",
        "DenseNet",
        {"n": 6, "growth": 30, "bottleneck": 3},
        epochs=60,
        learning_rate=0.035,
        crops={0: 160},
        image_size=192,
        stages=[
            Aligning(4800, 144, 0.25),
            Aligning(9469, 176, 0.08, 0.002, localisation=1),
        ],
    ),
    "plain_densenet121_n3_imagenette": replace(
        table1_short.RECIPES["plain_densenet121_n3_imagenette"],
        description=(
            "The PHB-cos paper's plain DenseNet121 with n = 3, under a far shorter recipe than the "
            "paper's. It is a baseline, and has no exact explanations."
        ),
        stages=[Continuing(6, 0.02, 64, 80), Continuing(1, 0.006, 96, 128)],
    ),
}
RECIPES |= {
    name: Projected(
        table1.RECIPES[name].description.removesuffix(".") + ", distilled from the one with n = 6.",
        "DenseNet",
        table1.RECIPES[name].arguments,
        epochs=7,
        learning_rate=0.005,
        image_size=192,
        augment="light",
        batch_size=32,
        alignment=0.15,
        stages=[
            Aligning(1600, 160, 0.12, 0.002, localisation=1),
            Aligning(4800, 144, 0.25, 0.004, localisation=2),
            Aligning(2560, 176, 0.1, 0.002, localisation=1),
        ],
        teacher="phbcos_densenet121_n6_imagenette",
    )
    for name in ("phbcos_densenet121_n3_imagenette", "phbcos_densenet121_quaternion_imagenette")
}

if __name__ == "__main__":
    main(RECIPES, __doc__)
