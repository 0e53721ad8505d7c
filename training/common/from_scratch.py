"""What all the classifiers' recipes share: arguments, resuming, saving and scoring."""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np

from hxzoo.models.checkpoints import fit_resumably
from training.common import photos
from training.common.calibration import PLANS, calibrate
from training.common.data_sets import IMAGENETTE, DataSet


@dataclass(frozen=True)
class Aligning:
    """An ordinary `fit` of trained weights, with the alignment loss and a quick stem."""

    images: int = 9469
    side: int = 128
    alignment: float = 0.15
    learning_rate: float = 0.005
    batch_size: int = 32
    augment: str = "light"
    localisation: float = 4

    def summary(self) -> str:
        return (
            f"a `fit` on {self.images:,} crops of {self.side} px, in batches of {self.batch_size}, "
            f"with Muon at {self.learning_rate}, {self.augment} augmentation and an alignment "
            f"loss of {self.alignment} with a localisation of {self.localisation}"
        )

    def fit(self, model: Any, dataset: Any, folder: Path, seed: int) -> Any:
        keras.utils.set_random_seed(seed)
        small = hxzoo.graph.rebuilt(model, "auto", self.side)
        small.recipe = hxzoo.finetune.Recipe(
            self.learning_rate,
            rates={"stem": 2, "algebra|gamma": 0.3, "head": 6},
            augment=self.augment,
            adapt_norms=False,
            alignment=self.alignment,
            localisation=self.localisation,
            familiarity=False,
        )
        small.compile()
        order = np.random.default_rng(seed).permutation(dataset.num_examples)
        source = dataset.cached().source.take(np.resize(order, self.images))
        batches = hxzoo.data.Dataset(source, batch_size=self.batch_size)
        settings = {"recipe": self.summary(), "examples": dataset.num_examples}
        fit_resumably(small, batches, epochs=1, folder=folder, settings=settings, verbose=2)
        return hxzoo.graph.rebuilt(small, "float32", model.image_size)


@dataclass(frozen=True)
class Continuing:
    """More epochs for a plain network, which then sees whole pictures at `image_size`."""

    epochs: int
    learning_rate: float
    side: int
    image_size: int
    batch_size: int = 64

    def summary(self) -> str:
        return (
            f"a `fit` of {self.epochs} epoch{'s' * (self.epochs > 1)} on crops of {self.side} px, "
            f"in batches of {self.batch_size}, with Muon at {self.learning_rate} and light "
            "augmentation"
        )

    def fit(self, model: Any, dataset: Any, folder: Path, seed: int) -> Any:
        keras.utils.set_random_seed(seed)
        small = hxzoo.graph.rebuilt(model, "auto", self.side)
        small.recipe = hxzoo.finetune.Recipe(self.learning_rate, alignment=0, familiarity=False)
        small.compile()
        batches = hxzoo.data.Dataset(
            dataset.cached().source, batch_size=self.batch_size, seed=seed + 1
        )
        settings = {"recipe": self.summary(), "examples": dataset.num_examples}
        fit_resumably(
            small, batches, epochs=self.epochs, folder=folder, settings=settings, verbose=2
        )
        return hxzoo.graph.rebuilt(small, "float32", self.image_size)


