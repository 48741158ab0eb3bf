"""The settings of a dataset's `preprocess` block, and their lazy application to one image."""

import shutil
import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from bcbench.core.arrays import Array, Image
from bcbench.core.component import Component
from bcbench.core.errors import BcbenchError, SettingError
from bcbench.core.settings import SpecPath
from bcbench.core.user_files import hash_file
from bcbench.preprocess.augment import Augment
from bcbench.preprocess.tiles import Tiles

if TYPE_CHECKING:
    from bcbench.preprocess.stain import StainEstimate

MAX_IMAGE_SIDE = 16_384


def _parse_size(raw_value: object) -> object:
    """Convert a number, or a string such as `640x480`, to a list of side lengths."""
    if isinstance(raw_value, float) and not raw_value.is_integer():
        raise ValueError(f"a size is an integer number of pixels. To resize by a factor, write `scale: {raw_value}`.")
    if isinstance(raw_value, str):
        return raw_value.lower().split("x")
    return raw_value if isinstance(raw_value, list | tuple) else [raw_value]


ImageSize = Annotated[
    list[Annotated[int, Field(ge=8, le=MAX_IMAGE_SIDE)]],
    Field(min_length=1, max_length=2),
    BeforeValidator(_parse_size),
]


class Preprocess(Component):
    """The steps applied to each image before feature extraction: resizing, stain normalisation, tiling, augmentation.

    Each step depends only on that image, and runs only when its pixels are needed.
    """

    libraries: ClassVar[tuple[str, ...]] = ("cv2", "numba")

    resize: ImageSize | None = Field(None, description="`[width, height]`, or the length of the shorter side.")
    scale: float = Field(1.0, gt=0, le=8, description="Resize by this factor, instead of to `resize`.")
    stain: Literal["none", "macenko", "reinhard"] | None = Field(None, description="Normalise each image's stains.")
    stain_reference: SpecPath | None = Field(
        None, description="An image with the colours to normalise to, instead of the default reference."
    )
    tiles: Tiles | None = Field(None, description="Divide each image into tiles, which inherit its label.")
    augment: Augment | None = Field(None, description="Add augmented copies of the training rows.")

    @model_validator(mode="after")
    def _validate_related_settings(self) -> Self:
        if self.resize and self.scale != 1:
            raise SettingError("`resize` and `scale` both set the size. Keep one.", "scale")
        if self.stain_reference and not self.normalises_stains:
            raise SettingError("this requires `stain: macenko` or `stain: reinhard`.", "stain_reference")
        if self.stain_reference and not self.stain_reference.is_file():
            raise SettingError(f"there is no file {self.stain_reference}. Check the path.", "stain_reference")
        return self

    @property
    def is_tiled(self) -> bool:
        return self.tiles is not None

    @property
    def copy_count(self) -> int:
        """The number of versions of each tile: the original and its augmented copies."""
        return 1 + (self.augment.copies if self.augment else 0)

    @property
    def normalises_stains(self) -> bool:
        return self.stain not in (None, "none")

    def tile_image(self, image: Image, seed: int) -> TiledImage:
        """Return the tiles of the RGB `image`, which are computed on demand. `seed` determines their augmentation."""
        return TiledImage(self, image, seed)

    def get_cache_key_fields(self) -> dict[str, Any]:
        reference_hash = hash_file(self.stain_reference) if self.stain_reference else None
        return super().get_cache_key_fields() | {"stain_reference": reference_hash}

    def hash_external_files(self) -> dict[str, str]:
        return {self.stain_reference.name: hash_file(self.stain_reference)} if self.stain_reference else {}

    def validate_settings(self) -> None:
        if self.tiles and self.tiles.background == 1 and self.tiles.white != Tiles.model_fields["white"].default:
            raise SettingError("this takes effect only with a `background` below 1. Remove it.", "tiles", "white")

    def check_environment(self) -> None:
        if self.stain_reference:
            self.load_reference_stains()

    def bundle_assets(self, directory: Path) -> Self:
        if self.stain_reference is None:
            return self
        directory.mkdir(parents=True)
        bundled_path = shutil.copyfile(self.stain_reference, directory / "reference")
        return self.model_copy(update={"stain_reference": bundled_path})

    def load_reference_stains(self) -> StainEstimate:
        """Return the stains that images are normalised to: those of `stain_reference`, or the method's default."""
        from bcbench.preprocess.stain import STAIN_METHODS

        if self.stain_reference is None:
            return STAIN_METHODS[str(self.stain)].get_default_reference()
        return _estimate_file_stains(self.stain_reference, self.stain_reference.stat().st_mtime_ns, self.stain)

    def make_demo_version(self) -> Self:
        changes: dict[str, Any] = {}
        if self.tiles:
            stride = min(max(64 * self.tiles.effective_stride // self.tiles.size, 32), 64)
            tiles = self.tiles.model_copy(update={"size": 64, "stride": stride})
            changes |= {"resize": [128, 96], "scale": 1.0, "tiles": tiles}
        if self.augment:
            changes["augment"] = self.augment.model_copy(update={"copies": min(self.augment.copies, 1)})
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class TiledImage:
    """The tiles of one image. Each property is computed on first access."""

    preprocess: Preprocess
    original: Image
    seed: int

    @cached_property
    def size(self) -> tuple[int, int]:
        """The width and height after resizing."""
        resize = self.preprocess.resize
        if resize and len(resize) == 2:
            return resize[0], resize[1]
        height, width = self.original.shape[:2]
        scale = resize[0] / min(width, height) if resize else self.preprocess.scale
        new_width = max(round(width * scale), 1)
        new_height = max(round(height * scale), 1)
        if scale > 1 and max(new_width, new_height) > MAX_IMAGE_SIDE:
            raise BcbenchError(
                f"`preprocess` would enlarge a {width}x{height} image to {new_width}x{new_height}, and the limit is "
                f"{MAX_IMAGE_SIDE:,} pixels per side. Write `resize: [width, height]`."
            )
        return new_width, new_height

    @cached_property
    def image(self) -> Image:
        """The resized image, before stain normalisation."""
        height, width = self.original.shape[:2]
        if self.size == (width, height):
            return self.original
        import cv2

        # One axis may shrink while the other grows, so shrink by area averaging first, and then enlarge.
        shrunk_size = min(self.size[0], width), min(self.size[1], height)
        shrunk = cv2.resize(np.ascontiguousarray(self.original), shrunk_size, interpolation=cv2.INTER_AREA)
        return cv2.resize(shrunk, self.size, interpolation=cv2.INTER_CUBIC)

    @cached_property
    def boxes(self) -> Array:
        """A row of (x, y, width, height) for each tile of the resized image. There is always at least one."""
        tiles = self.preprocess.tiles
        if tiles and tiles.background < 1:
            return tiles.drop_background_tiles(self.image, self._grid_boxes)
        return self._grid_boxes

    @property
    def dropped_tile_count(self) -> int:
        """The number of tiles dropped as background."""
        return len(self._grid_boxes) - len(self.boxes)

    @property
    def is_unnormalized(self) -> bool:
        """Whether stain normalisation was requested but skipped, because the stains could not be estimated."""
        return self.preprocess.normalises_stains and self._stain_estimate is None

    def get_tile(self, tile_index: int, copy_index: int) -> Image:
        """Return the tile at `boxes[tile_index]` as extractors receive it. `copy_index` 0 is not augmented."""
        augment = self.preprocess.augment
        box = self.boxes[tile_index]
        if copy_index == 0 or augment is None:
            x, y, width, height = box
            return self._normalise_tile(np.ascontiguousarray(self.image[y : y + height, x : x + width]))
        # The checksum gives different images different augmentations, even if their seeds are equal.
        checksum = zlib.crc32(self.original[::16, ::16].tobytes())
        rng = np.random.default_rng([self.seed, checksum, tile_index, copy_index])
        tile = self._normalise_tile(augment.warp_tile(self.image, box, rng))
        if augment.stain:
            from bcbench.preprocess.stain import jitter_stains

            tile = jitter_stains(tile, augment.stain, rng)
        return tile

    @cached_property
    def _grid_boxes(self) -> Array:
        """Like `boxes`, but including the background tiles."""
        tiles = self.preprocess.tiles
        return tiles.make_grid(*self.size) if tiles else np.array([[0, 0, *self.size]])

    @cached_property
    def _stain_estimate(self) -> StainEstimate | None:
        if not self.preprocess.normalises_stains:
            return None
        from bcbench.preprocess.stain import STAIN_METHODS

        return STAIN_METHODS[str(self.preprocess.stain)].estimate(self.image)

    def _normalise_tile(self, tile: Image) -> Image:
        if self._stain_estimate is None:
            return tile
        # Both estimates come from the method `preprocess.stain`, so they have the same class.
        return self._stain_estimate.normalise(tile, self.preprocess.load_reference_stains())  # type: ignore[arg-type]


@lru_cache(maxsize=8)
def _estimate_file_stains(path: Path, mtime_ns: int, method: str) -> StainEstimate:
    """`mtime_ns` is only part of the cache key, so that a modified file is read again."""
    from bcbench.datasets.pixels import read_image
    from bcbench.preprocess.stain import STAIN_METHODS

    estimate = STAIN_METHODS[method].estimate(read_image(path))
    if estimate is None:
        raise BcbenchError(
            f"{path}: no stains can be measured in this image with `stain: {method}`. "
            "Set `stain_reference` to an image that is mostly tissue."
        )
    return estimate
