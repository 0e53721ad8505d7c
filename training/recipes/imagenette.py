"""The two larger Imagenette presets."""

from dataclasses import replace

from training.common.from_scratch import Aligning, Recipe, main
from training.recipes import table1_short

RECIPES = {
    "phbcos_resnet_small_n6_imagenette": Recipe(
        "A deeper PHB-cos ResNet, with n = 6 and MaxOut.",
        "ResNet",
        {"n": 6, "max_out": 2, "widths": [72] * 3 + [144] * 5 + [288] * 2},
        epochs=240,
        learning_rate=0.045,
        crops={0: 128, 0.7: 176},
        image_size=224,
        aligning=[
            Aligning(5600, 168, 0.2, 0.004),
            Aligning(142_000, 176, 0.2, 0.006, 128, "strong"),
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
        aligning=[Aligning(4800, 144, 0.25), Aligning(142_000, 160, 0.2, 0.008, 128, "strong")],
    ),
}
for name in ("phbcos_densenet121_n3_imagenette", "phbcos_densenet121_quaternion_imagenette"):
    stage = Aligning(142_000, 160, 0.2, 0.008, 128, "strong")
    RECIPES[name] = replace(table1_short.RECIPES[name], aligning=[stage])

if __name__ == "__main__":
    main(RECIPES, __doc__)
