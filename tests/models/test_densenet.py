import keras
import numpy as np
import pytest
from oracle import assert_close, copy_kernel, from_torch, to_torch

import hxzoo
from benchmarks.peer import peer_densenet
from hxzoo.models import DenseNet


def twins(**shape):
    """Our DenseNet and the oracle's, with the same weights."""
    from bcos.modules import BcosConv2d

    keras.utils.set_random_seed(0)
    model = DenseNet(image_size=32, **shape)
    peer = peer_densenet(**({"block_config": shape["blocks"]} if shape else {})).eval()
    ours = [layer for layer in model.layers if isinstance(layer, hxzoo.layers.PHBcosConv2D)]
    theirs = [module for module in peer.modules() if isinstance(module, BcosConv2d)]
    for layer, module in zip(ours, theirs, strict=True):
        copy_kernel(layer, module)
    return model, peer


def assert_same_explanation(model, peer):
    image = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3)).astype("float32")
    encoded = to_torch(np.concatenate([image, 255 - image], -1) / 255)
    assert_close(model.predict(image), peer(encoded).detach().numpy())
    ours, theirs = model.explain(image), peer.explain(encoded)
    assert ours.targets[0, 0] == theirs["prediction"]
    assert_close(ours.weights[:, 0], from_torch(theirs["dynamic_linear_weights"]))
    assert_close(ours.contributions[:, 0], theirs["contribution_map"].detach().numpy())
    # Where both weights of a colour are next to zero, their ratio is rounding noise.
    wrong = np.abs(ours.to_rgba(smooth=15)[0, 0] - theirs["explanation"]) > 1e-3
    assert not wrong[..., 3].any()
    assert wrong.mean() < 0.005


@pytest.mark.only_on("torch")
def test_the_default_is_the_original_b_cos_densenet121():
    assert_same_explanation(*twins())


def test_a_shallow_hypercomplex_densenet_equals_the_oracle():
    model, peer = twins(blocks=(1, 1), n=3)
    peer.logit_layer.logit_temperature = model.get_layer("head_logits").temperature
    assert_same_explanation(model, peer)


@pytest.mark.only_on("torch")
@pytest.mark.parametrize("shape", [(8, (2, 2)), (30, (6, 12, 24, 16)), (64, (1, 1, 1))], ids=str)
def test_other_shapes_start_with_logits_of_a_usable_size(shape):
    keras.utils.set_random_seed(0)
    model = DenseNet(n=2, growth=shape[0], blocks=shape[1], bottleneck=3, image_size=64)
    evidence = model.predict(str(hxzoo.data.SAMPLE_PHOTO)) + np.log(9)
    assert 0.03 < np.abs(evidence).max() < 30


@pytest.mark.only_on("torch")
@pytest.mark.parametrize(
    "options", [{}, {"norm": "position"}, {"b": None, "algebra": "quaternion"}], ids=str
)
def test_it_learns_with_its_own_recipe(options, colour_folder):
    keras.utils.set_random_seed(0)
    model = DenseNet(3, growth=4, blocks=(1, 1), image_size=16, **options)
    photos = hxzoo.data.load(colour_folder, batch_size=8)
    model.fit(photos, epochs=15, verbose=0)
    assert hxzoo.metrics.score(model, photos)["accuracy"] == 1
