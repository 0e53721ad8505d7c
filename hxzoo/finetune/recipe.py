"""All that a classifier's `fit` does by itself."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import keras
from keras.optimizers.schedules import LearningRateSchedule

from hxzoo.arguments import real
from hxzoo.backend import private
from hxzoo.data import Augment
from hxzoo.optimizers import Muon, WarmupDecay

OPTIMIZER_PARTS = ("learning_rate", "rates", "adam", "schedule")
_FOR_WEIGHTS = ("learning_rate", "rates", "adapt_norms", "initialise_head", "localisation")


def _part(default: Any, meaning: str) -> Any:
    how = {"default_factory" if callable(default) else "default": default}
    return field(**how, metadata={"meaning": meaning})


@dataclass(slots=True, repr=False)
class Recipe:
    """The parts of a classifier's `fit` that Keras's own lacks. Print it for their meanings.

    A change holds from the next `fit` on. False, None or 0 switches a part off. The defaults are
    those for random weights.

    Examples:
        >>> model.recipe.augment = "strong"
        >>> model.recipe.schedule = None
    """

    learning_rate: float = _part(0.04, "the peak rate of the default optimizer, Muon")
    rates: dict[str, float] = _part(lambda: {"algebra|gamma": 0.3}, "factors on it, by role")
    adam: str = _part("stem|head", "the filters that take Adam's direction; '' is all")
    schedule: LearningRateSchedule | None = _part(
        WarmupDecay, "stretched over each fit; any other Keras schedule is used as it is"
    )
    augment: Augment | str | bool | None = _part("light", "for a dataset that sets none itself")
    balance: float | None = _part(1.25, "weight the classes once their sizes differ by this ratio")
    initialise_head: bool = _part(False, "solve for a new head by ridge regression first")
    adapt_norms: bool = _part(True, "use batch statistics; False keeps the stored ones")
    alignment: float = _part(0.1, "the weight of the loss that makes explanations show the image")
    localisation: float = _part(1.0, "within it, the weight against evidence for absent classes")
    masks: float = _part(1.0, "the weight of the loss that confines evidence to the data's masks")
    recovery_steps: int = _part(600, "of a converted model's recovery, before its first fit")
    calibrate: bool = _part(True, "at the end, calibrate the probabilities on the validation data")
    sensitivity: dict[str, float] | float | None = _part(
        None, "as {class: 0.95}: choose the operating point that reaches it there"
    )
    familiarity: bool = _part(True, "at the end, learn to flag images unlike the training ones")
    refuse_overlap: bool = _part(True, "refuse validation images that are also trained on")
    stop_on_divergence: bool = _part(True, "raise an error once the loss is not finite")

    def __repr__(self) -> str:
        settings = [f"{part.name}={getattr(self, part.name)!r}," for part in fields(self)]
        meanings = (part.metadata["meaning"] for part in fields(self))
        lines = (f"    {s:32}  # {meaning}" for s, meaning in zip(settings, meanings, strict=True))
        return "\n".join(["Recipe(", *lines, ")"])

    def check(self) -> None:
        """Raise a `ValueError` that names a part whose value has no meaning."""
        Augment.get(self.augment)
        for name in (part.name for part in fields(self) if part.type in (float, float | None)):
            real(f"recipe.{name}", getattr(self, name) or 0)
        if self.schedule and not isinstance(self.schedule, LearningRateSchedule):
            raise ValueError(
                f"`recipe.schedule` must be a Keras schedule or None. Received: {self.schedule!r}"
            )

    @property
    def anneals(self) -> bool:
        """Whether the schedule is one that `fit` stretches over its steps."""
        return isinstance(self.schedule, WarmupDecay) and self.schedule.steps == 1

    def optimizer(self, precision: str = "float32") -> Muon:
        """A new `Muon` with these settings, which orthogonalises in the dtype `precision`."""
        self.check()
        rate, warmup = self.schedule or float(self.learning_rate or 0), WarmupDecay.warmup
        if self.schedule and self.anneals:
            rate, warmup = (self.learning_rate or 0) * self.schedule.peak, self.schedule.warmup
        return Muon(rate, self.adam, self.rates, warmup, precision)

    def for_fine_tuning(self, model: keras.Model) -> Self:
        """A copy with the rates, norms, head initialisation and alignment for a trained `model`.

        Adam moves all of a filter's weights together, and the stem's pixels have a large mean. At
        one rate, the stem would disturb trained features seven times as much as a whole stage.
        Those features also rest on the stored statistics, so the norms keep them, unless dropout
        or its like needs the backbone in training mode.
        """
        rate, rates = 0.004, {"stem": 0.03, "gamma": 0.2, "head": 2}
        if any(getattr(layer, "n", 1) > 1 for layer in private.all_layers(model)):
            rate, rates = 0.008, {"stem": 0.015, "algebra|gamma": 0.1}  # fewer weights move further
        adapt = bool(private.random_states(model))
        changed = replace(self, learning_rate=rate, rates=rates, alignment=self.alignment and 0.2)
        return replace(changed, adapt_norms=adapt, initialise_head=True, localisation=4.0)

    def for_random_weights(self) -> Self:
        """With the defaults of the parts that `for_fine_tuning` sets."""
        parts = {name: getattr(Recipe(), name) for name in _FOR_WEIGHTS}
        return replace(self, **parts, alignment=self.alignment and Recipe().alignment)

    def get_config(self) -> dict[str, Any]:
        config = asdict(replace(self, schedule=None))
        return config | {"schedule": keras.saving.serialize_keras_object(self.schedule or None)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = keras.saving.deserialize_keras_object(dict(config))
        if isinstance(augment := config.get("augment"), dict):
            augment["magnitude"] = tuple(augment["magnitude"])
            config["augment"] = Augment(**augment)
        return cls(**config)
