from pathlib import Path

import numpy as np
import pydicom
import pytest

from hxzoo.data import read_image, sources

pytestmark = pytest.mark.only_on("torch")

GREY = np.arange(256, dtype="uint8").reshape(8, 32)
TWELVE_BIT = (GREY / 255 * 4095).round().astype("u2")
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


def save(path, samples, kind="MONOCHROME2", bits=12, header=True, **elements):
    record = pydicom.Dataset()
    record.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    record.set_pixel_data(samples, kind, bits)
    record.update(elements)
    if not header:
        del record.file_meta
    record.save_as(path, enforce_file_format=header, implicit_vr=not header)
    return path


def lookup_table(first, entries):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first, 16])
    item.add_new("LUTData", "OW", entries.astype("<u2").tobytes())
    return [item]


CT = {"RescaleSlope": 2, "RescaleIntercept": -1000}
CASES = {
    "8 bits": (GREY, {"bits": 8}),
    "12 bits": (TWELVE_BIT, {}),
    "12 bits said to be 16": (TWELVE_BIT, {"bits": 16}),
    "no file header": (TWELVE_BIT, {"header": False}),
    "inverted": (4095 - TWELVE_BIT, {"kind": "MONOCHROME1"}),
    "window": (GREY.astype("u2") + 1000, {"WindowCenter": [1128, 9], "WindowWidth": [256, 9]}),
    "rescaled window": (GREY.astype("i2"), CT | {"WindowCenter": -744.5, "WindowWidth": 511}),
    "rescaled": (GREY.astype("i2"), CT),
    "table": (GREY.astype("u2") + 7, {"VOILUTSequence": lookup_table(7, np.arange(256) * 257)}),
    "colour": (np.dstack([GREY] * 3), {"kind": "RGB", "bits": 8}),
}


@pytest.mark.parametrize("case", CASES)
def test_one_picture_in_every_encoding(tmp_path, case):
    samples, options = CASES[case]
    found = read_image(save(tmp_path / "a.DCM", samples, **options))
    np.testing.assert_array_equal(found, np.dstack([GREY] * 3))


def test_a_window_keeps_its_scale_on_a_picture_that_does_not_fill_it(tmp_path):
    path = save(tmp_path / "a.dcm", GREY.astype("u2"), WindowCenter=256, WindowWidth=1021)
    np.testing.assert_allclose(read_image(path)[..., 0], (GREY + 254.5) / 4, atol=0.51)


@pytest.mark.parametrize(
    ("packed", "plain"),
    [
        ("MR_small_RLE", "MR_small"),
        ("MR_small_jp2klossless", "MR_small"),
        ("MR_small_jpeg_ls_lossless", "MR_small"),
        ("MR_small_bigendian", "MR_small"),
        ("SC_rgb_jpeg_gdcm", "SC_rgb_rle"),
    ],
)
def test_compressed_files(packed, plain):
    expected = read_image(SAMPLES / f"{plain}.dcm")
    assert expected.std() > 20
    np.testing.assert_array_equal(read_image(SAMPLES / f"{packed}.dcm"), expected)


def test_a_palette_gives_colours():
    picture = read_image(SAMPLES / "examples_palette.dcm")
    assert picture.max() > 200
    assert (picture[..., 0] != picture[..., 2]).any()


def test_files_without_a_suffix_are_found(tmp_path):
    for name in ("IM0001", "1.2.840.113619.2.55", "DICOMDIR"):
        save(tmp_path / name, TWELVE_BIT)
    assert [Path(p).name for p in sources.files_of(tmp_path)] == ["1.2.840.113619.2.55", "IM0001"]


def test_refusals_name_their_cause(tmp_path):
    with pytest.raises(ValueError, match="stack of 3 frames"):
        read_image(save(tmp_path / "a.dcm", np.stack([TWELVE_BIT] * 3)))
    with pytest.raises(ValueError, match="the limit is"):
        read_image(save(tmp_path / "a.dcm", TWELVE_BIT, Rows=60_000, Columns=60_000))
    with pytest.raises(ValueError, match="holds no picture"):
        read_image(SAMPLES / "reportsi.dcm")
    with pytest.raises(ValueError, match=r"MR_truncated\.dcm cannot be read"):
        read_image(SAMPLES / "MR_truncated.dcm")
