"""Tensors from the bytes of files, and back: images, rows of CSV, and raw numbers."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowgraph.ir.arrays import Array, bytes_of, string_of
from flowgraph.ir.dtypes import STRING, kind_of
from flowgraph.ir.graph import Node
from flowgraph.ir.types import Type
from flowgraph.ops.common import choice
from flowgraph.ops.families.nn_common import tensor
from flowgraph.ops.registry import kernel
from flowgraph.ops.signatures import INTEGERS, STRINGS, own_op

_BYTE = np.dtype(np.uint8)
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# How much red, green and blue weigh in the grey of TensorFlow's PNG decoder, out of 2^15.
_GREY = np.array([9797, 19234, 3737])


def _opened(data: bytes, formats: Sequence[str]) -> Any:
    """Only the formats that are named, since Pillow reads some others by running a program."""
    from PIL import Image, UnidentifiedImageError

    try:
        return Image.open(io.BytesIO(data), formats=tuple(formats))
    except UnidentifiedImageError:
        raise ValueError(f"the bytes are not an image in one of the formats {', '.join(formats)}") from None


def _in_mode(image: Any, mode: str) -> Array:
    """The pixels as [height, width, channels]."""
    from PIL import Image

    if image.mode.startswith("I"):
        # Pillow would clip 16 bits of grey.
        image = Image.fromarray((np.asarray(image) >> 8).astype(_BYTE))
    return np.atleast_3d(np.array(image.convert(mode)))


@kernel("ImageDecoder")
def image_decoder(data: Array, *, pixel_format: str) -> Array:
    mode = choice("pixel_format", pixel_format, {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"})
    try:
        pixels = _in_mode(_opened(data.tobytes(), ["BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM"]), mode)
    except (OSError, SyntaxError, ValueError):
        # ONNX asks for an empty matrix.
        return np.empty((0, 0, len(mode)), _BYTE)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels


def _pixels(image: Any, channels: int) -> Array:
    is_grey = image.mode in ("1", "L", "LA") or image.mode.startswith("I")
    has_alpha = image.mode.endswith("A") or (image.mode == "P" and image.has_transparency_data)
    channels = channels or (3 if image.format == "GIF" else (1 if is_grey else 3) + has_alpha)
    if channels == 1:
        # A JPEG has its grey as a channel.
        image.draft("L", None)
    if channels > 2 or is_grey or image.format == "JPEG":
        return _in_mode(image, _MODES[channels])
    colours = _in_mode(image, "RGBA")
    return np.dstack([(colours[..., :3] @ _GREY >> 15).astype(_BYTE), colours[..., 3]])[..., :channels]


def _image_type(node: Node) -> list[Type]:
    shape = (None, None, node.attributes["channels"] or None)
    return [
        tensor(_BYTE, choice("frames", node.attributes["frames"], {"first": shape, "all": (None, *shape), "gif": None}))
    ]


@own_op("DecodeImage", "contents: S -> pixels", _image_type, S=STRINGS)
def decode_image(contents: Array, *, channels: int = 0, frames: str = "first") -> Array:
    """A BMP, GIF, JPEG or PNG as [height, width, channels]. 0 channels are as many as the file has.

    With `frames` "all", or "gif" if it is one, there is a first axis for the frames.
    """
    from PIL import ImageSequence

    choice("channels", channels, {0: "", **_MODES})
    image = _opened(bytes_of(contents.item()), ["BMP", "GIF", "JPEG", "PNG"])
    if frames != "first" and image.format == "GIF":
        return np.stack([_pixels(frame, channels) for frame in ImageSequence.Iterator(image)])
    return _pixels(image, channels)[None if frames == "all" else ...]


def _encoded(pixels: Array, kind: str, **options: Any) -> str:
    from PIL import Image

    if pixels.ndim != 3 or pixels.shape[2] not in _MODES:
        raise ValueError("an image must have the shape [height, width, channels], with 1 to 4 channels")
    image = Image.frombytes(_MODES[pixels.shape[2]], pixels.shape[1::-1], pixels.tobytes())
    image.save(stream := io.BytesIO(), kind, **options)
    return string_of(stream.getvalue())


def _stack_type(node: Node) -> list[Type]:
    shape = node.input(0).static_shape
    return [tensor(STRING, None if shape is None else shape[:-3])]


@own_op("EncodePng", "pixels: B -> contents", _stack_type, B=frozenset({"uint8"}))
def encode_png(pixels: Array, *, compression: int = -1) -> Array:
    """A PNG file for each image in the last three axes."""
    files = [_encoded(pixels[at], "PNG", compress_level=compression) for at in np.ndindex(pixels.shape[:-3])]
    return np.array(files, STRING).reshape(pixels.shape[:-3])


@own_op("EncodeJpeg", "pixels: B, quality: I -> contents", _stack_type, B=frozenset({"uint8"}), I=INTEGERS)
def encode_jpeg(
    pixels: Array, quality: Array, *, progressive: int = 0, optimize: int = 0, subsample: int = 1,
    dpi: tuple[float, ...] = (300.0, 300.0), xmp: str = "",
) -> Array:  # fmt: skip
    """A JPEG file of a grey or an RGB image."""
    if not 0 <= quality.item() <= 100:
        raise ValueError(f"the quality is {quality}, but must be from 0 to 100")
    options = {"progressive": progressive, "optimize": optimize, "dpi": dpi, "xmp": bytes_of(xmp)}
    halved = 2 * (bool(subsample) and pixels.shape[-1:] == (3,))
    return np.array(_encoded(pixels, "JPEG", quality=quality.item(), subsampling=halved, **options), STRING)


def _column_types(node: Node) -> list[Type]:
    records, *defaults = node.wired_inputs()
    return [tensor(each.dtype, records.static_shape) for each in defaults]


def _column(cells: Sequence[str], default: Array, missing: str) -> Array:
    if default.size > 1 or (not default.size and not {"", missing}.isdisjoint(cells)):
        raise ValueError(f"a column needs one default, or none if no field is missing, but has {default.size}")
    parse = {"int": int, "float": float, "string": str}[kind_of(default.dtype)]
    return np.array([default.item() if each in ("", missing) else parse(each) for each in cells], default.dtype)


@own_op("DecodeCsv", "records: S, defaults* -> columns*", _column_types, S=STRINGS)
def decode_csv(
    records: Array, *defaults: Array, delimiter: str = ",", quotes: int = 1, missing: str = "",
    selected: tuple[int, ...] = (),
) -> tuple[Array, ...]:  # fmt: skip
    """The columns of rows of CSV, or the `selected` ones, each with the dtype of its default."""
    rows = []
    for record in records.flat:
        row = next(csv.reader([record], delimiter=delimiter, quoting=0 if quotes else csv.QUOTE_NONE, strict=True))
        rows.append([row[place] for place in selected if place < len(row)] if selected else row)
        if len(rows[-1]) != len(defaults):
            raise ValueError(f"the record {record!r:.80} has {len(rows[-1])} of the {len(defaults)} fields")
    columns = [_column([row[place] for row in rows], each, missing) for place, each in enumerate(defaults)]
    return tuple(each.reshape(records.shape) for each in columns)


def _bytes_type(node: Node) -> list[Type]:
    shape = node.input(0).static_shape
    return [tensor(_BYTE, None if shape is None else (*shape, None))]


@own_op("StringBytes", "strings: S -> bytes", _bytes_type, S=STRINGS)
def string_bytes(strings: Array) -> Array:
    """The bytes of equally long strings, on a new last axis."""
    rows = list(map(bytes_of, strings.flat))
    if len(lengths := set(map(len, rows))) > 1:
        raise ValueError(f"the strings must be equally long, but have from {min(lengths)} to {max(lengths)} bytes")
    return np.frombuffer(bytearray().join(rows), _BYTE).reshape(*strings.shape, max(lengths, default=0))
