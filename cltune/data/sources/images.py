"""Decodes pictures of any size and mode into uint8 arrays of one shape."""

import hashlib
import io
import os
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from cltune.data.benchmark import Stored
from cltune.data.cache import cached_images
from cltune.data.labels import quoted
from cltune.data.pixels import converted
from cltune.data.scale import LARGEST_COUNT, OVERSHOOT, white_level
from cltune.errors import DataError, OptionError

# Raise this whenever decoding changes, so that cached pixels are replaced.
DECODER_VERSION = 3
LARGEST_KEPT_SIDE = 256
LARGEST_CHOSEN_SIDE = 224
GREY_MODES = ("1", "L", "LA", "La", "I", "F")

Shape = tuple[int, int, int]
Whites = dict[bool, float]  # the value that means white in deep images of whole numbers, and of fractions
Result = TypeVar("Result")


@dataclass(frozen=True)
class Header:
    width: int
    height: int
    grey: bool
    deep: tuple[float, bool] | None = None  # above 8 bits: the largest value, and whether all are whole


@dataclass(frozen=True)
class Embedded:
    """An image file's content that lies inside another file. where: what messages call it."""

    content: bytes
    where: str

    def __str__(self) -> str:
        return self.where


Picture = Path | Embedded


def load_images(
    pictures: Callable[[], Iterable[Picture]],
    deciding: np.ndarray,
    size: int | None,
    source: object,
    scale: float | None,
) -> tuple[np.ndarray, str, Stored]:
    """The pictures as a memory-mapped (N, C, H, W) array, a hash of it, and how they came.

    deciding: for each, whether it has a say in their shape and scale, as no test image has.
    """
    facts: dict[str, Any] = {}
    count = len(deciding)

    def decode() -> Iterator[np.ndarray]:
        headers = list(_each(_read_header, pictures(), count, "Checking images"))
        shape, white = common_form(headers, deciding, size, scale)
        if deep := [each.deep for each in compress(headers, deciding) if each.deep]:
            facts.update(white=max(white[whole] for _, whole in deep), high=max(deep)[0])
        return _each(lambda path: _read_pixels(path, shape, white), pictures(), count, "Decoding images")

    files = hashlib.sha256(deciding.tobytes())
    for picture in pictures():
        files.update(hashlib.sha256(_content(picture)).digest())
    x, content = cached_images(
        (source, size), (DECODER_VERSION, scale, files.hexdigest()), count, decode, facts
    )
    if facts:
        return x, content, Stored(x.shape[1:], "deep images", 0, facts["high"], False, facts["white"])
    bright = any(x[row].max() > LARGEST_COUNT for row in np.flatnonzero(deciding))
    if (divisor := scale or (255 if bright else 1)) != 255:
        x, content = converted(x, np.float32, divisor), f"{content}/{divisor}"
    return (
        x,
        content,
        Stored(x.shape[1:], "8-bit images", 0, 255 if bright else LARGEST_COUNT, False, divisor),
    )


def common_form(
    headers: Sequence[Header], deciding: np.ndarray, size: int | None, scale: float | None
) -> tuple[Shape, Whites]:
    own = list(compress(headers, deciding))
    # A depth that only the others have still needs a white, which changes none of these.
    return common_shape(own, size), _deep_white(headers, scale) | _deep_white(own, scale)


def _deep_white(headers: Sequence[Header], scale: float | None) -> Whites:
    highs: Whites = {}
    for high, whole in (each.deep for each in headers if each.deep):
        highs[whole] = max(highs.get(whole, 0), high)
    return {whole: scale or (1 if high <= 1 else white_level(high, whole)) for whole, high in highs.items()}


def header(image: Image.Image) -> Header:
    width, height = image.size
    # The base method reads the tags that came with the header. PNG's own would decode the whole image.
    is_sideways = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    if is_sideways and image.format != "TIFF":  # a TIFF's size is upright already
        width, height = height, width
    mode = image.mode.partition(";")[0]
    deep = (float(np.asarray(image).max()), mode == "I") if mode in ("I", "F") else None
    return Header(width, height, mode in GREY_MODES, deep)


