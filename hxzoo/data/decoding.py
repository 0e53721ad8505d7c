"""Image files. A format is known by its content, and all end as the same 8-bit RGB."""

import contextlib
import importlib
import math
import os
from collections.abc import Iterator
from types import ModuleType
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from hxzoo.data import dicom, pixels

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

File = str | os.PathLike[str] | IO[bytes]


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


def open_image(path: File, quick: bool = False) -> Image.Image:
    """Decode a file as a viewer shows it: upright, 8-bit sRGB, on white where it is transparent.

    Args:
        quick: allow a smaller picture, where that is faster and still reads the whole file.
    """
    with opened(path, "an image") as file:
        return _decode(file, os.fspath(path) if isinstance(path, str | os.PathLike) else "", quick)


@contextlib.contextmanager
def opened(path: File, kind: str) -> Iterator[IO[bytes]]:
    """The open file. Whatever goes wrong while it is decoded becomes an error that names it."""
    try:
        if isinstance(path, str | os.PathLike):
            with open(path, "rb") as file:
                yield file
        else:
            yield path
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no {kind.split()[-1]} at {path}") from None
    except ImportError as error:
        raise ImportError(f"{path} cannot be read: {error}") from None
    except Exception as error:  # on a damaged file, decoders raise anything
        raise ValueError(f"{path} cannot be read as {kind}: {str(error) or repr(error)}") from error


def _decode(file: IO[bytes], name: str, quick: bool) -> Image.Image:
    head = file.read(_HEAD)
    file.seek(0)
    if dicom.is_dicom(head) or (
        name.lower().endswith(dicom.SUFFIXES) and head[:1] in (b"\2", b"\x08")
    ):
        _extra("pydicom", "dicom")
        return dicom.read(file)
    if head.startswith(_TIFF) and (deep := _deep_tiff(file)):
        return deep
    image = undecoded(file)
    if quick and image.format in ("JPEG", "MPO"):
        image.draft(None, (1, 1))
    if image.format == "PNG" and head[24:26] in _PNG_16_BIT_COLOUR:
        file.seek(0)  # Pillow keeps the high byte only, in which 12-bit data is near black
        return _shown(image, _extra("imagecodecs", "codecs").png_decode(file.read()))
    return _shown(image)


def from_pillow(image: Image.Image) -> Image.Image:
    """An image that a user has opened, as `open_image` would give it."""
    return _shown(image.copy())


def _shown(image: Image.Image, samples: np.ndarray | None = None) -> Image.Image:
    image.load()
    orientation, profile = None, image.info.get("icc_profile")
    with contextlib.suppress(SyntaxError, ValueError):  # a damaged EXIF block spoils no pixel
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    if samples is not None or image.mode[0] in "IF":
        image = pixels.from_samples(np.asarray(image) if samples is None else samples)
    return pixels.as_shown(image, orientation, profile)


def undecoded(file: IO[bytes]) -> Image.Image:
    """An image of which only the header has been read."""
    file.seek(0)
    formats, head = _FORMATS, file.read(_HEAD)
    if head[4:12] in _HEIF and b"avif" not in head[:40]:
        _extra("pillow_heif", "heic").register_heif_opener()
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


def _deep_tiff(file: IO[bytes]) -> Image.Image | None:
    """A grey or RGB TIFF of over 8 bits, of which Pillow reads only some kinds; else None."""
    import tifffile

    with tifffile.TiffFile(file, name="TIFF") as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        pixels.check_size(page.imagewidth, page.imagelength)
        count = math.prod(series.shape) // (page.imagewidth * page.imagelength)
        if count > min(page.samplesperpixel, 4):
            raise ValueError(f"it is a stack of {count} planes. Save each picture as a file.")
        if np.max(page.bitspersample) <= 8 or page.photometric > tifffile.PHOTOMETRIC.RGB:
            return None
        samples = np.moveaxis(np.atleast_3d(page.asarray()), page.axes.find("S"), -1)
        tag = page.tags.valueof
        white = np.max(tag("MaxSampleValue", 0))
        if page.bitspersample < 16:
            white = 2**page.bitspersample - 1
        stated = samples.dtype.kind == "u" and samples.max() <= white < 2**16 - 1
        if page.extrasamples == (tifffile.EXTRASAMPLE.UNSPECIFIED,) and count != 3:
            samples = samples[..., :-1]
        image = pixels.from_samples(samples, float(white) if stated and white else None)
        if page.extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,):
            premultiplied = Image.frombytes(image.mode[:-1] + "a", image.size, image.tobytes())
            image = premultiplied.convert(image.mode)
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            image = image.point(lambda value: 255 - value)
        return pixels.as_shown(image, tag("Orientation"), tag("InterColorProfile"))


def _extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ImportError(f"it needs {module}. Install hxzoo with its `{extra}` extra.") from None
