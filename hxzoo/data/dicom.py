"""DICOM files, from stored values to what a viewer shows (PS3.3 C.11 and PS3.4 N.2)."""

from typing import IO, Any

import numpy as np
from PIL import Image

from hxzoo.data import pixels
from hxzoo.data.levels import Extent, Scale, extent_of

SUFFIXES = (".dcm", ".dicom", ".ima")
PATIENT = "PatientID"
_CHANNELS = ("Red", "Green", "Blue")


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


def read(file: IO[bytes], scale: Scale) -> Image.Image:
    """The one image in a file, as RGB."""
    pydicom = pixels.extra("pydicom", "dicom")
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    if "Rows" not in header:
        raise ValueError("it is a DICOM file that holds no picture.")
    pixels.check_size(header.Columns, header.Rows)
    if (frames := int(header.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it is a stack of {frames} frames. Save each image as a file.")
    file.seek(0)
    record = pydicom.dcmread(file, force=True)
    samples, kind = _stored(record), record.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        shown = _palette(samples, record)
    elif kind.startswith("MONOCHROME"):
        shown = _grey(samples, record, scale)
    else:
        shown = pixels.to_8_bit(samples, *_depth(samples, record, scale))
    return pixels.as_shown(Image.fromarray(shown), None, record.get("ICCProfile"))


def _stored(record: Any) -> np.ndarray:
    """The stored values, without any overlay in the bits around them."""
    from pydicom import encaps, uid
    from pydicom import pixels as decoders

    if not record.file_meta.get("TransferSyntaxUID"):  # older scanners write no file header
        implicit, little = record.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        record.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    syntax, bits = record.file_meta.TransferSyntaxUID, record.get("BitsStored") or 0
    if syntax == uid.JPEGExtended12Bit and bits > 8 and record.SamplesPerPixel == 1:
        frame = next(encaps.generate_frames(record.PixelData, number_of_frames=1))
        samples = pixels.extra("imagecodecs", "dicom").jpeg8_decode(frame).astype("int32")
        return samples - (samples >> (bits - 1) << bits) * record.PixelRepresentation
    shift = 0 if syntax.is_compressed or not bits else (record.get("HighBit") or 0) + 1 - bits
    if 0 < shift <= record.BitsAllocated - bits:
        return decoders.pixel_array(record, index=0, bits_stored=bits + shift) >> shift
    return decoders.pixel_array(record, index=0)


def _depth(samples: np.ndarray, record: Any, scale: Scale) -> tuple[float, ...]:
    """Black and white by the depth. Many scanners state 16 bits whatever their sensor has."""
    bits = record.BitsStored
    return tuple(scale(extent_of(samples))) if bits == 16 else (0, 2**bits - 1)


def _palette(samples: np.ndarray, record: Any) -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    indices = np.arange(2**16)
    if "RedPaletteColorLookupTableData" in record:
        parts = (f"{channel}PaletteColorLookupTable" for channel in _CHANNELS)
        colours = np.stack([_looked_up(indices, record, record, part)[0] for part in parts], -1)
    else:
        colours = apply_color_lut(indices, record)[..., :3]
    return pixels.to_8_bit(colours, 0, 255 if colours.max() < 256 else 2**16 - 1)[samples]


def _grey(samples: np.ndarray, record: Any, scale: Scale) -> np.ndarray:
    """The modality transform, the first VOI transform, and the presentation transform."""
    padding = _padding(samples, record)
    values, white, signed = _modality(samples, record)
    voi = _of_frame(record, "FrameVOILUTSequence")
    if table := _table(voi, "VOILUTSequence"):
        values, white = _looked_up(values, table, record, signed=signed)
    elif (windowed := _windowed(values, voi)) is not None:
        values, white = windowed, 255
    if white:
        level: Any = (0, white)
    elif padding.all():
        level = (0, 1)
    elif values is samples and not signed and (record.get("BitsStored") or 32) <= 16:
        level = _depth(samples[~padding], record, scale)
    else:  # physical units have no black and no white of their own
        seen = values[~padding]
        units = f"{record.get('Modality') or 'DICOM'} units"
        level = scale(Extent(units, float(seen.min()), float(seen.max())))
    if table := _table(record, "PresentationLUTSequence"):
        entries = table.LUTDescriptor[0] % 2**16 or 2**16
        places = (values - float(level[0])) * ((entries - 1) / (level[1] - level[0] or 1))
        values, white = _looked_up(places, table, record)
        level = (0, white)
    shown = pixels.to_8_bit(values, *level)
    shape = str(record.get("PresentationLUTShape") or "").strip().upper()
    # The shape INVERSE restates MONOCHROME1, so the two together invert once.
    if not table and (shape == "INVERSE" or record.PhotometricInterpretation == "MONOCHROME1"):
        shown = 255 - shown
    shown[padding] = 0
    return shown


def _padding(samples: np.ndarray, record: Any) -> np.ndarray:
    """Which pixels only fill the rectangle, and are no part of the image."""
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(samples.dtype.name, "")
    ends = [_first(record, f"{prefix}PixelPadding{end}") for end in ("Value", "RangeLimit")]
    if prefix:
        unknown = ~np.isfinite(samples)
    else:
        unknown = np.zeros(samples.shape, bool)
        ends = [end and _as_16_bit(end, record.PixelRepresentation == 1) for end in ends]
    if ends[0] is None:
        return unknown
    given = [end for end in ends if end is not None]
    return unknown | ((samples >= min(given)) & (samples <= max(given)))


def _modality(samples: np.ndarray, record: Any) -> tuple[np.ndarray, int | None, bool]:
    """The values in the modality's units, their white if they have one, and if they have a sign."""
    item = _of_frame(record, "PixelValueTransformationSequence")
    signed = record.get("PixelRepresentation") != 0
    if table := _table(item, "ModalityLUTSequence"):
        return *_looked_up(samples, table, record, signed=signed), False
    slope = _first(item, "RescaleSlope") or _first(record, "DoseGridScaling") or 1
    intercept = _first(item, "RescaleIntercept") or 0
    if (slope, intercept) == (1, 0):
        return samples, None, signed
    return samples * float(slope) + intercept, None, signed or min(slope, intercept) < 0


def _windowed(values: np.ndarray, item: Any) -> np.ndarray | None:
    """Through the first window, onto 0–255; or None if there is no window."""
    from pydicom import Dataset
    from pydicom.pixels import apply_windowing

    centre, width = _first(item, "WindowCenter"), _first(item, "WindowWidth")
    if centre is None or not (width or 0) > 0:
        return None
    function = str(item.get("VOILUTFunction") or "LINEAR").strip().upper()
    window = Dataset()
    window.PhotometricInterpretation = "MONOCHROME2"
    window.BitsStored, window.PixelRepresentation = 8, 0
    window.WindowCenter, window.WindowWidth = centre, width
    window.VOILUTFunction = "LINEAR_EXACT" if function == "LINEAR" and width < 1 else function
    with np.errstate(over="ignore"):
        return apply_windowing(values, window)


def _looked_up(
    values: np.ndarray, table: Any, record: Any, name: str = "LUT", signed: bool = False
) -> tuple[np.ndarray, int]:
    """The entries for `values`, and the entry for white.

    pydicom's own lookup holds the index in the entries' type, in which it wraps round.
    """
    count, first, bits = table.get(f"{name}Descriptor")
    count, data = count % 2**16 or 2**16, table.get(f"{name}Data")
    order = "<" if record.file_meta.TransferSyntaxUID.is_little_endian else ">"
    entries = np.frombuffer(data, f"{order}u2") if isinstance(data, bytes) else np.ravel(data)
    if bits <= 8 and len(entries) < count:  # two entries to a word
        entries = entries.astype("<u2").view("uint8")
    if len(entries) < count:
        raise ValueError(f"its lookup table has {len(entries)} of the {count} entries it states.")
    first = _as_16_bit(first, signed or first < 0)
    places = np.nan_to_num(np.rint(values - float(first))).clip(0, count - 1).astype("int32")
    return entries[places], 2 ** max(bits, int(entries[:count].max()).bit_length()) - 1


def _of_frame(record: Any, sequence: str) -> Any:
    """What holds the frame's settings: its own functional group, the shared one, or the file."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (groups := record.get(name)) and (items := groups[0].get(sequence)):
            return items[0]
    return record


def _table(item: Any, sequence: str) -> Any:
    """The first lookup table that is not empty."""
    tables = item.get(sequence) or []
    return next((t for t in tables if t.get("LUTDescriptor") and t.get("LUTData")), None)


def _first(item: Any, keyword: str) -> Any:
    """An attribute's first value, or None if it is absent or empty."""
    if keyword not in item or item[keyword].is_empty:
        return None
    element = item[keyword]
    value = element.value[0] if element.VM > 1 else element.value
    return None if value == "" else value


def _as_16_bit(value: int, signed: bool) -> int:
    """Files often give such a value the wrong sign of the two that it may have."""
    return (value + 2**15) % 2**16 - 2**15 if signed else value % 2**16