@dataclass(frozen=True)
class Recipe:
    """Train `hxzoo.models.<builder>(**arguments)` from random weights.

    Attributes:
        crops: the side of the training crops, by the share of the run from which it holds.
            Small crops are cheap, and a crop shows things larger than the whole picture does.
        image_size: the side at which the preset sees whole pictures.
        learning_rate: the peak rate of the default optimizer. None is the paper's Adam schedule.
        alignment: the weight of the loss on explanations.
        stages: the runs of `fit` that follow. A recipe that has any is calibrated at its end.
    """

    description: str
    builder: str
    arguments: Mapping[str, Any]
    epochs: int
    learning_rate: float | None
    crops: Mapping[float, int] = field(default_factory=lambda: {0: 128})
    image_size: int = 160
    augment: str = "strong"
    batch_size: int = 128
    data: DataSet = IMAGENETTE
    alignment: float = 0
    stages: Sequence[Aligning | Continuing] = ()

    def summary(self) -> str:
        crops = ", then ".join(
            f"{side} px" + (f" from {start:.0%} of the run" if start else "")
            for start, side in self.crops.items()
        )
        optimizer = f"Muon at {self.learning_rate}" if self.learning_rate else "the paper's Adam"
        return (
            f"{self.epochs} epochs from random weights, in batches of {self.batch_size}, with "
            f"{optimizer} and {self.augment} augmentation, on crops of {crops}"
        ) + f", and an alignment loss of {self.alignment}" * bool(self.alignment)

    def build(self, dataset: Any) -> Any:
        """The network with seeded random weights, for images of any size."""
        keras.utils.set_random_seed(0)
        names = [self.data.names.get(name, name) for name in dataset.class_names]
        build = hxzoo.models.get_builder(self.builder)
        model = build(
            len(names), image_size=None, dtype="auto", class_names=names, **self.arguments
        )
        model.class_aliases.update(self.data.names)
        return model

    def fit(self, dataset: Any, folder: Path, split: str, processes: int) -> Any:
        feeder = _Feeder(dataset, self, processes)  # forks, so before the backend starts
        model = self.build(dataset)
        model.recipe = hxzoo.finetune.Recipe(alignment=self.alignment)
        if self.learning_rate is None:
            loss = hxzoo.models.SigmoidCrossentropy(off_target=0)
            model.compile(_paper_optimizer(self.epochs, len(feeder)), loss)
        else:
            model.recipe.learning_rate = self.learning_rate
            model.compile()
        fit_resumably(
            model,
            feeder,
            epochs=self.epochs,
            folder=folder,
            settings={"recipe": self.summary(), "model": self.arguments, "split": split},
            every=30,
            class_weight=hxzoo.data.labels.balancing_weights(dataset.labels),
            callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=feeder.set_epoch)],
            shuffle=False,
            verbose=2,
        )
        return hxzoo.graph.rebuilt(model, "float32", self.image_size)


class _Feeder(keras.utils.PyDataset):
    """Training batches at the recipe's sizes, made ahead in other processes to keep a GPU fed."""

    shared: Any  # the forked workers inherit it, with its decoded images

    def __init__(self, dataset: Any, recipe: Recipe, processes: int) -> None:
        super().__init__(workers=0)  # Keras's own would carry batches from one epoch into the next
        _Feeder.shared = (dataset.cached() if recipe.data.cached else dataset).for_training(None)
        self.recipe, self.epoch, self.processes, self.ahead = recipe, 0, processes, {}
        self.pool = multiprocessing.get_context("fork").Pool(processes) if processes else None

    def __len__(self) -> int:
        return len(self.shared)

    def __getitem__(self, index: int) -> Any:
        done = self.epoch / self.recipe.epochs
        side = [side for start, side in self.recipe.crops.items() if start <= done][-1]
        if not self.pool:
            return _batch(self.epoch, index, side)
        tasks = [(self.epoch, i, side) for i in range(index, len(self))[: 2 * self.processes]]
        self.ahead = {t: self.ahead.get(t) or self.pool.apply_async(_batch, t) for t in tasks}
        return self.ahead.pop(tasks[0]).get()

    def set_epoch(self, epoch: int, logs: Any) -> None:
        self.epoch = epoch


def _batch(epoch: int, index: int, side: int) -> Any:
    dataset = _Feeder.shared.for_training((side, side))
    dataset.set_epoch(epoch)
    return dataset[index]


def _paper_optimizer(epochs: int, steps: int) -> keras.optimizers.Optimizer:
    """Adam, from 1e-5 up to 1e-3 over a twentieth of the run, then along a cosine to 1e-4."""
    warmup = epochs * steps // 20
    rate = keras.optimizers.schedules.CosineDecay(
        1e-5, epochs * steps - warmup, alpha=0.1, warmup_target=1e-3, warmup_steps=warmup
    )
    return keras.optimizers.Adam(rate)


