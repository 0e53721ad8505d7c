import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from hxzoo.data import sources

pytestmark = [pytest.mark.only_on("torch"), pytest.mark.filterwarnings("error::UserWarning")]


@pytest.fixture
def make(tmp_path):
    def make(*names, content=None):
        for path in (tmp_path / name for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content) if content else Image.new("RGB", (4, 4)).save(path, "PNG")
        return tmp_path

    return make


def listing(source, split=None):
    found = sources.find(source, split)
    return found.class_names, {
        Path(k).stem: y for k, y in zip(found.keys, found.labels, strict=True)
    }


def test_hidden_and_stray_files_change_nothing(make):
    make("cat/a.JPG", "cat/more/b.Png", "狗/c.jpeg", "狗/d", ".ipynb_checkpoints/e.png")
    make("cat/@eaDir/a.JPG/thumb.jpg")
    stray = ("README.md", "cat/Thumbs.db", "cat/._a.JPG", ".DS_Store", "__MACOSX/cat/a.jpg")
    root = make(*stray, "notes/todo.txt", content=b"text")
    (root / "cat" / "loop").symlink_to(root)
    assert listing(root) == (["cat", "狗"], {"a": 0, "b": 0, "c": 1, "d": 1})


def test_pictures_that_are_left_out_are_named(make):
    root = make("train/cat/a.png", "train/dog/b.png", "train/dog/raw.dng", "extra/dog/c.png")
    with pytest.warns(UserWarning) as caught:
        assert listing(root)[1] == {"a": 0, "b": 1}
    assert ["'extra'" in str(caught[0].message), "raw.dng" in str(caught[1].message)] == [True] * 2
    assert listing(root, "extra")[1] == {"c": 1}
    with pytest.raises(ValueError, match=r"loose\.png lies beside the class folders"):
        listing(make("train/loose.png"), "train")


@pytest.mark.parametrize(
    ("train", "val"),
    [("train", "val"), ("Training", "Validation"), ("seg_train/seg_train", "valid_set")],
)
@pytest.mark.parametrize("wrapper", ["", "unpacked/"])
def test_a_split_that_lacks_a_class_keeps_the_labels(make, wrapper, train, val):
    train, val = wrapper + train, wrapper + val
    root = make(f"{train}/ant/a.png", f"{train}/cat/b.png", f"{val}/bee/c.png", f"{val}/cat/d.png")
    names = ["ant", "bee", "cat"]
    assert (
        listing(root)
        == listing(root / train.removesuffix("/seg_train"))
        == (names, {"a": 0, "b": 2})
    )
    assert listing(root, "validation") == listing(root / val) == (names, {"c": 1, "d": 2})
    with pytest.raises(ValueError, match=r"no split 'test'. It has: \['train', 'val'\]"):
        listing(root, "test")


@pytest.mark.parametrize("name", ["train", "valid"])
def test_a_class_may_be_called_like_a_split(make, name):
    root = make("car/a.png", f"{name}/b.png", f"{name}/old/c.png")
    assert listing(root) == (["car", name], {"a": 0, "b": 1, "c": 1})
    assert sources.labelled_splits(root) == []


def test_class_names_are_normalised(make):
    root = make(
        "train/caf\u00e9/a.png", "train/tea/b.png", "val/cafe\u0301/c.png", "val/tea /d.png"
    )
    assert listing(root, "val") == (["caf\u00e9", "tea"], {"c": 0, "d": 1})
    with pytest.raises(ValueError, match="both 'Tea' and 'tea'"):
        listing(make("test/Tea/e.png"))


def test_an_unlabelled_test_split_is_not_held_out(make):
    root = make("train/cat/a.png", "train/dog/b.png", "test/c.png")
    assert sources.labelled_splits(root) == ["train"]
    assert sources.find(root, "test").labels is None


def test_missing_and_empty_folders(make, monkeypatch):
    monkeypatch.chdir(make("empty/notes.txt", content=b"text"))
    with pytest.raises(ValueError, match="no images in empty"):
        sources.find("empty")
    for name in ("empty/photos", "My photos", "", Path("mnist")):
        with pytest.raises(FileNotFoundError, match="no file or folder"):
            sources.find(name)
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(FileNotFoundError, match=r"no file or folder 'photos'.*`tfds` extra"):
        sources.find("photos")


def test_files_are_listed_and_checked_without_a_backend(colour_folder):
    code = "import hxzoo, sys; hxzoo.data.sources.find(sys.argv[1]).check(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, colour_folder], text=True).split()
    assert "PIL.PngImagePlugin" in loaded
    assert "keras" not in loaded
