from hxzoo.optimizers.bop import Binary, Bop
from hxzoo.optimizers.muon import Annealing, Muon
from hxzoo.optimizers.riemannian import OnManifold, RiemannianAdam, RiemannianSGD
from hxzoo.optimizers.routing import Router
from hxzoo.optimizers.schedule import WarmupDecay

__all__ = [
    "Annealing",
    "Binary",
    "Bop",
    "Muon",
    "OnManifold",
    "RiemannianAdam",
    "RiemannianSGD",
    "Router",
    "WarmupDecay",
]
