"""`bcos://` against the authors' package, with random weights in narrow networks of each family."""

import functools
import hashlib
import http.server
import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest
from oracle import assert_close
from PIL import Image

import hxzoo
from benchmarks.bcos_zoo import differences, encode, import_pretrained, randomise
from hxzoo.cli import main
from hxzoo.presets.bcos_catalogue import CHECKPOINTS

torch = pytest.importorskip("torch")
PRETRAINED = import_pretrained()
IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype("float32")
on_torch = pytest.mark.only_on("torch")


def peer_and_shape(name):
    """A narrow network from the authors' classes and settings, and our arguments for its shape."""
    from bcos.models import convnext, densenet, resnet, vgg, vit
    from bcos.modules import BcosConv2d, BcosLinear, LogitLayer, norms

    nn, batch = torch.nn, norms.NoBias(norms.BatchNormUncentered2d)
    options = {"num_classes": 5, "norm_layer": batch}
    if name == "resnet18":
        peer = resnet.BcosResNet(resnet.BasicBlock, [1, 1, 1], inplanes=4, **options)
        return peer, {"blocks": (1, 1, 1), "width": 4}
    if name == "resnext50_32x4d":
        options |= {"inplanes": 4, "groups": 2, "width_per_group": 48}
        peer = resnet.BcosResNet(resnet.Bottleneck, [2, 1, 1], **options)
        return peer, {"blocks": (2, 1, 1), "width": 4, "groups": 2, "inner_width": 6}
    if name == "densenet121":
        return densenet.BcosDenseNet(4, (2, 1), 8, **options), {"growth": 4, "blocks": (2, 1)}
    if name == "vgg11_bnu":
        features = vgg.make_layers([4, "M", 6, 6, "M"])
        peer = vgg.BcosVGG(features, 5, conv_layer=lambda *args, **kwargs: nn.Identity())
        head = BcosConv2d(6, 8, 7, padding=3), BcosConv2d(8, 8), BcosConv2d(8, 5)
        peer.classifier = nn.Sequential(*head)
        return peer, {"widths": (4, 6), "blocks": (1, 2), "hidden": 8}
    if name.startswith("convnext"):
        stages = [convnext.CNBlockConfig(6, 8, 1), convnext.CNBlockConfig(8, None, 2)]
        options |= {} if name.endswith("bnu") else {"norm_layer": None}
        return convnext.BcosConvNeXt(stages, **options), {"widths": (6, 8), "blocks": (1, 2)}
    stem, patch = ([8, 8, 12], 1) if name.startswith("vitc") else (None, 16)
    options |= {"norm_layer": norms.NoBias(norms.DetachableLayerNorm), "act_layer": nn.Identity}
    options |= {"norm2d_layer": norms.NoBias(norms.DetachableGNLayerNorm2d), "conv_stem": stem}
    options |= {"linear_layer": BcosLinear, "conv2d_layer": BcosConv2d, "patch_size": patch}
    with pytest.warns(UserWarning, match="entrypoints"):
        body = vit.SimpleViT(image_size=32, dim=16, depth=2, heads=2, mlp_dim=64, **options)
    shape = {"width": 16, "depth": 2, "heads": 2, "stem_widths": stem or ()}
    return nn.Sequential(body, LogitLayer(logit_bias=-np.log(4))), shape


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves a narrow network on loopback as a checkpoint; gives the network and its file."""
    (release := tmp_path / "release").mkdir()
    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=release))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("HXZOO_BCOS_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("hxzoo.presets.bcos_zoo.IMAGE_SIZE", 32)
    monkeypatch.setattr("hxzoo.presets.bcos_catalogue.IMAGE_SIZE", 32)

    def publish(name):
        peer, shape = peer_and_shape(name)
        torch.save(randomise(peer, IMAGES).state_dict(), release / "draft")
        digest = hashlib.sha256((release / "draft").read_bytes()).hexdigest()
        path = (release / "draft").rename(release / f"{name}-{digest[:10]}.pth")
        real = CHECKPOINTS[f"bcos://{name}"]
        small = replace(real, file=path.name, arguments=real.arguments | shape, short_side=37)
        monkeypatch.setitem(CHECKPOINTS, f"bcos://{name}", small)
        return peer, path

    yield publish
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    "name",
    [
        "resnext50_32x4d",
        "densenet121",
        "vgg11_bnu",
        "convnext_tiny",
        "vitc_ti_patch1_14",
        pytest.param("resnet18", marks=on_torch),
        pytest.param("convnext_tiny_bnu", marks=on_torch),
        pytest.param("simple_vit_ti_patch16_224", marks=on_torch),
    ],
)
def test_logits_and_explanations_are_the_authors(name, publish):
    peer, _ = publish(name)
    assert max(differences(hxzoo.from_preset(f"bcos://{name}"), peer, IMAGES)) < 1e-4


@on_torch
def test_the_positions_part_of_a_logit_is_bias(publish):
    peer, _ = publish("simple_vit_ti_patch16_224")
    found = hxzoo.from_preset("bcos://simple_vit_ti_patch16_224").explain(IMAGES, "all")
    assert_close(found.logits, peer(encode(IMAGES)).detach().numpy())
    assert_close(found.contributions.sum((2, 3)), found.logits - found.bias)
    assert_close(found.offsets, found.bias + np.log(4))
    assert np.abs(found.offsets).mean() > 0.1 * np.abs(found.logits + np.log(4)).mean()


@on_torch
def test_the_catalogue_has_the_authors_files_and_crops():
    urls = {
        url.rpartition("/")[2] for family in PRETRAINED.URLS.values() for url in family.values()
    }
    names = [name for name in PRETRAINED.list_available() if not name.startswith("standard")]
    records = hxzoo.list_presets("bcos://*")
    assert [record.name for record in records] == [f"bcos://{name}" for name in names]
    assert all("authors" in record.split and "non-commercial" in record.terms for record in records)
    assert {checkpoint.file for checkpoint in CHECKPOINTS.values()} <= urls
    for name in ("resnet18", "convnext_tiny", "resnet50_long", "vitc_ti_patch1_14"):
        with torch.device("meta"):
            transform = getattr(PRETRAINED, name)().transform
        assert transform.get("resize_size", 256) == CHECKPOINTS[f"bcos://{name}"].short_side


@pytest.mark.only_on("torch", "jax")  # TensorFlow's crop is in tests/test_export.py
def test_images_get_the_authors_resize_and_crop(publish, tmp_path):
    publish("resnet18")
    model = hxzoo.from_preset("bcos://resnet18")
    photo = np.random.default_rng(0).integers(0, 256, (50, 81, 3), "uint8")
    planes = (Image.fromarray(plane) for plane in np.float32(photo.transpose(2, 0, 1)))
    resized = np.dstack([plane.resize((59, 37), Image.Resampling.BILINEAR) for plane in planes])
    cropped = resized[None, 2:34, 14:46]  # round(2.5) and round(13.5)
    Image.fromarray(photo).save(tmp_path / "photo.png")
    assert_close(model.encoding.resize(photo[None]), cropped)
    for given in (photo[None], tmp_path / "photo.png"):
        found = model.explain(given)
        assert_close(found.images, cropped)
        assert_close(found.boxes, np.array([[2 / 37, 14 / 59, 34 / 37, 46 / 59]]))
        assert found.overlay().shape == photo.shape
    assert_close(model.explain(cropped).images, cropped)


@on_torch
def test_it_fine_tunes_saves_and_exports_with_its_crop(publish, colour_folder, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    _, path = publish("resnet18")
    out, wide = tmp_path / "tuned", np.concatenate([IMAGES, IMAGES[:, :, :13]], axis=2)
    model = hxzoo.from_preset("bcos://resnet18", num_classes=3)
    model.fit(colour_folder, batch_size=8, epochs=4, verbose=0)
    assert hxzoo.metrics.score(model, colour_folder)["accuracy"] > 0.9
    record = model.save_to_preset(out)
    assert "non-commercial" in record.terms
    assert_close(hxzoo.from_preset(out).predict(wide), model.predict(wide))
    hxzoo.export(out, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for images in (wide, IMAGES):
        assert_close(session.run(None, {"images": images})[0], model.predict(images), 1e-3)
    options = ["-p", "bcos://resnet18", "--weights", str(path)]
    assert main(["predict", str(colour_folder / "red"), *options]) == 0


@on_torch
def test_it_works_offline_once_cached_and_refuses_a_damaged_download(publish, tmp_path):
    _, path = publish("resnet18")
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    with pytest.raises(ValueError, match="cut short"):
        hxzoo.from_preset("bcos://resnet18")
    path.write_bytes(whole)
    assert hxzoo.from_preset("bcos://resnet18").origin.accuracy == 0.68736
    path.unlink()
    hxzoo.from_preset("bcos://resnet18")
    [cached] = (tmp_path / "cache").rglob("*.pth")
    cached.write_bytes(whole[:-100])
    with pytest.raises(ValueError, match="Delete it"):
        hxzoo.from_preset("bcos://resnet18")
    cached.unlink()
    with pytest.raises(OSError, match="weights="):
        hxzoo.from_preset("bcos://resnet18")


@on_torch
def test_a_file_of_ones_own_must_fit_and_runs_no_code(publish, tmp_path):
    peer, _ = publish("resnet18")
    state, path, trace = peer.state_dict(), tmp_path / "mine.pth", tmp_path / "ran"

    class Code:
        def __reduce__(self):
            return trace.mkdir, ()

    torch.save(state | {"fc.linear.weight": state["fc.linear.weight"][:2]}, path)
    model = hxzoo.from_preset("bcos://resnet18", weights=path)
    assert (model.num_classes, model.origin.accuracy) == (2, None)
    for write, words in [
        (lambda: torch.save(state | {"other": torch.ones(1)}, path), "extra: .'other'"),
        (lambda: torch.save(dict([*state.items()][1:]), path), "missing: .'conv1.linear.weight'"),
        (lambda: torch.save(state | {"bn1.weight": torch.ones(9)}, path), "'bn1.weight' must"),
        (lambda: path.write_bytes(path.read_bytes()[:999]), "cut short"),
        (lambda: path.write_text("<html>"), "not a PyTorch state dict"),
        (lambda: path.write_bytes(pickle.dumps(Code(), 2)), "not a PyTorch state dict"),
    ]:
        write()
        with pytest.raises(ValueError, match=words):
            hxzoo.from_preset("bcos://resnet18", weights=path)
    assert not trace.exists()
    with pytest.raises(ValueError, match="bcos://resnet18"):
        hxzoo.from_preset("bcos://resnet19")
