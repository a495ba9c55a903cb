"""Reads image files into one array, whatever their format, depth and transparency."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from flray.errors import InputError
from flray.memory import check_fits_in_memory

Background = Literal["auto", "white", "black", "stored"]

NO_PICTURES = {"BUFR", "GRIB", "HDF5", "MPEG"}  # Pillow recognises them, but reads none
PROGRAMS = {"EPS"}  # Pillow would have Ghostscript run the file
# Pillow may lack these. They are refused, since leaving them out would change the data.
OTHER_SUFFIXES = {
    *(".arw", ".avif", ".cr2", ".cr3", ".dcm", ".dng", ".exr"),
    *(".heic", ".heif", ".jxl", ".nef", ".nii", ".svg"),
}
FULL_SCALES = (1, 255, 4095, 65535)
FAINT = 64  # of 255: a drawing this near to its background is hard to see


@cache
def _formats() -> tuple[list[str], set[str]]:
    """The image formats that Pillow reads, and their file suffixes."""
    from PIL import Image

    by_suffix = Image.registered_extensions()
    formats = [name for name in Image.ID if name not in NO_PICTURES]
    return formats, {suffix for suffix, name in by_suffix.items() if name in formats}


def is_picture(path: Path) -> bool:
    """Judges by the suffix, so that a damaged image is refused, or else by the content."""
    from PIL import Image

    formats, suffixes = _formats()
    if (suffix := path.suffix.lower()) in suffixes or suffix in OTHER_SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        with Image.open(path, formats=formats):
            return True
    except (PermissionError, Image.DecompressionBombError):
        return True
    except (OSError, ValueError):
        return False


class PictureFile(Protocol):
    """A path, or anything else that can be opened. Its text says where it is."""

    def open(self, mode: Any) -> Any: ...


class Picture(NamedTuple):
    pixels: np.ndarray
    """Bytes, or float32 as it was saved if it has more than 8 bits."""
    tone: float
    """The mean brightness of what is drawn, if some of it is transparent. Otherwise NaN."""
    has_colour: bool
    """It is stored with colours, whatever its pixels are."""


@dataclass(frozen=True)
class PictureReader:
    size: int | None
    grayscale: bool | None
    """None reads them in grey if all are stored so."""
    background: Background
    is_scaled: bool
    """The user says what to divide the pixels by."""

    def read(self, files: Sequence[PictureFile]) -> np.ndarray:
        """Reads them as NHWC, or NHW in grey. They are bytes unless any has more than 8 bits."""
        check_fits_in_memory(len(files) * (self.size or 1) ** 2, "this set of images")
        ground = "black" if self.background == "black" else "white"
        shape = self._picture(files[0], ground).pixels.shape
        check_fits_in_memory(len(files) * int(np.prod(shape)), "this set of images")
        # In memory the channels come first, as a model wants them, which saves a copy.
        x = np.empty((len(files), *shape[2:], *shape[:2]), np.uint8)
        x = np.moveaxis(x, 1, 3) if x.ndim == 4 else x
        tones, is_deep = np.empty(len(files)), np.zeros(len(files), bool)
        for row, file in enumerate(files):
            pixels, tones[row], has_colour = self._picture(file, ground)
            if has_colour and self.grayscale is None:
                del x
                return replace(self, grayscale=False).read(files)
            if pixels.shape != shape:
                raise InputError(f"{file} and {files[0]} differ in size. Set data.size.")
            is_deep[row] = pixels.dtype != np.uint8
            if is_deep[row] and x.dtype == np.uint8:
                check_fits_in_memory(4 * x.size, "this set, with over 8 bits a pixel,")
                x = x.astype(np.float32)
            x[row] = pixels
        if self.background == "auto":
            for row in np.flatnonzero(_need_black(tones)).tolist():
                x[row] = self._picture(files[row], "black").pixels
        return _in_unit_range(x, is_deep) if is_deep.any() and not self.is_scaled else x

    def _picture(self, path: PictureFile, ground: str) -> Picture:
        from PIL import Image, ImageOps

        tone, is_grey = np.nan, self.grayscale is not False
        try:
            with path.open("rb") as stream, Image.open(stream) as file:
                if file.format in PROGRAMS:
                    raise ValueError(f"{file.format} is a program, which flray does not run")
                image = ImageOps.exif_transpose(file)
            has_colour = not image.mode.startswith(("1", "I", "F", "L")) or image.mode == "LAB"
            has_alpha = image.mode.endswith(("A", "a")) or "transparency" in image.info
            if image.mode.startswith(("I", "F")):
                image = Image.fromarray(np.asarray(image, np.float32))
            elif has_alpha and self.background != "stored":
                image = image.convert("RGBA")
                alpha = np.asarray(image.getchannel("A"))
                if alpha.min() < 255 and alpha.any():
                    tone = float(np.average(np.asarray(image.convert("L")), weights=alpha))
                image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image)
            if image.mode != "F":
                image = image.convert("RGB") if image.mode == "LAB" else image
                image = image.convert("L" if is_grey else "RGB")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            cause = "no known format" if isinstance(error, Image.UnidentifiedImageError) else error
            raise InputError(
                f"cannot read the image {path} ({cause}). Save it as PNG, or remove it."
            ) from None
        pixels = np.asarray(image.resize((self.size, self.size)) if self.size else image)
        if image.mode == "F":
            pixels = pixels.clip(np.asarray(image).min(), np.asarray(image).max())  # no overshoot
            pixels = pixels if is_grey else np.stack([pixels] * 3, axis=2)
        return Picture(pixels, tone, has_colour)


def _need_black(tones: np.ndarray) -> np.ndarray:
    """Which images get a black background: all get what suits most, unless they would vanish."""
    drawn = tones[~np.isnan(tones)]
    are_light = len(drawn) and np.median(drawn) > 255 - 1.5 * FAINT
    return tones >= FAINT if are_light else tones > 255 - FAINT


def _in_unit_range(x: np.ndarray, is_deep: np.ndarray) -> np.ndarray:
    """Scales to [0, 1]. Images of over 8 bits share the least usual scale that holds them."""
    axes = tuple(range(1, x.ndim))
    low, high = x.min(axes)[is_deep].min(), x.max(axes)[is_deep].max()
    if not 0 <= low <= high <= FULL_SCALES[-1]:
        raise InputError(
            f"the pixels run from {low:g} to {high:g}. Set it to the number to divide them by.",
            "scale",
        )
    full = next(scale for scale in FULL_SCALES if high <= scale)
    x /= np.expand_dims(np.where(is_deep, full, 255).astype(np.float32), axes)
    return x
