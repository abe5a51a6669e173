"""Image formats, CSV and raw bytes."""

from __future__ import annotations

from typing import Any

from flowgraph.formats.tensorflow.attributes import dtype_of
from flowgraph.formats.tensorflow.site import Site
from flowgraph.formats.tensorflow.table import translates
from flowgraph.formats.tensorflow.translations.elementwise import bitcast
from flowgraph.ir.errors import BuildError
from flowgraph.ir.graph import Value
from flowgraph.ops.common import choice


@translates("DecodeBmp DecodePng DecodeJpeg", "first")
@translates("DecodeGif", "all")
@translates("DecodeImage", "gif")
def _decode_image(
    frames: str, t: Site, contents: Value, *, channels: int = 0, dtype: str = "uint8", expand_animations: bool = True,
    ratio: int = 1, fancy_upscaling: bool = True, dct_method: str = "",
) -> Any:  # fmt: skip
    """Each of these reads every format. A JPEG always gets the accurate `dct_method`."""
    if dtype != "uint8" or ratio != 1 or not fancy_upscaling:
        raise BuildError("only uint8 pixels, at full size and with `fancy_upscaling`, are supported")
    return t.op("flowgraph.DecodeImage", contents, channels=channels, frames=frames if expand_animations else "first")


@translates("EncodePng")
def _encode_png(t: Site, pixels: Value, *, compression: int = -1) -> Any:
    return t.op("flowgraph.EncodePng", pixels, compression=compression)


@translates("EncodeJpeg")
def _encode_jpeg(
    t: Site, pixels: Value, *, format: str = "", quality: int = 95, progressive: bool = False,
    optimize_size: bool = False, chroma_downsampling: bool = True, density_unit: str = "in", x_density: int = 300,
    y_density: int = 300, xmp_metadata: str = "",
) -> Any:  # fmt: skip
    """A `format` only repeats the number of channels."""
    per_inch = choice("density_unit", density_unit, {"in": 1.0, "cm": 2.54})
    options = {"progressive": progressive, "optimize": optimize_size, "subsample": chroma_downsampling}
    dpi = [x_density * per_inch, y_density * per_inch]
    return t.op("flowgraph.EncodeJpeg", pixels, quality, dpi=dpi, xmp=xmp_metadata, **options)


translates("EncodeJpegVariableQuality")(lambda t, pixels, quality: t.op("flowgraph.EncodeJpeg", pixels, quality))


@translates("DecodeCSV", counted_by="OUT_TYPE")
def _decode_csv(
    t: Site, records: Value, *defaults: Value, field_delim: str = ",", use_quote_delim: bool = True, na_value: str = "",
    select_cols: tuple[int, ...] = (),
) -> Any:  # fmt: skip
    options = {"delimiter": field_delim, "quotes": use_quote_delim, "missing": na_value, "selected": select_cols}
    return t.op("flowgraph.DecodeCsv", records, *defaults, outputs=len(defaults), **options)


@translates("DecodeRaw")
def _decode_raw(t: Site, strings: Value, *, out_type: str, little_endian: bool = True) -> Any:
    octets, width = t.op("flowgraph.StringBytes", strings), dtype_of(out_type).itemsize
    if width > 1:
        octets = t.reshape(octets, t.sizes(strings), t.size(octets, -1) // width, width)
        octets = octets if little_endian else t.op("Gather", octets, list(range(width))[::-1], axis=-1)
    return bitcast(t, octets, type=out_type)
