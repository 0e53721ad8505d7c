"""The networks, and the classifier that each of them comes as."""

from hxzoo.finetune.objective import Accuracy, SigmoidCrossentropy
from hxzoo.models.classifier import Classifier
from hxzoo.models.conversion import convert
from hxzoo.models.densenet import DenseNet
from hxzoo.models.registry import get_builder, list_builders, register_builder
from hxzoo.models.resnet import ResNet

__all__ = [
    "Accuracy",
    "Classifier",
    "DenseNet",
    "ResNet",
    "SigmoidCrossentropy",
    "convert",
    "get_builder",
    "list_builders",
    "register_builder",
]
