"""Three modern architectures from scratch on Imagenette, each within 1.65M parameters.

They are tries at fast.ai's board, and write their presets under `runs/`.
"""

from training.common.from_scratch import Recipe, main

NETWORKS = {
    "convnext": ("ConvNeXt", {"n": 4, "widths": [48, 96, 192, 384], "blocks": [2, 2, 8, 2]}),
    "vit": ("ViT", {"n": 3, "depth": 10, "stem_widths": [24, 48, 96, 192]}),
    "resnext": (
        "StandardResNet",
        {"n": 4, "blocks": [2, 2, 2, 2], "width": 40, "groups": 2, "inner_width": 56},
    ),
}
RECIPES = {
    f"phbcos_{name}_n{arguments['n']}_imagenette": Recipe(
        f"A small PHB-cos {builder}.", builder, arguments, 60, 0.04, {0: 160}, image_size=192
    )
    for name, (builder, arguments) in NETWORKS.items()
}

if __name__ == "__main__":
    main(RECIPES, __doc__, out="runs/record/presets", runs="runs/record")
