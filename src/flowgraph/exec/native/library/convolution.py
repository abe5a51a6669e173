"""Conv. The windows are laid out as columns, as many at a time as fit the cache, and multiplied by the filters."""

from __future__ import annotations

import math
from collections.abc import Sequence

from flowgraph.exec.native.library.routine import Routine, Spec
from flowgraph.exec.native.library.tiles import Matrix, Result, multiply
from flowgraph.exec.native.library.writer import MOST_WORK, Writer, all_one_float, even_size, strides_of
from flowgraph.ir.graph import Node
from flowgraph.ops.families.sliding import slides_over

# Beyond so many multiply-adds for one group of one image, BLAS and its threads are faster.
_LARGEST = 2**25
# In elements: the columns that are laid out at once, and the most memory to take for them or for padding.
_BLOCK = 2**15
_MOST_SCRATCH = 2**22


def conv(node: Node, inputs: Sequence[Spec | None], used: Sequence[bool]) -> Routine | None:
    x, w, bias = (*inputs, None)[:3]
    if not (x and w and all_one_float(x, w, bias)) or 0 in (*x.shape, *w.shape):
        return None
    try:
        slides = slides_over(x.shape[2:], w.shape[2:], node.attributes)
    except ValueError:
        return None
    (images, all_channels, *sizes), (all_filters, channels, *taps) = x.shape, w.shape
    groups = node.attributes["group"]
    if all_channels != channels * groups or all_filters % groups or (bias and bias.shape != (all_filters,)):
        return None
    if 0 in (stops := [slide.stops for slide in slides]):
        return None
    padded_shape = [channels, *(slide.before + size + slide.after for slide, size in zip(slides, sizes))]
    filters, depth, line = all_filters // groups, channels * math.prod(taps), math.prod(stops[1:])
    positions = stops[0] * line
    work = filters * depth * positions
    cost = images * groups * (work + 8 * (depth * positions + math.prod(padded_shape)))
    if work > _LARGEST or cost > MOST_WORK or max(math.prod(padded_shape), depth * line) > _MOST_SCRATCH:
        return None

    f = Writer("conv", x.dtype, inputs, [Spec(x.dtype, (images, all_filters, *stops))])
    channel_stride, *axis_strides = padded_strides = strides_of(padded_shape)
    padded = None
    if padded_shape[1:] != sizes:
        padded = f.scratch(math.prod(padded_shape))
        f.fill(padded, math.prod(padded_shape))
    lines = even_size(stops[0], max(_BLOCK // depth, 4 * f.lanes) // line)
    window_shape = [channels, *taps, lines, *stops[1:]]
    # A step along an axis of one position is never taken, and may be too large for an index.
    tap_strides = [slide.dilation * stride * (slide.taps > 1) for slide, stride in zip(slides, axis_strides)]
    stop_strides = [slide.stride * stride * (slide.stops > 1) for slide, stride in zip(slides, axis_strides)]
    for part in f.loop(images * groups):
        group, image = part % groups, f.inputs[0] + part * (channels * math.prod(sizes))
        if padded:
            corner = padded + sum(slide.before * stride for slide, stride in zip(slides, axis_strides))
            f.copy([channels, *sizes], image, strides_of([channels, *sizes]), corner, padded_strides)
            image = padded
        for first, _ in f.windows(stops[0], lines):
            if math.prod(taps) == 1 and stops == padded_shape[1:]:
                columns = Matrix(image + first * line, depth, lines * line, positions)
            else:
                columns = Matrix(f.scratch(math.prod(window_shape)), depth, lines * line, lines * line)
                strides = [channel_stride, *tap_strides, *stop_strides]
                f.copy(
                    window_shape, image + first * stop_strides[0], strides, columns.pointer, strides_of(window_shape)
                )
            y = Matrix(f.outputs[0] + (part * filters * positions + first * line), filters, lines * line, positions)
            addend = Matrix(f.inputs[2] + group * filters, filters, lines * line, 1, 0) if bias else None
            multiply(f, Matrix.of_stack(f.inputs[1], filters, depth, group, w.constant), columns, Result(y, addend))
    return f.routine(cost // f.lanes)
