"""DICOM files, shown as the standard's grey pipeline shows them."""

from typing import IO, Any

import numpy as np
from PIL import Image

from hxzoo.data import pixels

SUFFIXES = (".dcm", ".dicom", ".ima")
PATIENT = "PatientID"


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def attribute(path: str, keyword: str) -> str:
    """The likes of a file's "PatientID", or "" if it has none."""
    try:
        import pydicom

        record = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=[keyword])
        return str(record.get(keyword) or "").strip()
    except Exception:  # decoding the file names the cause
        return ""


def read(file: IO[bytes]) -> Image.Image:
    """The one picture in a file, as RGB."""
    import pydicom
    from pydicom import uid
    from pydicom.pixels import apply_color_lut

    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    if "Rows" not in header:
        raise ValueError("it is a DICOM file that holds no picture.")
    pixels.check_size(header.Columns, header.Rows)
    if (frames := int(header.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it is a stack of {frames} frames. Save each picture as a file.")
    file.seek(0)
    record = pydicom.dcmread(file, force=True)
    if "TransferSyntaxUID" not in record.file_meta:  # older scanners write no file header
        implicit, little = record.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        record.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    samples, kind = record.pixel_array, record.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        shown = pixels.to_8_bit(apply_color_lut(samples, record)[..., :3])
    elif kind.startswith("MONOCHROME"):
        shown = _grey(samples, record)
        shown = 255 - shown if kind == "MONOCHROME1" else shown
    else:
        shown = pixels.to_8_bit(samples, _stated_white(record))
    return pixels.as_shown(Image.fromarray(shown), None, record.get("ICCProfile"))


def _stated_white(record: Any) -> int | None:
    """None for 16 bits, which many scanners state whatever their sensor has."""
    return None if record.BitsStored == 16 else 2**record.BitsStored - 1


def _grey(samples: np.ndarray, record: Any) -> np.ndarray:
    """Through the file's first lookup table or window; else over the range of its depth."""
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    values = apply_modality_lut(samples, record)
    if record.get("VOILUTSequence"):
        bits = record.VOILUTSequence[0].LUTDescriptor[2]
        return pixels.to_8_bit(apply_voi_lut(values.round().astype(int), record), 2**bits - 1)
    if record.get("WindowWidth") and record.get("WindowCenter") is not None:
        black, white = apply_voi_lut(np.array([-np.inf, np.inf]), record)
        return pixels.to_8_bit(apply_voi_lut(values, record), white, black)
    if samples.dtype.kind == "u" and np.array_equal(values, samples):
        return pixels.to_8_bit(samples, _stated_white(record))
    # Physical units, such as a CT's, have no black and no white.
    return pixels.to_8_bit(values, float(values.max()), float(values.min()))
