import pytest
from hub_server import hub  # noqa: F401

import hxzoo
from hxzoo.cli import main

pytestmark = pytest.mark.only_on("torch")


@pytest.fixture
def repos(hub):  # noqa: F811
    return hub.repos


def test_one_preset(repos, small_model, tmp_path, capsys):
    folder = str(tmp_path / "pets")
    small_model().save_to_preset(folder)
    assert main(["publish", folder]) == 0
    assert capsys.readouterr().out == f"hf://me/pets@{repos['me/pets'].head}\n"
    assert main(["publish", folder, "hf://lab/other", "--public"]) == 0
    assert main(["publish", folder, "--account", "lab", "--private"]) == 0
    seen = {name: repo.private for name, repo in repos.items()}
    assert seen == {"me/pets": True, "lab/other": False, "lab/pets": True}


def test_the_whole_zoo(repos):
    assert main(["publish", "--all"]) == 0
    records = hxzoo.presets.shipped_presets()
    assert sorted(repos) == [f"me/{record.name}" for record in records]
    for record in records:
        assert hxzoo.presets.Record.read(hxzoo.presets.locate(f"hf://me/{record.name}")) == record


@pytest.mark.parametrize("token", ["hf_wrong", ""])
def test_without_a_good_token(repos, monkeypatch, capsys, token):
    monkeypatch.setenv("HF_TOKEN", token)
    assert main(["publish", "--all"]) == 1
    assert "hf auth login" in capsys.readouterr().err
    assert not repos
