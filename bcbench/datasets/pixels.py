"""Decodes image files of any supported format, bit depth and colour mode to 8-bit RGB."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image as Pillow
from PIL import ImageFile, ImageOps, TiffImagePlugin

from bcbench.core.arrays import Image
from bcbench.core.errors import BcbenchError

MAX_PIXELS = 80_000_000

# Detected by content, not by extension. Pillow's default list includes formats that it passes to external programs.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "JPEG2000", "PPM")

# Pillow's size limit is above `MAX_PIXELS`, so its warning would only precede our error.
warnings.filterwarnings("ignore", category=Pillow.DecompressionBombWarning)


def read_image(path: Path | str) -> Image:
    """Return the file's first frame as uint8 RGB, of shape (height, width, 3), with its EXIF orientation applied.

    Transparent pixels become white, like the background of a slide. Raise `BcbenchError` if decoding fails.
    """
    try:
        with Pillow.open(path, formats=_FORMATS) as pillow_image:
            if pillow_image.width * pillow_image.height > MAX_PIXELS:
                raise Pillow.DecompressionBombError
            is_16_bit = _has_16_bit_depth(pillow_image)
            is_inverted = _is_white_zero(pillow_image)
            ImageOps.exif_transpose(pillow_image, in_place=True)
            image = _convert_to_rgb(pillow_image)
    except Pillow.DecompressionBombError as error:
        raise BcbenchError(
            f"{path}: this image has over {MAX_PIXELS:,} pixels. Split it into smaller images."
        ) from error
    except Pillow.UnidentifiedImageError as error:
        cause = "this is not a readable image" if Path(path).stat().st_size else "this image file is empty"
        raise BcbenchError(f"{path}: {cause}. Copy it again, or remove it.") from error
    except MemoryError as error:
        raise BcbenchError(f"{path}: there is too little memory to decode it. Free memory, or lower --jobs.") from error
    except _UnknownScaleError as error:
        raise _make_unknown_scale_error(path, str(error)) from error
    except Exception as error:  # decoders raise many exception types for corrupt files
        cause = getattr(error, "strerror", None) or f"this image is truncated or damaged ({error})"
        raise BcbenchError(f"{path}: {cause}. Copy it again, or remove it.") from error
    # Cameras often store 8 or 12 bits in 16. Scaling each image by its own range would erase differences between them.
    if is_16_bit and image.max() < 16:
        raise _make_unknown_scale_error(path, "it has 16 bits, but uses at most 12")
    return 255 - image if is_inverted else image


class _UnknownScaleError(ValueError):
    """The pixel values do not determine which value is white."""


def _make_unknown_scale_error(path: Path | str, cause: str) -> BcbenchError:
    return BcbenchError(
        f"{path}: the intensity scale is unknown: {cause}. Convert all images to 8 bits with one scale."
    )


def _has_16_bit_depth(pillow_image: ImageFile.ImageFile) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, so only its decoder's arguments show the depth."""
    return pillow_image.mode.startswith("I") or (pillow_image.format != "BMP" and ";16" in str(pillow_image.tile[:1]))


def _is_white_zero(pillow_image: ImageFile.ImageFile) -> bool:
    """Pillow applies a TIFF's WhiteIsZero interpretation only up to 8 bits."""
    is_deep_tiff = isinstance(pillow_image, TiffImagePlugin.TiffImageFile) and pillow_image.mode.startswith(("I", "F"))
    return is_deep_tiff and pillow_image.getexif().get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0


def _convert_to_rgb(pillow_image: Pillow.Image) -> Image:
    if pillow_image.mode.startswith(("I", "F")):  # `convert` would clip these at 255
        values = np.asarray(pillow_image)
        white_value = 1 if pillow_image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white_value:
            raise _UnknownScaleError(f"its values range from {values.min():g} to {values.max():g}")
        grey = np.rint(values * 255) if pillow_image.mode == "F" else values >> 8
        return np.repeat(grey.astype(np.uint8)[..., None], 3, axis=2)
    if pillow_image.has_transparency_data:
        pillow_image = Pillow.alpha_composite(
            Pillow.new("RGBA", pillow_image.size, "white"), pillow_image.convert("RGBA")
        )
    return np.array(pillow_image if pillow_image.mode == "RGB" else pillow_image.convert("RGB"))
