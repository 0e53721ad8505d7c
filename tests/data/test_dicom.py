from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest

from hxzoo.data import load, load_all, read_image

pytestmark = pytest.mark.only_on("torch")

GREY = np.arange(256, dtype="uint8").reshape(8, 32)
TWELVE_BIT = (GREY / 255 * 4095).round().astype("u2")
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


def save(path, samples, kind="MONOCHROME2", bits=12, header=True, elements=(), **named):
    record = pydicom.Dataset()
    record.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    record.set_pixel_data(samples, kind, bits)
    record.update(dict(elements) | named)
    if not header:
        del record.file_meta
    record.save_as(path, enforce_file_format=header, implicit_vr=not header)
    return path


def item(**elements):
    record = pydicom.Dataset()
    record.update(elements)
    return [record]


def lookup_table(first, entries, bits=16, dtype="<u2"):
    [table] = item()
    table.add_new("LUTDescriptor", "US", [len(entries) % 2**16, first, bits])
    table.add_new("LUTData", "OW", entries.astype(dtype).tobytes())
    return [table]


def padding(vr, *ends):
    return {tag: pydicom.DataElement(tag, vr, end) for tag, end in zip(PADDING, ends, strict=False)}


PADDING = (0x00280120, 0x00280121)
RAMP, WIDE, SIGNED = np.arange(256), GREY.astype("u2"), GREY.astype("i2")
WINDOW = {"WindowCenter": 128, "WindowWidth": 256}
FRAME = {
    "PixelValueTransformationSequence": item(RescaleSlope=1, RescaleIntercept=-1000),
    "FrameVOILUTSequence": item(**WINDOW),
}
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
    "inverse shape": (4095 - TWELVE_BIT, {"PresentationLUTShape": "INVERSE"}),
    "inverted, said twice": (
        4095 - TWELVE_BIT,
        {"kind": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
    ),
    "presentation table": (
        255 - WIDE,
        WINDOW | {"PresentationLUTSequence": lookup_table(0, 4095 - RAMP * 4095 // 255, 12)},
    ),
    "negative slope": (255 - WIDE, WINDOW | {"RescaleSlope": -1, "RescaleIntercept": 255}),
    "intercept alone": (WIDE + 9, WINDOW | {"RescaleIntercept": -9}),
    "exact window": (
        WIDE,
        {"WindowCenter": 127.5, "WindowWidth": 255, "VOILUTFunction": "LINEAR_EXACT"},
    ),
    "narrow window": (
        WIDE,
        {"RescaleSlope": 0.002, "RescaleIntercept": 0, "WindowCenter": 0.255, "WindowWidth": 0.51},
    ),
    "window of no width": (TWELVE_BIT, {"WindowCenter": 0, "WindowWidth": 0}),
    "empty attributes": (
        WIDE,
        WINDOW
        | dict.fromkeys(["RescaleSlope", "RescaleIntercept", "VOILUTFunction", "NumberOfFrames"])
        | {"VOILUTSequence": item(), "ModalityLUTSequence": [], "PresentationLUTShape": ""},
    ),
    "shared group": (WIDE + 1000, {"SharedFunctionalGroupsSequence": item(**FRAME)}),
    "the frame's group": (
        WIDE + 1000,
        {
            "PerFrameFunctionalGroupsSequence": item(**FRAME),
            "SharedFunctionalGroupsSequence": item(
                FrameVOILUTSequence=item(WindowCenter=0, WindowWidth=9)
            ),
        },
    ),
    "8-bit table": (WIDE * 16, {"VOILUTSequence": lookup_table(0, np.arange(4096) // 16, 8)}),
    "packed table": (WIDE + 900, {"VOILUTSequence": lookup_table(900, RAMP, 8, "u1")}),
    "full table": (WIDE * 257, {"bits": 16, "VOILUTSequence": lookup_table(0, np.arange(2**16))}),
    "signed table": (SIGNED - 100, {"VOILUTSequence": lookup_table(2**16 - 100, RAMP * 257)}),
    "table after a rescale": (
        WIDE,
        {
            "RescaleSlope": 1,
            "RescaleIntercept": -100,
            "VOILUTSequence": lookup_table(2**16 - 100, RAMP, 8),
        },
    ),
    "modality table": (SIGNED - 5, {"ModalityLUTSequence": lookup_table(2**16 - 5, RAMP * 257)}),
    "modality table and window": (
        255 - WIDE,
        WINDOW | {"ModalityLUTSequence": lookup_table(0, 255 - RAMP)},
    ),
    "overlay in high bits": (TWELVE_BIT, {"PixelData": (TWELVE_BIT | 0x8000).tobytes()}),
    "stored in high bits": (
        TWELVE_BIT,
        {"HighBit": 15, "PixelData": (TWELVE_BIT << 4 | 5).tobytes()},
    ),
    "32 bits": (
        WIDE,
        {
            "BitsAllocated": 32,
            "BitsStored": 32,
            "HighBit": 31,
            "PixelData": (GREY.astype("<u4") * 9999).tobytes(),
        },
    ),
    "YBR": (np.dstack([GREY, *[np.full_like(GREY, 128)] * 2]), {"kind": "YBR_FULL", "bits": 8}),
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


def test_a_sigmoid_window(tmp_path):
    path = save(tmp_path / "a.dcm", WIDE, WindowCenter=90, WindowWidth=70, VOILUTFunction="SIGMOID")
    expected = 255 / (1 + np.exp(-4 * (GREY - 90.0) / 70))
    np.testing.assert_allclose(read_image(path)[..., 0], expected, atol=0.51)


@pytest.mark.parametrize(
    ("filler", "options"),
    [
        (-2000, padding("SS", -2000)),
        (-2000, padding("US", 2**16 - 2000)),
        (-1500, padding("SS", -1000, -2000)),
        (2000, padding("SS", 2000) | WINDOW),
    ],
)
def test_padding_is_black_and_sets_no_level(tmp_path, filler, options):
    samples = np.pad(SIGNED, 1, constant_values=filler)
    found = read_image(save(tmp_path / "a.dcm", samples, bits=16, elements=options))
    np.testing.assert_array_equal(found[..., 0], np.pad(GREY, 1))


def test_physical_units_read_alike_throughout_a_data_set(tmp_path):
    for name, samples in {"a": SIGNED, "b": SIGNED.clip(50, 100)}.items():
        save(tmp_path / f"{name}.dcm", samples, Modality="CT", **CT)
    data = load(tmp_path, image_size=GREY.shape)
    np.testing.assert_array_equal(data[0][..., 0], [GREY, GREY.clip(50, 100)])
    alone = load(tmp_path / "b.dcm", image_size=GREY.shape).with_levels(data.levels)
    np.testing.assert_array_equal(alone[0][0], data[0][1])


def test_lossy_jpeg_of_12_bits(tmp_path):
    record = pydicom.dcmread(save(tmp_path / "a.dcm", TWELVE_BIT))
    frame = imagecodecs.jpeg8_encode(TWELVE_BIT, 100, bitspersample=12)
    record.PixelData = pydicom.encaps.encapsulate([frame])
    record["PixelData"].VR, record["PixelData"].is_undefined_length = "OB", True
    record.file_meta.TransferSyntaxUID = pydicom.uid.JPEGExtended12Bit
    record.save_as(tmp_path / "a.dcm")
    np.testing.assert_allclose(read_image(tmp_path / "a.dcm")[..., 0], GREY, atol=1)


def test_a_dark_image_keeps_its_palettes_colours(tmp_path):
    tables = {}
    for channel, gain in {"Red": 256, "Green": 128, "Blue": 0}.items():
        for part, vr, value in [
            ("Descriptor", "US", [256, 0, 16]),
            ("Data", "OW", (RAMP * gain).astype("<u2").tobytes()),
        ]:
            element = pydicom.DataElement(f"{channel}PaletteColorLookupTable{part}", vr, value)
            tables[element.tag] = element
    path = save(tmp_path / "a.dcm", GREY // 8, "PALETTE COLOR", 8, elements=tables)
    np.testing.assert_allclose(read_image(path), (GREY // 8)[..., None] * [1, 0.5, 0], atol=0.6)


def test_patients_are_groups_unless_they_were_anonymised(tmp_path):
    def study(*patients):
        for name, patient in zip(["train/1", "train/2", "train/3", "val/4"], patients, strict=True):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            save(tmp_path / name, TWELVE_BIT, PatientID=patient, StudyID=name[-1])
        return tmp_path

    assert load(study("A", "B", "A", "C")).groups.tolist() == ["A", "B", "A"]
    assert load(tmp_path, group_column="StudyID").groups.tolist() == ["1", "2", "3"]
    assert len(set(load(study("", "Anonymous", "A", "B")).groups)) == 3
    assert load(study(*["X17"] * 4)).groups is None
    with pytest.raises(ValueError, match=r"B \(train, val\)"):
        load(study("A", "B", "A", "B"))
    assert load(tmp_path, group_column=False).groups is None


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
    assert [Path(p).name for p in load_all(tmp_path).paths] == ["1.2.840.113619.2.55", "IM0001"]


def test_refusals_name_their_cause(tmp_path):
    with pytest.raises(ValueError, match="stack of 3 frames"):
        read_image(save(tmp_path / "a.dcm", np.stack([TWELVE_BIT] * 3)))
    with pytest.raises(ValueError, match="the limit is"):
        read_image(save(tmp_path / "a.dcm", TWELVE_BIT, Rows=60_000, Columns=60_000))
    with pytest.raises(ValueError, match="holds no picture"):
        read_image(SAMPLES / "reportsi.dcm")
    with pytest.raises(ValueError, match=r"MR_truncated\.dcm cannot be read"):
        read_image(SAMPLES / "MR_truncated.dcm")
