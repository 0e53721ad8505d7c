"""The tiny network in seven algebras, under one short recipe: a small Table I."""

from training.common.from_scratch import Aligning, Recipe, main

ALGEBRAS = {
    "real": ("real-valued", {}),
    "quaternion": ("quaternion", {"algebra": "quaternion"}),
    "n3": ("n = 3", {"n": 3}),
    "n6": ("n = 6", {"n": 6}),
}

RECIPES = {}
for algebra, (title, arguments) in ALGEBRAS.items():
    family = "bcos" if algebra == "real" else "phbcos"
    RECIPES[f"{family}_resnet_tiny_{algebra}_imagenette"] = Recipe(
        f"The tiny B-cos ResNet, {title}.",
        "ResNet",
        arguments,
        epochs=60,
        learning_rate=0.06,
        stages=[Aligning(alignment=0.15 if algebra == "n3" else 0.18)],
    )
    if algebra != "n6":
        RECIPES[f"plain_resnet_tiny_{algebra}_imagenette"] = Recipe(
            f"The tiny plain ResNet, {title}: a baseline with no exact explanations.",
            "ResNet",
            arguments | {"b": None},
            epochs=60,
            learning_rate=0.06,
        )

if __name__ == "__main__":
    main(RECIPES, __doc__)
