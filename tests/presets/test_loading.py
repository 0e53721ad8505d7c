import hashlib
import json
import os
import subprocess
import sys

import h5py
import keras
import pytest

import hxzoo
from hxzoo.saving import files

pytestmark = pytest.mark.only_on("torch")
CONFIG, WEIGHTS, RECORD = "config.json", "model.weights.h5", "preset.json"


def edit_record(folder, **changes):
    (folder / RECORD).write_text(json.dumps(json.loads((folder / RECORD).read_bytes()) | changes))


def reseal(folder):
    """Make the checksums agree, as the author of a bad preset would."""
    sums = {n: hashlib.sha256((folder / n).read_bytes()).hexdigest() for n in (CONFIG, WEIGHTS)}
    edit_record(folder, checksums=sums)


def add_layer(folder, class_name, config, module="keras.layers", **more):
    model = json.loads((folder / CONFIG).read_bytes())
    layer = {"module": module, "class_name": class_name, "config": config, "inbound_nodes": []}
    model["config"]["backbone"]["config"]["layers"].append(layer | {"name": "extra"} | more)
    (folder / CONFIG).write_text(json.dumps(model))
    reseal(folder)


@pytest.mark.parametrize("name", [CONFIG, WEIGHTS, RECORD])
def test_a_cut_changed_or_missing_file_is_named(preset, name):
    whole = (preset / name).read_bytes()
    for content in (whole[: len(whole) // 2], whole[:-2] + b"xx", None):
        (preset / name).write_bytes(content) if content else (preset / name).unlink()
        with pytest.raises((ValueError, FileNotFoundError), match=name):
            hxzoo.from_preset(preset)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format": 99, "params": "as they will be"}, "Upgrade hxzoo"),
        ({"checksums": {}}, "checksum"),
        ({"checksums": {"../other.h5": "0"}}, "no preset has"),
        ({"class_names": "abc"}, "damaged"),
        ({"pretrained": False, "architecture": {"builder": "convert", "arguments": {}}}, "builder"),
    ],
)
def test_a_wrong_record_is_refused(preset, changes, words):
    edit_record(preset, **changes)
    with pytest.raises(ValueError, match=words):
        hxzoo.from_preset(preset, load_weights=False)


@pytest.mark.parametrize("name", [CONFIG, WEIGHTS, RECORD])
def test_links_cannot_leave_the_folder(preset, tmp_path, name):
    (preset / name).rename(preset / "moved")
    (preset / name).symlink_to("moved")
    (tmp_path / "alias").symlink_to(preset)
    assert hxzoo.from_preset(tmp_path / "alias").num_classes == 3
    (preset / "moved").rename(tmp_path / "outside")
    (preset / "moved").symlink_to("../outside")
    with pytest.raises(ValueError, match="leads out"):
        hxzoo.from_preset(preset)


def test_a_linked_card_is_neither_uploaded_nor_written_through(hub, saved, preset, tmp_path):
    (preset / "README.md").rename(tmp_path / "outside")
    (preset / "README.md").symlink_to("../outside")
    with pytest.raises(ValueError, match="leads out"):
        hxzoo.upload_preset("hf://me/pets", preset)
    with pytest.raises(ValueError, match="leads out"):
        saved[0].save_to_preset(preset)
    assert not hub.repos


@pytest.mark.parametrize("trick", ["link", "size"])
def test_weights_can_neither_point_elsewhere_nor_swell(saved, preset, trick):
    name = "layers/ph_bcos_conv2d/vars/0"
    with h5py.File(preset / WEIGHTS, "a") as file:
        del file[name]
        if trick == "link":
            file[name] = h5py.ExternalLink(saved[1] / WEIGHTS, name)
        else:
            file.create_dataset(name, (2**29,), "float32", chunks=True)
    reseal(preset)
    with pytest.raises(ValueError, match="ExternalLink" if trick == "link" else "declares"):
        hxzoo.from_preset(preset)


@pytest.mark.parametrize(
    ("module", "name", "config"),
    [
        ("keras.layers", "Lambda", {"function": "relu"}),
        ("keras", "layers.Lambda", {"function": "relu"}),
        (None, "__lambda__", {"value": ["", None, None]}),
        ("keras.layers", "TorchModuleWrapper", {"module": ""}),
        ("keras.layers", "TFSMLayer", {"filepath": "elsewhere"}),
        ("keras.layers", "StringLookup", {"vocabulary": "elsewhere"}),
        ("keras.utils", "function", "set_random_seed"),
        ("keras_hub", "Anything", {}),
        ("planted", "Anything", {}),
    ],
)
def test_a_config_cannot_name_code(preset, monkeypatch, module, name, config):
    (preset / "planted.py").write_text("")
    monkeypatch.syspath_prepend(preset)
    add_layer(preset, name, config, module)
    with pytest.raises(ValueError, match=r"may not hold|imports no code"):
        hxzoo.from_preset(preset)
    assert "planted" not in sys.modules


def test_too_large_a_file_is_refused_unread(preset):
    os.truncate(preset / WEIGHTS, files.MAX_BYTES[WEIGHTS] + 1)
    with pytest.raises(ValueError, match="the limit is 1024 MiB"):
        hxzoo.from_preset(preset)


@pytest.mark.parametrize("units", [10**3, 10**12])
def test_layers_larger_than_the_weights_file_are_never_allocated(preset, units):
    add_weight = keras.Layer.add_weight
    add_layer(preset, "Dense", {"units": units}, build_config={"input_shape": [None, 1000]})
    with pytest.raises(ValueError, match="limit for a preset"):
        hxzoo.from_preset(preset)
    assert keras.Layer.add_weight is add_weight


def test_an_architecture_has_no_weights_and_a_bounded_size(preset):
    def describe(width):
        arguments = {"widths": [width], "stem_width": 4, "num_classes": 7}
        architecture = {"builder": "ResNet", "arguments": arguments}
        edit_record(preset, pretrained=False, checksums={}, architecture=architecture)

    describe(4)
    with pytest.raises(ValueError, match="load_weights=False"):
        hxzoo.from_preset(preset)
    model = hxzoo.from_preset(preset, load_weights=False, image_size=8)
    assert (model.num_classes, model.image_size, model.origin) == (7, (8, 8), None)
    describe(10**11)
    with pytest.raises(ValueError, match="limit for a preset"):
        hxzoo.from_preset(preset, load_weights=False)


def test_a_config_that_is_no_model_is_named(preset):
    (preset / CONFIG).write_text("[]")
    reseal(preset)
    with pytest.raises(ValueError, match="no model that can be built"):
        hxzoo.from_preset(preset)


def test_loading_writes_nothing_so_a_folder_may_be_read_only(preset):
    for lock in preset.glob(".*"):
        lock.unlink()
    paths = [preset, *preset.iterdir()]
    before = [path.stat().st_mtime_ns for path in paths]  # modes alone would not stop root
    preset.chmod(0o555)
    try:
        assert hxzoo.from_preset(preset).num_classes == 3
    finally:
        preset.chmod(0o755)
    assert [path.stat().st_mtime_ns for path in paths] == before


def test_a_wrong_name_suggests_the_nearest():
    with pytest.raises(ValueError, match="nearest names are: bcos_densenet121_real_imagenette"):
        hxzoo.from_preset("bcos_densenet121_real")


def test_listing_loads_nothing_heavy():
    program = "import sys, hxzoo.cli; hxzoo.cli.main(['list', 'plain_d*']); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "plain_densenet121_n3_imagenette" in printed
    assert not {"keras", "numpy", "h5py", "huggingface_hub"} & set(printed)
