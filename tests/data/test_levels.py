import pickle

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from hxzoo.data import inputs, load, read_image

pytestmark = pytest.mark.only_on("torch")


def scan(path, brightest, dtype="uint16", **options):
    """An image of the value 800, but for one pixel."""
    samples = np.full((6, 6), 800, dtype)
    samples[0, 0] = brightest
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tif":
        tifffile.imwrite(path, samples, **options)
    else:
        Image.fromarray(samples).save(path)
    return path


def seen(x, **options):
    return [
        image[3, 3, 0] for batch in inputs.image_batches(x, (6, 6), **options) for image in batch
    ]


@pytest.mark.parametrize(("suffix", "dtype"), [("png", "uint16"), ("tif", "float32")])
def test_a_value_reads_alike_in_every_file_and_split(tmp_path, suffix, dtype):
    names = [f"{name}.{suffix}" for name in ("train/a/1", "train/b/2", "val/a/3", "val/b/4")]
    files = [
        scan(tmp_path / n, v, dtype) for n, v in zip(names, (900, 4000, 810, 850), strict=True)
    ]
    rows = "".join(f"{name},x,{name.split('/')[0]}\n" for name in names)
    (tmp_path / "t.csv").write_text("path,label,split\n" + rows)
    dark = load(tmp_path).take([0])
    views = [load(tmp_path, "val"), tmp_path / "val", load(tmp_path / "t.csv", "val"), files]
    views += [
        iter(files[2:3] * 40 + files),
        [*map(Image.open, files)],
        pickle.loads(pickle.dumps(dark)),
    ]
    assert {value for view in [*views, dark, dark.cached()] for value in seen(view)} == {50}


def test_a_file_alone_reads_as_the_training_data_did(tmp_path):
    files = [scan(tmp_path / f"{top}.png", top) for top in (900, 2000, 9000)]
    levels = load(files).check().levels
    assert levels == {"integers": [0, 16383]}
    assert [seen(file, levels=levels) for file in files] == [[12]] * 3
    assert seen(load(files[0], bit_depth=12), levels=levels) == [50]
    with pytest.raises(ValueError, match=r"9000\.png.*white is 4095.*`bit_depth`"):
        load(files[1:]).check().with_levels(load(files[:2]).check().levels).check()


def test_one_dark_file_of_unknown_depth_is_not_guessed_at(tmp_path):
    with pytest.raises(ValueError, match=r"dark image of 12 bits.*`bit_depth`"):
        read_image(scan(tmp_path / "a.png", 900))
    assert read_image(tmp_path / "a.png", bit_depth=12)[3, 3, 0] == 50
    assert seen(load(tmp_path / "a.png").check(), levels={"integers": [0, 4095]}) == [50]


def test_a_stated_depth_holds_however_dark_the_image(tmp_path):
    dark = np.arange(64, dtype="uint16").reshape(8, 8) * 3
    (tmp_path / "a.pgm").write_bytes(b"P5\n# 12 bits\n8 8\n4095\n" + dark.astype(">u2").tobytes())
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(dark, 0, bitspersample=12))
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_image(path)[..., 0], dark / 4095 * 255, atol=0.6)


def test_a_tag_that_holds_the_greatest_value_is_no_depth(tmp_path):
    tops = (900, 3000)
    files = [scan(tmp_path / f"{v}.tif", v, extratags=[(281, "H", 1, v)]) for v in tops]
    assert seen(files) == [50, 50]
