"""The networks, and the classifier that each of them comes as."""

from hxzoo.finetune.objective import Accuracy, SigmoidCrossentropy
from hxzoo.models.calibration import Calibration, OperatingPoint
from hxzoo.models.classifier import Classifier
from hxzoo.models.conversion import convert
from hxzoo.models.convnext import ConvNeXt
from hxzoo.models.densenet import DenseNet
from hxzoo.models.familiarity import Familiarity
from hxzoo.models.registry import get_builder, list_builders, register_builder
from hxzoo.models.reliability import Assessment, Reliability
from hxzoo.models.resnet import ResNet
from hxzoo.models.standard_resnet import StandardResNet
from hxzoo.models.vgg import VGG
from hxzoo.models.vit import ViT

__all__ = [
    "VGG",
    "Accuracy",
    "Assessment",
    "Calibration",
    "Classifier",
    "ConvNeXt",
    "DenseNet",
    "Familiarity",
    "OperatingPoint",
    "Reliability",
    "ResNet",
    "SigmoidCrossentropy",
    "StandardResNet",
    "ViT",
    "convert",
    "get_builder",
    "list_builders",
    "register_builder",
]
