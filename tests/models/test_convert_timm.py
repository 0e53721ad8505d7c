"""Tiny networks with timm's names, against forward passes written with torch's functions."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import hxzoo

torch = pytest.importorskip("torch")
F = torch.nn.functional
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Net:
    """Draws each weight as the forward pass first needs it."""

    def __init__(self, pool=torch.mean):
        self.pool = pool
        self.state, self.rng = {}, np.random.default_rng(0)

    def weight(self, key, values):
        self.state[key] = values.astype("float32")
        return torch.tensor(self.state[key])

    def conv(self, x, key, width, size, stride=1):
        values = self.rng.normal(size=(width, x.shape[1], size, size)) / size / x.shape[1] ** 0.5
        return F.conv2d(x, self.weight(f"{key}.weight", values), None, stride, size // 2)

    def norm(self, x, key):
        lows = {"running_mean": -0.5, "running_var": 0.5, "weight": 0.5, "bias": -0.3}
        parts = (
            self.weight(f"{key}.{k}", self.rng.random(x.shape[1]) + v) for k, v in lows.items()
        )
        return F.batch_norm(x, *parts)

    def stem(self, x, conv, norm):
        return F.max_pool2d(self.norm(self.conv(x, conv, 4, 7, 2), norm).relu(), 3, 2, 1)

    def head(self, x, key):
        kernel = self.weight(f"{key}.weight", self.rng.normal(size=(3, x.shape[1])))
        return F.linear(
            self.pool(x, (2, 3)), kernel, self.weight(f"{key}.bias", self.rng.normal(size=3))
        )

    def resnet(self, x, bottleneck):
        x = self.stem(x, "conv1", "bn1")
        for block, stride in (("layer1.0", 1), ("layer2.0", 2)):
            y = x
            shapes = [(1, 1), (3, stride), (1, 1)] if bottleneck else [(3, stride), (3, 1)]
            for i, shape in enumerate(shapes, 1):
                y = self.conv(y.relu(), f"{block}.conv{i}", 4, *shape)
                y = self.norm(y, f"{block}.bn{i}")
            if stride == 2:
                x = self.conv(x, f"{block}.downsample.0", 4, 1, 2)
                x = self.norm(x, f"{block}.downsample.1")
            x = (x + y).relu()
        return self.head(x, "fc")

    def resnet18(self, x):
        return self.resnet(x, bottleneck=False)

    def resnet50(self, x):
        return self.resnet(x, bottleneck=True)

    def densenet121(self, x):
        x = self.stem(x, "features.conv0", "features.norm0")
        for block in (1, 2):
            unit = f"features.denseblock{block}.denselayer1"
            y = self.conv(self.norm(x, f"{unit}.norm1").relu(), f"{unit}.conv1", 4, 1)
            y = self.conv(self.norm(y, f"{unit}.norm2").relu(), f"{unit}.conv2", 4, 3)
            x = torch.cat([x, y], 1)
            if block == 1:
                x = self.norm(x, "features.transition1.norm").relu()
                x = F.avg_pool2d(self.conv(x, "features.transition1.conv", 4, 1), 2)
        return self.head(self.norm(x, "features.norm5").relu(), "classifier")


FACTS = {"mean": MEAN, "std": STD, "input_size": [3, 24, 24], "tag": "test"}


def write(folder, architecture, state, **more):
    config = {"architecture": architecture, "pretrained_cfg": FACTS} | more
    config = {key: value for key, value in config.items() if value is not None}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(state, folder / "model.safetensors")


@pytest.mark.parametrize("architecture", ["resnet18", "resnet50", "densenet121"])
def test_starts_as_the_torch_network(architecture, tmp_path):
    net = Net()
    images = net.rng.uniform(0, 255, (2, 24, 24, 3)).astype("float32")
    x = torch.tensor((images / 255 - MEAN) / STD, dtype=torch.float32).permute(0, 3, 1, 2)
    expected = getattr(net, architecture)(x).numpy()
    write(tmp_path, architecture, net.state)
    model = hxzoo.convert(tmp_path)
    np.testing.assert_allclose(model.predict(images), expected, atol=1e-4)
    assert model.origin.name == f"timm/{architecture}.test"


def test_refuses_other_architectures_and_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match="hf://timm/NAME"):
        hxzoo.convert(tmp_path)
    write(tmp_path, "resnet50d", {})
    with pytest.raises(ValueError, match="'resnet50d'"):
        hxzoo.convert(tmp_path)


def saved(folder, net=None, mean=MEAN, std=STD, **config):
    """Write a ResNet; return images, and the logits that torch gives them."""
    net = net or Net()
    images = net.rng.uniform(0, 255, (2, 24, 24, len(mean))).astype("float32")
    x = torch.tensor((images / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)
    expected = net.resnet18(x).numpy()
    write(folder, "resnet18", net.state, **config)
    return images, expected


GREY = {"mean": [0.4], "std": [0.2]}


@pytest.mark.only_on("torch")
@pytest.mark.parametrize(
    ("pool", "config"),
    [
        (torch.mean, {"model_args": {"global_pool": "avg", "drop_path_rate": 0.1}}),
        (torch.amax, {"global_pool": "max"}),
        (torch.amax, {"model_args": {"global_pool": "max"}}),
        (torch.mean, FACTS | {"pretrained_cfg": None}),
        (torch.mean, GREY | {"model_args": {"in_chans": 1}, "pretrained_cfg": FACTS | GREY}),
    ],
)
def test_follows_the_settings_of_old_and_new_configs(pool, config, tmp_path):
    images, expected = saved(tmp_path, Net(pool), **config)
    np.testing.assert_allclose(hxzoo.convert(tmp_path, b=None).predict(images), expected, atol=1e-4)


@pytest.mark.only_on("torch")
@pytest.mark.parametrize(
    ("config", "names"),
    [
        ({"label_names": {"2": "c", "0": "a"}}, "a1c"),
        ({"pretrained_cfg": FACTS | {"label_names": list("abc")}}, "abc"),
        ({"pretrained_cfg": FACTS | {"label_names": list("ab"), "num_classes": 2}}, "012"),
        ({"pretrained_cfg": None, "labels": list("abc")}, "abc"),
    ],
)
def test_keeps_class_names(config, names, tmp_path):
    saved(tmp_path, **config)
    assert hxzoo.convert(tmp_path, b=None).class_names == list(names)


@pytest.mark.only_on("torch")
def test_refuses_what_it_cannot_follow(tmp_path):
    for setting in [
        {"output_stride": 8},
        {"act_layer": "silu"},
        {"global_pool": "avgmax"},
        {"x": 1},
    ]:
        saved(tmp_path, model_args=setting)
        with pytest.raises(ValueError, match=f"sets {next(iter(setting))}="):
            hxzoo.convert(tmp_path)
    net = Net()
    net.weight("layer1.0.se.fc1.weight", np.ones(2))
    saved(tmp_path, net)
    with pytest.raises(ValueError, match=r"layer1\.0\.se\.fc1\.weight"):
        hxzoo.convert(tmp_path)
