"""The seven DenseNet121s of Table I under one recipe that a CPU can run: 4 epochs at 64 px."""

from dataclasses import replace

from training.common.from_scratch import main
from training.recipes import table1

SHORT = {"epochs": 4, "learning_rate": 0.02, "crops": {0: 64}, "image_size": 80, "batch_size": 64}
RECIPES = {
    name: replace(recipe, augment="light", **SHORT) for name, recipe in table1.RECIPES.items()
}

if __name__ == "__main__":
    main(RECIPES, __doc__, out="runs/table1_short/presets", runs="runs/table1_short")
