import numpy as np
import pytest
from PIL import Image

import hxzoo
from hxzoo.cli import main

TINY = "phbcos_resnet_tiny_n3_imagenette"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_bare_command_explains_the_bundled_photo(capsys):
    assert main(["explain"]) == 0
    assert capsys.readouterr().out.split("\t")[1:] == ["church", "explanation.png\n"]
    assert np.asarray(Image.open("explanation.png")).std() > 20


def test_the_default_preset_s_contributions_sum_to_its_logits():
    e = hxzoo.from_preset(TINY).explain(hxzoo.data.SAMPLE_PHOTO)
    np.testing.assert_allclose(e.contributions.sum((2, 3)), e.logits - e.bias, rtol=1e-4)


@pytest.mark.only_on("torch")
def test_the_default_preset_s_colour_fidelity_is_its_card_s(data_root):
    model = hxzoo.from_preset(TINY)
    validation = hxzoo.data.load(data_root / "imagenette", "val")
    fidelity = hxzoo.metrics.controlled_colour_fidelity(model, validation, 200)
    card = [model.origin.metrics[f"colour_fidelity{end}"] for end in ("", "_wrong_class")]
    assert list(fidelity) == pytest.approx(card, abs=0.005)
    assert fidelity.true_class >= max(0.75, fidelity.wrong_class + 0.4)
    assert model.count_params() <= 1.3e6


@pytest.mark.only_on("torch")
def test_files_of_one_name_get_a_picture_each(colour_folder, tmp_path, capsys):
    files = [str(colour_folder / name / "0.png") for name in ("blue", "red")]
    assert main(["explain", *files, "--image-size", "32", "-t", "church", "-t", "0"]) == 0
    written = sorted(str(p.relative_to(tmp_path)) for p in tmp_path.glob("explanations/*/*"))
    assert written == ["explanations/blue/0.png.png", "explanations/red/0.png.png"]
    assert capsys.readouterr().out.count("church, tench") == 2


@pytest.mark.only_on("torch")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.jpg"], "missing.jpg"),
        (["broken.jpg"], "broken.jpg"),
        (["-p", "phbcos_resnet_tiny_n3_imagenet"], f"nearest names are: {TINY}"),
        (["-p", "bcos_densenet121_real_imagenette"], "no trained weights"),
        (["-t", "chruch"], "nearest are ['church'"),
        (["colours/red/0.png", "-o", "colours/red/0.png"], "overwrite the input"),
    ],
)
def test_mistakes_get_one_clear_line(arguments, message, colour_folder, tmp_path, capsys):
    (tmp_path / "broken.jpg").write_bytes(hxzoo.data.SAMPLE_PHOTO.read_bytes()[:900])
    assert main(["explain", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "explanation.png").exists()
