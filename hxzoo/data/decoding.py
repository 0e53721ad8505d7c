"""Image files. A format is known by its content, and all end as the same 8-bit RGB."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from hxzoo.data import dicom, levels, pixels
from hxzoo.data.levels import Scale

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".png", ".tif", ".tiff", ".bmp"),
    *(".gif", ".webp", ".avif", ".heic", ".heif", ".hif", ".pbm", ".pgm", ".ppm", ".pnm"),
    *dicom.SUFFIXES,
)
# Pillow knows more, and runs another program for some of them.
_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF"]
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1")
_PNG_16_BIT_COLOUR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")
_HEAD = 132

File = str | os.PathLike[str] | IO[bytes] | Image.Image


def is_image(path: str) -> bool:
    """Whether a file is meant as an image, by its suffix or else by its first bytes."""
    name = os.path.basename(path).lower()
    if name.endswith(SUFFIXES):
        return True
    if name == "dicomdir" or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:  # scanners name DICOM files by numbers, with dots or without
        head = file.read(_HEAD)
    bare = "." not in name and head.startswith((b"\xff\xd8\xff", b"\x89PNG", *_TIFF))
    return bare or dicom.is_dicom(head)


def may_be_dicom(path: str) -> bool:
    """Whether a file's name leaves that open."""
    name = path.lower()
    return name.endswith(dicom.SUFFIXES) or not name.endswith(SUFFIXES)


def open_image(path: File, quick: bool = False, scale: Scale = levels.alone) -> Image.Image:
    """Decode a file as a viewer shows it: upright, 8-bit sRGB, on white where it is transparent.

    Args:
        quick: allow a smaller image, where that is faster and still reads the whole file.
        scale: gives black and white to a file that does not state them.
    """
    if isinstance(path, Image.Image):
        with _named("A Pillow image", "an image"):
            return _shown(path.copy(), scale)
    with opened(path, "an image") as file:
        name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
        return _decode(file, name, quick, scale)


@contextlib.contextmanager
def opened(path: str | os.PathLike[str] | IO[bytes], kind: str) -> Iterator[IO[bytes]]:
    """The open file. Whatever goes wrong while it is decoded becomes an error that names it."""
    with _named(path, kind):
        if isinstance(path, str | os.PathLike):
            with open(path, "rb") as file:
                yield file
        else:
            yield path


