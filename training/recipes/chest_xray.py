"""The tiny PHB-cos network on chest X-rays."""

from training.common.data_sets import CHEST_XRAY
from training.common.from_scratch import Aligning, Recipe, main

RECIPES = {
    "phbcos_resnet_tiny_n3_chest_xray": Recipe(
        "The tiny PHB-cos ResNet, n = 3, telling pneumonia from normal chest X-rays.",
        "ResNet",
        {"n": 3},
        epochs=80,
        learning_rate=0.05,
        data=CHEST_XRAY,
        stages=[Aligning(4800, alignment=0.2)],
    )
}

if __name__ == "__main__":
    main(RECIPES, __doc__)
