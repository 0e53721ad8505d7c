import subprocess
import sys

import numpy as np
import pytest
from hub_server import TOKEN, Repo
from huggingface_hub import constants

import hxzoo
from hxzoo.saving import files

pytestmark = pytest.mark.only_on("torch")
ADDRESS, WEIGHTS = "hf://me/pets", "model.weights.h5"


def test_round_trip_of_the_presets_own_files_alone(hub, saved, preset, pictures):
    for stray in (".checkpoints/epoch-1.weights.h5", ".env", "patients.csv", "scans/1.png"):
        (preset / stray).parent.mkdir(exist_ok=True)
        (preset / stray).write_text("secret")
    hxzoo.upload_preset(ADDRESS, preset)
    repo = hub.repos["me/pets"]
    own = {"README.md", "config.json", "metadata.json", WEIGHTS, "preset.json"}
    assert set(repo.files) == own | {".gitattributes"}
    assert b'from_preset("hf://me/pets")' in repo.files["README.md"]

    repo.commit({"setup.py": b"raise SystemExit"})
    model = hxzoo.from_preset(ADDRESS)
    assert set(hub.downloads) == own
    assert model.class_names == saved[0].class_names
    np.testing.assert_array_equal(model.predict(pictures), saved[0].predict(pictures))


def test_a_revision_stays_pinned(hub, preset, small_model):
    first = hxzoo.upload_preset(ADDRESS, preset)
    small_model(5).save_to_preset(preset)
    hxzoo.upload_preset(ADDRESS, preset)
    counts = [hxzoo.from_preset(a).num_classes for a in (first, ADDRESS, f"{ADDRESS}@main")]
    assert counts == [3, 5, 5]
    with pytest.raises(FileNotFoundError, match="no such revision"):
        hxzoo.from_preset(f"{ADDRESS}@v9")
    with pytest.raises(FileNotFoundError, match="me/other"):
        hxzoo.from_preset("hf://me/other")


def test_repositories_are_private_unless_asked(hub, preset, monkeypatch):
    hxzoo.upload_preset(ADDRESS, preset)
    hxzoo.upload_preset("hf://me/open", preset, private=False)
    head = hub.repos["me/open"].head
    with pytest.raises(ValueError, match="is public"):
        hxzoo.upload_preset("hf://me/open", preset, private=True)
    assert hub.repos["me/open"].head == head

    monkeypatch.delenv("HF_TOKEN")
    assert hxzoo.from_preset("hf://me/open").num_classes == 3
    with pytest.raises(PermissionError, match="hf auth login"):
        hxzoo.from_preset(ADDRESS)
    assert hxzoo.from_preset(ADDRESS, token=TOKEN).num_classes == 3


def test_a_refused_token_is_not_shown(hub, preset):
    with pytest.raises(PermissionError, match="token is missing, wrong") as caught:
        hxzoo.upload_preset(ADDRESS, preset, token="hf_wrong")
    assert "hf_wrong" not in str(caught.value)
    assert not hub.repos


@pytest.mark.parametrize("by_choice", [True, False])
def test_the_cache_serves_offline(hub, preset, monkeypatch, by_choice):
    pinned = hxzoo.upload_preset(ADDRESS, preset)
    hxzoo.from_preset(ADDRESS)
    hub.fault = "down"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", by_choice)
    assert hxzoo.from_preset(ADDRESS).num_classes == hxzoo.from_preset(pinned).num_classes == 3
    with pytest.raises(ConnectionError, match="not in the cache"):
        hxzoo.from_preset("hf://me/other")


@pytest.mark.parametrize("page", [b"<html>Sign in</html>", b"\xe9t\xe9", b'{"login": 1}', b"[]"])
def test_a_proxys_own_page_counts_as_out_of_reach(hub, preset, page):
    hxzoo.upload_preset(ADDRESS, preset)
    folder = hxzoo.presets.locate(ADDRESS)
    hub.fault = page
    assert hxzoo.presets.locate(ADDRESS) == folder
    with pytest.raises(ConnectionError, match=r"A proxy.*not in the cache"):
        hxzoo.presets.locate("hf://me/other")
    if page.startswith(b"<"):
        with pytest.raises(ConnectionError, match="A proxy"):
            hxzoo.upload_preset(ADDRESS, preset)