@contextlib.contextmanager
def _named(path: object, kind: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no {kind.split()[-1]} at {path}") from None
    except ImportError as error:
        raise ImportError(f"{path} cannot be read: {error}") from None
    except Exception as error:  # on a damaged file, decoders raise anything
        raise ValueError(f"{path} cannot be read as {kind}: {str(error) or repr(error)}") from error


def _decode(file: IO[bytes], name: str, quick: bool, scale: Scale) -> Image.Image:
    head = file.read(_HEAD)
    file.seek(0)
    headerless = name.lower().endswith(dicom.SUFFIXES) and head[:1] in (b"\2", b"\x08")
    if dicom.is_dicom(head) or headerless:
        return dicom.read(file, scale)
    if head.startswith(_TIFF):
        return _tiff(file, scale)
    image = undecoded(file)
    if quick and image.format in ("JPEG", "MPO"):
        image.draft(None, (1, 1))
    if image.format == "PNG" and head[24:26] in _PNG_16_BIT_COLOUR:
        file.seek(0)  # Pillow keeps the high byte only, in which 12-bit data is near black
        return _shown(image, scale, pixels.extra("imagecodecs", "codecs").png_decode(file.read()))
    if image.mode[0] == "I" and _is_stretched(image, file):
        return _shown(image, lambda _: (0, 2**16 - 1))
    return _shown(image, scale)


def _is_stretched(image: Image.Image, file: IO[bytes]) -> bool:
    """Whether the file states a depth of under 16 bits, which Pillow stretches to 16."""
    file.seek(0)
    head = file.read(2**16)
    if image.format == "PPM":
        return int(re.sub(rb"#.*", b"", head).split(maxsplit=4)[3]) < 2**16 - 1
    size_marker = head.find(b"\xff\x4f\xff\x51") if image.format == "JPEG2000" else -1
    return size_marker >= 0 and head[size_marker + 42] & 0x7F < 15


def _shown(image: Image.Image, scale: Scale, samples: np.ndarray | None = None) -> Image.Image:
    image.load()
    orientation, profile = None, image.info.get("icc_profile")
    with contextlib.suppress(SyntaxError, ValueError):  # a damaged EXIF block spoils no pixel
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    if samples is not None or image.mode[0] in "IF":
        image = pixels.from_samples(np.asarray(image) if samples is None else samples, scale)
    return pixels.as_shown(image, orientation, profile)


def undecoded(file: IO[bytes]) -> Image.Image:
    """An image of which only the header has been read."""
    file.seek(0)
    formats, head = _FORMATS, file.read(_HEAD)
    if head[4:12] in _HEIF and b"avif" not in head[:40]:
        pixels.extra("pillow_heif", "heic").register_heif_opener()
        formats = ["HEIF"]
    try:
        image = Image.open(file, formats=formats)
    except Image.DecompressionBombError:
        raise pixels.too_large("too many pixels") from None
    except UnidentifiedImageError:
        cause = "it is damaged, or in no format that hxzoo knows." if head else "the file is empty."
        raise ValueError(cause) from None
    pixels.check_size(*image.size)
    return image


def _tiff(file: IO[bytes], scale: Scale) -> Image.Image:
    """The main image, which may come after its thumbnail or beneath it."""
    import tifffile

    with tifffile.TiffFile(file, name="TIFF") as tiff:
        found = (level for series in tiff.series for level in series.levels)
        whole = (s for s in found if not (s.keyframe.is_reduced or s.keyframe.is_mask))
        series = next(whole, tiff.series[0])
        page = series.keyframe
        pixels.check_size(page.imagewidth, page.imagelength)
        count = math.prod(series.shape) // (page.imagewidth * page.imagelength)
        if count > min(page.samplesperpixel, 4):
            raise ValueError(f"it is a stack of {count} planes. Save each image as a file.")
        deep = np.max(page.bitspersample) > 8  # of which Pillow reads only some kinds
        if page.is_subifd or (deep and page.photometric <= tifffile.PHOTOMETRIC.RGB):
            return _tiff_page(page, scale)
        index = page.index
    image = undecoded(file)
    image.seek(index)
    return _shown(image, scale)


def _tiff_page(page: Any, scale: Scale) -> Image.Image:
    from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

    if page.photometric > PHOTOMETRIC.RGB:
        raise ValueError("it holds a thumbnail, and an image that is neither grey nor RGB.")
    plain = (COMPRESSION.NONE, COMPRESSION.DEFLATE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.PACKBITS)
    if page.compression not in plain or page.predictor > 2 or page.bitspersample % 8:
        pixels.extra("imagecodecs", "codecs")
    samples = np.moveaxis(np.atleast_3d(page.asarray()), page.axes.find("S"), -1)
    tag = page.tags.valueof
    # Some programs write the image's own greatest value there, which is no depth.
    white = int(np.max(tag("MaxSampleValue", 0)))
    if page.bitspersample < 16:
        white = 2**page.bitspersample - 1
    stated = samples.dtype.kind == "u" and samples.max() <= white < 2**16 - 1
    if page.extrasamples == (EXTRASAMPLE.UNSPECIFIED,) and samples.shape[-1] != 3:
        samples = samples[..., :-1]
    image = pixels.from_samples(samples, scale, white if stated and not white & white + 1 else None)
    if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
        premultiplied = Image.frombytes(image.mode[:-1] + "a", image.size, image.tobytes())
        image = premultiplied.convert(image.mode)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        image = image.point(lambda value: 255 - value)
    return pixels.as_shown(image, tag("Orientation"), tag("InterColorProfile"))
