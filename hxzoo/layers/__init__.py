from hxzoo.layers.attention import GridAttention, SinCosPositions
from hxzoo.layers.bcos import PHBcosConv1D, PHBcosConv2D, PHBcosConv3D, PHBcosDense
from hxzoo.layers.binary import BinaryConv1D, BinaryConv2D, BinaryConv3D, BinaryDense
from hxzoo.layers.centered_norms import CenteredLayerNorm, CenteredPositionNorm
from hxzoo.layers.encoding import PixelEncoding
from hxzoo.layers.gates import ChannelScale, Gate, GatedActivation
from hxzoo.layers.hyperbolic import Curvature, HyperbolicDense
from hxzoo.layers.logits import LogitLayer
from hxzoo.layers.norms import UncenteredBatchNorm, UncenteredLayerNorm, UncenteredPositionNorm
from hxzoo.layers.ph import PHConv1D, PHConv2D, PHConv3D, PHDense
from hxzoo.layers.vector_quantizer import VectorQuantizer

__all__ = [
    "BinaryConv1D",
    "BinaryConv2D",
    "BinaryConv3D",
    "BinaryDense",
    "CenteredLayerNorm",
    "CenteredPositionNorm",
    "ChannelScale",
    "Curvature",
    "Gate",
    "GatedActivation",
    "GridAttention",
    "HyperbolicDense",
    "LogitLayer",
    "PHBcosConv1D",
    "PHBcosConv2D",
    "PHBcosConv3D",
    "PHBcosDense",
    "PHConv1D",
    "PHConv2D",
    "PHConv3D",
    "PHDense",
    "PixelEncoding",
    "SinCosPositions",
    "UncenteredBatchNorm",
    "UncenteredLayerNorm",
    "UncenteredPositionNorm",
    "VectorQuantizer",
]
