"""One picture, saved in all the ways that cameras, scanners and lab software save it."""

import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms

from hxzoo.data import pixels, read_image

pytestmark = pytest.mark.only_on("torch")

_Y, _X = np.mgrid[:32, :48]
RGB = np.dstack([_X * 255 // 47, _Y * 255 // 31, 200 - 2 * _X - _Y]).astype("uint8")
GREY = (_X * 3 + _Y * 114 // 31).astype("uint8")
LOSSY = {"quality": 98, "subsampling": 0}


def error(path, expected):
    found = read_image(path)
    assert found.shape == (*expected.shape[:2], 3)
    return abs(found - np.atleast_3d(expected)).max()


def deepened(picture, white, dtype):
    scaled = picture / 255 * white
    return (scaled if np.dtype(dtype).kind == "f" else scaled.round()).astype(dtype)


def icc_profile(space, tags):
    """A version 2 display profile, from the ICC specification."""
    table, body = struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        table += struct.pack(">4sII", name, 132 + 12 * len(tags) + len(body), len(content))
        body += content
    head = struct.pack(
        ">I4x4s4s4s4s", 128 + len(table + body), b"\2\0\0\0", b"mntr", space, b"XYZ "
    )
    head = (head + bytes(12) + b"acsp").ljust(68, b"\0") + xyz(0.9642, 1, 0.8249)[8:]
    return head.ljust(128, b"\0") + table + body


def xyz(*values):
    return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(v * 65536) for v in values))


LINEAR = b"curv" + bytes(8)
PRIMARIES = [xyz(0.4361, 0.2225, 0.0139), xyz(0.3851, 0.7169, 0.0971), xyz(0.1431, 0.0606, 0.7141)]


def srgb_of(linear):
    x = linear / 255
    return 255 * np.where(x < 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055)


def test_an_ordinary_jpeg_gives_pillows_pixels_with_or_without_an_srgb_profile(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for options in ({}, {"icc_profile": profile}, {"icc_profile": b"damaged"}):
        Image.fromarray(RGB).save(tmp_path / "a.jpg", **options)
        with Image.open(tmp_path / "a.jpg") as plain:
            assert error(tmp_path / "a.jpg", np.asarray(plain)) == 0


@pytest.mark.parametrize("suffix", ["PNG", "bmp", "Tif", "ppm", "jp2", "webp", "avif", "HEIC"])
def test_formats_are_known_by_content(tmp_path, suffix):
    path = tmp_path / f"снимок 写真.{suffix}"
    if suffix == "HEIC":
        pillow_heif.from_pillow(Image.fromarray(RGB)).save(path, quality=-1, chroma=444)
    else:
        Image.fromarray(RGB).save(path, lossless=True, **{"avif": {"quality": 100}}.get(suffix, {}))
    tolerance = 8 if suffix in ("avif", "HEIC") else 0
    assert error(path, RGB) <= tolerance
    assert error(path.rename(tmp_path / "misnamed.jpg"), RGB) <= tolerance


# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    2: np.fliplr,
    3: lambda x: x[::-1, ::-1],
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: x[::-1, ::-1].swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


@pytest.mark.parametrize("orientation", STORED)
def test_orientation(tmp_path, orientation):
    stored, exif = STORED[orientation](RGB), Image.Exif()
    exif[274] = orientation
    pillow_heif.register_heif_opener()
    for suffix in ("jpg", "png", "tif", "webp", "heic"):
        options = {"jpg": LOSSY, "webp": {"lossless": True}, "heic": {"quality": -1, "chroma": 444}}
        path = tmp_path / f"a.{suffix}"
        Image.fromarray(stored).save(path, exif=exif.tobytes(), **options.get(suffix, {}))
        assert error(path, RGB) <= 8, suffix
    tags = [(274, "H", 1, orientation)]
    tifffile.imwrite(tmp_path / "deep.tif", deepened(stored, 65535, "u2"), extratags=tags)
    assert error(tmp_path / "deep.tif", RGB) == 0


@pytest.mark.parametrize("beneath", [False, True])
@pytest.mark.parametrize("samples", [RGB, deepened(RGB, 65535, "u2")], ids=["8", "16"])
def test_a_thumbnail_is_passed_over(tmp_path, samples, beneath):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(RGB[::4, ::4], subfiletype=1, subifds=int(beneath), metadata=None)
        tiff.write(samples, photometric="rgb", metadata=None)
    assert error(tmp_path / "a.tif", RGB) == 0


def test_files_that_need_imagecodecs_name_its_extra(tmp_path, monkeypatch):
    deep = deepened(RGB, 4095, "u2")
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    tifffile.imwrite(tmp_path / "a.tif", deep, photometric="rgb", compression="lzw")
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    for path in tmp_path.iterdir():
        with pytest.raises(ImportError, match="its `codecs` extra"):
            read_image(path)


def test_damaged_exif_is_ignored(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert error(tmp_path / "a.png", RGB) == 0


@pytest.mark.parametrize(
    ("mode", "suffix"), [("CMYK", "jpg"), ("CMYK", "tif"), ("YCbCr", "tif"), ("LAB", "tif")]
)
def test_colour_modes(tmp_path, mode, suffix):
    path = tmp_path / f"a.{suffix}"
    options = LOSSY if suffix == "jpg" else {"compression": "tiff_lzw"}
    Image.fromarray(RGB).convert(mode).save(path, **options)
    assert abs(read_image(path) - RGB).mean() < 1.5


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA"])
def test_grey_in_any_mode(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "a.png")
    assert error(tmp_path / "a.png", GREY) == 0


def test_embedded_profiles_are_applied(tmp_path):
    curves = dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), LINEAR)
    swapped = dict(zip((b"bXYZ", b"gXYZ", b"rXYZ"), PRIMARIES, strict=True))
    profile = icc_profile(b"RGB ", curves | swapped)
    for mode in ("RGB", "RGBA"):
        Image.fromarray(RGB).convert(mode).save(tmp_path / "a.png", icc_profile=profile)
        assert error(tmp_path / "a.png", srgb_of(RGB[..., ::-1])) < 2
    tifffile.imwrite(tmp_path / "a.tif", deepened(RGB, 65535, "u2"), iccprofile=profile)
    assert error(tmp_path / "a.tif", srgb_of(RGB[..., ::-1])) < 2
    grey = GREY.clip(32)
    profile = icc_profile(b"GRAY", {b"kTRC": LINEAR, b"wtpt": xyz(0.9642, 1, 0.8249)})
    Image.fromarray(grey).save(tmp_path / "b.png", icc_profile=profile)
    assert error(tmp_path / "b.png", srgb_of(grey)) < 2


DEPTHS = [(w, "u2") for w in (255, 1023, 4095, 16383, 65535)]
DEPTHS += [
    (4095, ">u2"),
    (4095, "i2"),
    (4095, "i4"),
    (1, "f4"),
    (1, "f8"),
    (255, "f4"),
    (4095, "f4"),
]


@pytest.mark.parametrize(("white", "dtype"), DEPTHS)
@pytest.mark.parametrize("picture", [GREY, RGB], ids=["grey", "rgb"])
def test_bit_depths(tmp_path, picture, white, dtype):
    samples = deepened(picture, white, dtype)
    options = {"photometric": "rgb"} if picture.ndim == 3 else {}
    tifffile.imwrite(tmp_path / "a.tif", samples, compression="lzw", **options)
    assert error(tmp_path / "a.tif", picture) == 0
    if dtype == "u2":
        (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(samples))
        assert error(tmp_path / "a.png", picture) == 0


def test_planar_inverted_and_dark_deep_files(tmp_path):
    path = tmp_path / "a.tif"
    planes = np.moveaxis(deepened(RGB, 4095, "u2"), -1, 0)
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate")
    assert error(path, RGB) == 0
    tifffile.imwrite(path, deepened(255 - GREY, 65535, "u2"), photometric="miniswhite")
    assert error(path, GREY) == 0
    tifffile.imwrite(path, deepened(GREY // 8, 65535, "u2"))
    assert error(path, GREY // 8) == 0
    tifffile.imwrite(path, deepened(GREY // 8, 4095, "u2"), extratags=[(281, "H", 1, 4095)])
    assert error(path, GREY // 8) == 0


def test_transparency_lies_on_white(tmp_path):
    share = GREY[..., None] / 255
    expected, rgba = share * RGB + (1 - share) * 255, np.dstack([RGB, GREY])
    for name in ("a.png", "a.tif"):
        Image.fromarray(rgba).save(tmp_path / name)
        assert error(tmp_path / name, expected) <= 1
    (tmp_path / "b.png").write_bytes(imagecodecs.png_encode(deepened(rgba, 65535, "u2")))
    assert error(tmp_path / "b.png", expected) <= 1
    premultiplied = deepened(np.dstack([share * RGB, GREY]), 65535, "u2")
    tifffile.imwrite(tmp_path / "b.tif", premultiplied, photometric="rgb", extrasamples=[1])
    assert error(tmp_path / "b.tif", expected) <= 2
    for mode, name in (("P", "c.gif"), ("P", "c.png"), ("L", "d.png")):
        Image.fromarray(GREY).convert(mode).save(tmp_path / name, transparency=30)
        assert error(tmp_path / name, np.where(GREY == 30, 255, GREY)) == 0


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (GREY.astype("i2") * 10 - 1000, "from -1000 to 1550"),
        (GREY.astype("f4") / 50, "from 0 to 5.1"),
        (np.where(GREY, 0.5, np.nan).astype("f4"), "nan"),
        (np.stack([GREY] * 5), "stack of 5"),
    ],
)
def test_ambiguous_files_are_refused(tmp_path, samples, cause):
    tifffile.imwrite(tmp_path / "a.tif", samples)
    with pytest.raises(ValueError, match=f"a.tif.*{cause}"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "gif"])
def test_broken_files_are_named(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    with pytest.raises(FileNotFoundError, match=path.name):
        read_image(path)
    Image.fromarray(RGB).save(path)
    whole = path.read_bytes()
    for content in (whole[: len(whole) * 3 // 4], whole[:12], b"", b"<html>Not found</html>"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"{path.name} cannot be read as an image: ."):
            read_image(path)


@pytest.mark.parametrize(
    ("module", "head"), [("pydicom", bytes(128) + b"DICM"), ("pillow_heif", b"\0\0\0\x18ftypheic")]
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module, head):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "a").write_bytes(head)
    with pytest.raises(ImportError, match=f"needs {module}. Install hxzoo with its"):
        read_image(tmp_path / "a")


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_pictures_past_the_limit_are_refused_within_a_gigabyte(tmp_path):
    for name, side in (("over.png", 9_000), ("far.png", 60_000)):
        Image.fromarray(RGB).save(tmp_path / name)
        content = bytearray((tmp_path / name).read_bytes())
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        (tmp_path / name).write_bytes(content)
    tifffile.imwrite(tmp_path / "slide.tif", deepened(GREY, 1, "f4"))
    with tifffile.TiffFile(tmp_path / "slide.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[tag].overwrite(60_000)
    capped = "ulimit -v 1000000 && OPENBLAS_NUM_THREADS=1 exec $0 -m hxzoo predict $1"
    command = ["bash", "-c", capped, sys.executable, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.count(f"the limit is {pixels.MAX_PIXELS:,}") == 3, result.stderr