@pytest.mark.parametrize(("fault", "error"), [("cut", OSError), ("garbled", ValueError)])
def test_a_broken_download_is_refused_and_spoils_no_later_one(
    hub, preset, small_model, fault, error
):
    hxzoo.upload_preset(ADDRESS, preset)
    hxzoo.from_preset(ADDRESS)
    small_model(5).save_to_preset(preset)
    hxzoo.upload_preset(ADDRESS, preset)
    hub.fault = fault
    with pytest.raises(error, match="pets"):
        hxzoo.from_preset(ADDRESS)
    hub.fault = "down"
    assert hxzoo.from_preset(ADDRESS).num_classes == 3
    hub.fault = None
    assert hxzoo.from_preset(ADDRESS).num_classes == 5


def test_too_large_a_file_is_not_downloaded(hub, preset, monkeypatch):
    hxzoo.upload_preset(ADDRESS, preset)
    monkeypatch.setitem(files.MAX_BYTES, WEIGHTS, 1000)
    with pytest.raises(ValueError, match="the limit is"):
        hxzoo.from_preset(ADDRESS)
    assert not hub.downloads


def test_two_processes_download_at_once(hub, preset):
    hxzoo.upload_preset(ADDRESS, preset)
    program = (
        "from hxzoo.presets import locate; import huggingface_hub.hf_api\n"
        f"print(flush=True); input(); print(locate({ADDRESS!r}))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(2)]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    (folder,) = {child.communicate()[0].strip() for child in children}
    assert [child.returncode for child in children] == [0, 0]
    assert hxzoo.from_preset(folder).num_classes == 3


def test_only_a_generated_card_is_replaced_on_the_hub(hub, saved, preset):
    hxzoo.upload_preset(ADDRESS, preset)
    repo = hub.repos["me/pets"]
    saved[0].save_to_preset(preset, accuracy=0.5)
    hxzoo.upload_preset(ADDRESS, preset)
    assert b"50.00%" in repo.files["README.md"]

    (preset / "README.md").write_text("Written here.")
    hxzoo.upload_preset(ADDRESS, preset)
    assert repo.files["README.md"] == b"Written here."

    repo.commit({"README.md": b"Edited there."})
    saved[0].save_to_preset(preset, description="newer")
    with pytest.warns(UserWarning, match="edited card"):
        hxzoo.upload_preset(ADDRESS, preset)
    assert repo.files["README.md"] == b"Edited there."
    assert b"newer" in repo.files["preset.json"]


def test_an_edit_during_the_upload_survives(hub, preset):
    hub.before_commit = lambda: hub.repos["me/pets"].commit({"README.md": b"Just now."})
    with pytest.raises(ConnectionError, match="412"):
        hxzoo.upload_preset(ADDRESS, preset)
    assert hub.repos["me/pets"].files["README.md"] == b"Just now."


def test_another_librarys_repository_is_neither_replaced_nor_loaded(hub, preset):
    hub.repos["me/pets"] = repo = Repo(private=False)
    repo.commit({"config.json": b"{}"})
    with pytest.raises(FileExistsError, match="not a preset"):
        hxzoo.upload_preset(ADDRESS, preset)
    with pytest.raises(FileNotFoundError, match="not a preset"):
        hxzoo.from_preset(ADDRESS)
    assert repo.files == {"config.json": b"{}"}


def test_a_damaged_preset_or_a_wrong_address_sends_nothing(hub, preset):
    for address in ("me/pets", "hf://pets", "hf://me/pets/x", "hf://me/pets@", "hf://a/b@c/../d"):
        with pytest.raises(ValueError, match="hf://org/name"):
            hxzoo.upload_preset(address, preset)
    (preset / WEIGHTS).write_bytes(b"")
    with pytest.raises(ValueError, match="checksum"):
        hxzoo.upload_preset(ADDRESS, preset)
    assert not hub.repos