def train(name: str, recipe: Recipe, args: argparse.Namespace) -> None:
    source = recipe.data
    dataset = source.load(args.data, batch_size=recipe.batch_size, augment=recipe.augment)
    if args.tune or source.split is None:
        (dataset, held_out), split = dataset.hold_out(0.2), f"a fifth of {source.title}"
    else:
        held_out, split = source.load(args.data, source.split), f"{source.title} {source.split}"
    if args.trained:
        model = hxzoo.from_preset(args.trained / name)
        model.origin = None  # it is this preset, and did not start from another
    else:
        model = recipe.fit(dataset, args.runs / name, split, args.processes)
    for number, stage in remaining(recipe.stages, args):
        model = stage.fit(model, dataset, args.runs / name / f"stage_{number}", seed=number)
    stages = "; then ".join(stage.summary() for stage in (recipe, *recipe.stages))

    preset, model.recipe = args.out / name, hxzoo.finetune.Recipe().for_fine_tuning(model)
    record = model.save_to_preset(
        preset,
        half=True,
        description=recipe.description,
        data=source.credit,
        recipe=f"{stages}: `python -m training.recipes.{args.script} {name}`.",
        license=source.license,
        terms=source.terms,
        limits=source.limits,
    )
    more = fidelity(preset, held_out) if recipe.arguments.get("b", 2) else {}
    if recipe.stages and not args.tune:
        hxzoo.presets.update_record(preset, replace(record, split=split, metrics=more))
        if more and source is IMAGENETTE:
            shown = photos.nips(args.data, model.class_names, photos.IMAGENETTE_CLASSES)
            hxzoo.presets.add_sheet(preset, *shown)
        record = calibrate(preset, PLANS[source.folder], args.data, args.runs / "outputs")
    else:
        record = hxzoo.presets.measure(preset, held_out, split, **more)
    print(f"{name}: {record.accuracy:.2%} on {split}, {record.params} parameters, {record.metrics}")


def fidelity(preset: Path, dataset: Any) -> dict[str, float]:
    """A saved model's colour fidelity and its control, on 200 images spread through `dataset`."""
    own, wrong = hxzoo.metrics.controlled_colour_fidelity(hxzoo.from_preset(preset), dataset, 200)
    return {"colour_fidelity": own, "colour_fidelity_wrong_class": wrong}


def add_skipping(parser: argparse.ArgumentParser) -> None:
    """The arguments that start a recipe from the result of its first stages."""
    parser.add_argument("--trained", type=Path, help="go on from the preset TRAINED/NAME")
    parser.add_argument("--done", type=int, default=1, help="the stages that it has had (1)")


def remaining(stages: Sequence[Any], args: argparse.Namespace) -> list[tuple[int, Any]]:
    """Those of a recipe's later `stages` that are still to run, each with its index."""
    return list(enumerate(stages))[args.done - 1 if args.trained else 0 :]


def main(
    recipes: Mapping[str, Recipe], description: str | None, out: str = "presets", runs: str = "runs"
) -> None:
    """Train the recipes that the command line names, or all. A stopped run resumes."""
    parser = argparse.ArgumentParser(description=description)
    data = os.environ.get("HXZOO_DATA")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(recipes)}")
    parser.add_argument("--data", type=Path, default=data, required=not data, help="$HXZOO_DATA")
    parser.add_argument("--runs", type=Path, default=runs, help="for checkpoints")
    parser.add_argument("--out", type=Path, default=out, help="for presets")
    parser.add_argument("--epochs", type=int, help="in place of the recipe's")
    parser.add_argument("--alignment", type=float, help="in place of the recipe's")
    parser.add_argument("--tune", action="store_true", help="score on a fifth of the training set")
    add_skipping(parser)
    parser.add_argument("--processes", type=int, default=0, help="loaders, to feed a GPU")
    args = parser.parse_args(namespace=argparse.Namespace(script=Path(sys.argv[0]).stem))
    if unknown := set(args.names) - set(recipes):
        parser.error(f"no recipe for {', '.join(unknown)}")
    changes = {
        key: vars(args)[key] for key in ("epochs", "alignment") if vars(args)[key] is not None
    }
    for name in args.names or recipes:
        train(name, replace(recipes[name], **changes), args)
