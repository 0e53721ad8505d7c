import geoopt
import keras
import numpy as np
import pytest
import torch
from harness import to_numpy
from keras import ops

from hxzoo import manifolds
from hxzoo.optimizers import OnManifold, RiemannianAdam, RiemannianSGD

PEERS = {
    "poincare": lambda: geoopt.PoincareBallExact(0.5),
    "hyperboloid": lambda: geoopt.Lorentz(2.0),
    None: geoopt.Euclidean,
}
PAIRS = {
    "sgd": (
        lambda: RiemannianSGD(0.05, momentum=0.5),
        lambda p: geoopt.optim.RiemannianSGD(p, 0.05, momentum=0.5),
    ),
    "adam": (
        lambda: RiemannianAdam(0.05, beta_1=0.8),
        lambda p: geoopt.optim.RiemannianAdam(p, 0.05, betas=(0.8, 0.999), eps=1e-7),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("geometry", PEERS)
def test_follows_geoopt(geometry, name):
    rng = np.random.default_rng(0)
    space = manifolds.get(geometry or "euclidean", 0.5)
    start = to_numpy(space.from_tangent(rng.normal(size=(8, 3)).astype("float32") / 2))
    ours = keras.Variable(start.copy())
    ours.constraint = OnManifold(geometry, 0.5) if geometry else None
    theirs = geoopt.ManifoldParameter(torch.tensor(start).double(), manifold=PEERS[geometry]())
    optimizer, peer = PAIRS[name][0](), PAIRS[name][1]([theirs])
    optimizer = type(optimizer).from_config(optimizer.get_config())
    gradients = rng.normal(size=(6, *start.shape)).astype("float32")
    gradients[0] = 0  # geoopt's SGD starts its momentum at the first gradient, not at zero
    for gradient in gradients:
        optimizer.apply([ops.convert_to_tensor(gradient)], [ours])
        theirs.grad = torch.tensor(gradient).double()
        peer.step()
    assert np.abs(to_numpy(ours) - start).max() > 0.01
    np.testing.assert_allclose(to_numpy(ours), theirs.detach(), atol=1e-4)


def test_fits_an_embedding_and_resumes(tmp_path):
    keras.utils.set_random_seed(0)
    space, ids = manifolds.PoincareBall(), np.arange(4)
    targets = 0.8 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]], "float32")
    table = keras.layers.Embedding(4, 2, embeddings_constraint=OnManifold("poincare"))
    model = keras.Sequential([keras.Input((), dtype="int32"), table])
    model.compile(RiemannianAdam(0.1), "mse")
    model.train_on_batch(ids, targets)
    model.save(tmp_path / "table.keras")
    runs = [model, keras.saving.load_model(tmp_path / "table.keras")]
    for run in runs:
        for _ in range(80):
            run.train_on_batch(ids, targets)
    np.testing.assert_array_equal(runs[0].get_weights(), runs[1].get_weights())
    assert to_numpy(space.distance(model(ids), targets)).max() < 0.1


def test_a_bad_decay_is_refused():
    with pytest.raises(ValueError, match=r"`beta_2`.*Received: 1"):
        RiemannianAdam(beta_2=1)
