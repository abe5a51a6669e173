"""What a library says when a run fails. A message is a template, whose gaps the library fills with numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from flowgraph.capi.table import Code
from flowgraph.compiler.llvm.emit import Pointer, Register, Routine
from flowgraph.compiler.llvm.runtime import ARRAY_WORDS, RANK, SHAPE
from flowgraph.compiler.sites import (
    Crossing,
    Dense,
    Exhausted,
    Failure,
    Flagged,
    Given,
    ListParts,
    Passed,
    Site,
    Sketch,
    Stray,
)
from flowgraph.exec.limits import describe_token
from flowgraph.ir.dtypes import name_of

# A longer message is cut.
MOST_BYTES = 2048
NO_MEMORY = "there is not enough memory"
# UTF-8 has neither byte. Each is followed by a position, in 16 bits.
_NUMBER, _SHAPE = 0xFF, 0xFE
_GAP = re.compile("\0(\\d+):(\\d+)\0")
_MOST_SHOWN = 16


def number(position: int) -> str:
    """The gap for one of the numbers that come with the message."""
    return f"\0{_NUMBER}:{position}\0"


def shape(position: int) -> str:
    """The gap for the shape of one of the arrays that come with it."""
    return f"[\0{_SHAPE}:{position}\0]"


def without_numbers(template: str) -> str:
    return _GAP.sub("?", template)


def encoded(template: str) -> bytes:
    parts = _GAP.split(template)
    texts = [each.replace("\0", "\\0").encode(errors="backslashreplace") for each in parts[::3]]
    gaps = [bytes([int(kind)]) + int(at).to_bytes(2, "little") for kind, at in zip(parts[1::3], parts[2::3])]
    return b"".join(text + gap for text, gap in zip(texts, [*gaps, b"\0"]))


def of_site(site: Site) -> tuple[Code, str]:
    """For a look at the limits, the code is OK and the text is the end of a sentence."""
    loops = reversed(list(enumerate(site.frames)))
    where = "".join(f" in iteration {number(at)} of frame {frame!r}" for at, frame in loops)
    if isinstance(site, Exhausted):
        return Code.RESOURCE_EXHAUSTED, f"{site.node or 'The run'} failed: {NO_MEMORY}."
    if isinstance(site, Stray):
        return Code.INVALID_ARGUMENT, f"{site.node} has a dead or doubled token{where}. `flowgraph run` tells why."
    if not isinstance(site, Failure):
        return Code.OK, f"{where}."
    arrays = iter(range(1 << 16))
    given = ", ".join(_operand(each, arrays) for each in site.operands)
    reason = "its operands do not fit together, or an index or a size in them is out of range"
    if site.message is not None:
        reason = site.message.replace("\0", "\\0").format(*map(_entry, site.numbers)).strip().rstrip(".")
    code = Code.RESOURCE_EXHAUSTED if reason == NO_MEMORY else Code.INVALID_ARGUMENT
    return code, f"{site.step.culprit} failed{where}{f', given {given}' * bool(given)}: {reason}."


def _entry(entry: int | Passed) -> str:
    return number(entry.position) if isinstance(entry, Passed) else str(entry)


def _list(entries: Iterable[int | Passed]) -> str:
    return f"[{', '.join(map(_entry, entries))}]"


def _operand(operand: Sketch | Crossing | None, arrays: Iterator[int]) -> str:
    """Takes the positions of as many arrays as stand for it."""
    match operand:
        case Sketch(dtype, sizes, elements):
            if isinstance(elements, np.ndarray):
                is_short = dtype.kind in "iu" and elements.size <= _MOST_SHOWN
                elements = tuple(elements.ravel().tolist()) if is_short else None
            return name_of(dtype) + _list(sizes) + (f" holding {_list(elements)}" if elements else "")
        case Dense(dtype):
            return name_of(dtype) + shape(next(arrays))
        case Given(value):
            return describe_token(value)
        case Flagged(element):
            next(arrays)
            return f"an optional of {_operand(element, arrays)}"
        case ListParts():
            for _ in range(1 if operand.shape is None else 3):
                next(arrays)
    return "a list"


def _put(f: Routine, text: Pointer, byte: Register | int) -> None:
    """`text` is a length in one word, and then the bytes."""
    with f.when((length := text[0]) < MOST_BYTES - 1):
        end = (text + 1).of("i8") + length
        end[0], end[1], text[0] = byte, 0, length + 1


def _digits(attributes: str) -> tuple[str, Mapping[str, str]]:
    f = Routine("digits", attributes)
    text, value, power = f.pointer("i64"), f.parameter("i64"), f.variable("i64")
    with f.when(value < 0):
        _put(f, text, ord("-"))
    size = (value < 0).where(0 - value, value)
    power.set(f.number(1))
    for _ in f.repeat(lambda: (size // power.get()).instruction("icmp uge", 10)):
        power.set(power.get() * 10)
    for _ in f.repeat(lambda: power.get() > 0):
        _put(f, text, (size // power.get() % 10 + ord("0")).convert("trunc", "i8"))
        power.set(power.get() // 10)
    return f.finish()


def append(attributes: str) -> tuple[str, Mapping[str, str]]:
    """`void append(text, template, numbers, arrays)`"""
    f = Routine("append", attributes)
    text, template, numbers, arrays = f.pointer("i64"), f.pointer("i8"), f.pointer("i64"), f.pointer("i64")
    at, digits = f.variable("i64"), f.use(_digits(attributes))
    at.set(f.number(0))
    for _ in f.repeat(lambda: template[at.get()].differs(0)):
        byte = template[at.get()]
        for is_gap in f.either(byte.instruction("icmp uge", _SHAPE)):
            if not is_gap:
                _put(f, text, byte)
                continue
            position = (template + at.get() + 1).of("i16").load().convert("zext", "i64")
            at.set(at.get() + 2)
            with f.when(byte.equals(_NUMBER)):
                f.call(digits, "void", text, numbers[position])
            array = arrays + position * ARRAY_WORDS
            with f.when(byte.equals(_SHAPE)):
                for axis in f.loop(array[RANK]):
                    with f.when(axis > 0):
                        _put(f, text, ord(","))
                        _put(f, text, ord(" "))
                    f.call(digits, "void", text, array[SHAPE].pointer("i64")[axis])
        at.set(at.get() + 1)
    return f.finish()