def common_shape(headers: Iterable[Header], size: int | None) -> Shape:
    """(C, H, W). Without `size`, small images of one shape keep it, and others become a typical square."""
    found = list(headers)
    channels = 1 if all(each.grey for each in found) else 3
    if size is None:
        shapes = {(each.height, each.width) for each in found}
        if len(shapes) == 1 and max(only := shapes.pop()) <= LARGEST_KEPT_SIDE:
            return (channels, *only)
        size = min(statistics.median_low(min(each.height, each.width) for each in found), LARGEST_CHOSEN_SIDE)
    return channels, size, size


def to_array(image: Image.Image, shape: Shape, white: Whites) -> np.ndarray:
    """Upright, 8 bits deep, on white where transparent, and cut to `shape` from the centre."""
    channels, height, width = shape
    image = _eight_bit(ImageOps.exif_transpose(image) or image, white)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    if image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def _eight_bit(image: Image.Image, white: Whites) -> Image.Image:
    """Pillow's own conversion clips deep images to white instead of scaling them."""
    if image.mode.partition(";")[0] not in ("I", "F"):
        return image
    values, level = np.asarray(image), white[image.mode != "F"]
    if not (values.min() >= 0 and values.max() <= OVERSHOOT * level):
        raise ValueError(
            f"values run from {values.min()} to {values.max()}, outside 0 to {level:g}; see data.scale"
        )
    return Image.fromarray((values * (255 / level)).round().clip(max=255).astype(np.uint8))


def _read_header(path: Picture) -> Header:
    with _opened(path) as image:
        return header(image)


def _read_pixels(path: Picture, shape: Shape, white: Whites) -> np.ndarray:
    with _opened(path) as image:
        # JPEG decodes several times faster at a reduced scale. Twice the target keeps the result sharp.
        image.draft(None, (2 * max(shape[1:]),) * 2)
        return to_array(image, shape, white)


@contextmanager
def _opened(path: Picture) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps uncompressed files into memory, which scrambles a rotated TIFF.
        with (
            path.open("rb") if isinstance(path, Path) else io.BytesIO(path.content) as file,
            Image.open(file) as image,
        ):
            yield image
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise _unreadable(path, error) from None


def _content(picture: Picture) -> bytes:
    try:
        return picture.read_bytes() if isinstance(picture, Path) else picture.content
    except OSError as error:
        raise _unreadable(picture, error) from None


def _unreadable(path: Picture, error: Exception) -> OptionError:
    cause = (
        "damaged, or a format that Pillow lacks" if isinstance(error, Image.UnidentifiedImageError) else error
    )
    return DataError(f"cannot read the image {path} ({cause}). Replace or remove it.")


def _each(
    read: Callable[[Picture], Result], pictures: Iterable[Picture], count: int, title: str
) -> Iterator[Result]:
    """`read` of every picture, in order. Goes on after a failure, so that one message names them all."""

    def attempt(path: Picture) -> Result | OptionError:
        try:
            return read(path)
        except OptionError as error:
            return error

    from tqdm import tqdm  # here, so that the trainer runs without it

    failures: dict[str, OptionError] = {}
    remaining = iter(pictures)
    with (
        ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool,
        tqdm(desc=title, total=count, unit="image", delay=2, leave=False, disable=None) as progress,
    ):
        # In blocks, or finished images would pile up in memory ahead of a slow disk.
        while block := list(islice(remaining, 128)):
            for path, result in zip(block, pool.map(attempt, block), strict=True):
                if isinstance(result, OptionError):
                    failures[str(path)] = result
                elif not failures:
                    yield result
            progress.update(len(block))
    if failures:
        first, *others = failures
        also = f" The same goes for {quoted(others, 20)}." if others else ""
        raise DataError(failures[first].cause + also)
