"""The seven DenseNet121s of Table I under one short recipe: 30 epochs of Muon at 160 px."""

from dataclasses import replace

from training.common.from_scratch import main
from training.recipes import table1

RECIPES = {
    name: replace(
        recipe, epochs=30, learning_rate=0.035, crops={0: 160}, image_size=192, augment="strong"
    )
    for name, recipe in table1.RECIPES.items()
}

if __name__ == "__main__":
    main(RECIPES, __doc__, out="runs/table1_short/presets", runs="runs/table1_short")
