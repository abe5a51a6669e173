"""A library's declarations in C and in Pascal. They are ASCII, and whatever a model's names hold stays text in them."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flowgraph.capi.generate import c_constants, pascal_constants
from flowgraph.standalone.ports import ArrayPort
from flowgraph.standalone.translation import Translated


class Declaration(NamedTuple):
    stem: str
    # Each is a name and a type.
    parameters: str
    result: str
    doc: str


FUNCTIONS = (
    Declaration("new", "", "session", "A session, or NULL if there is no memory. It serves one thread at a time."),
    Declaration("free", "session: session", "", "Frees a session and its outputs. NULL is ignored."),
    Declaration(
        "run", "session: session, inputs: inputs, outputs: outputs", "int32",
        "Takes the inputs and fills in the outputs, in the order listed above. Returns FG_OK or another status. The "
        "outputs belong to the session, and last until another run has succeeded, so they may be its inputs. A run "
        "that fails changes no variable.",
    ),
    Declaration("error", "session: viewed", "text", "Why the last run failed, in UTF-8. It is empty after a success."),
    Declaration("reset", "session: session", "", "Starts the variables and the random numbers afresh."),
    Declaration(
        "set_threads", "session: session, threads: int32", "",
        "How many threads may share a large step. 0, the default, is one for each core.",
    ),
    Declaration(
        "set_limits", "session: session, timeout: double, max_iterations: int64", "",
        "The seconds that a run may take, and the trips that one loop may make. 0, the default, is no limit.",
    ),
    Declaration(
        "cancel", "session: session", "",
        "Stops the run in progress or, if that ends first, the next. Any thread or signal handler may call it.",
    ),
    Declaration("input_count", "", "int32", "The number of inputs."),
    Declaration("input", "index: int32", "port", "What an input must be, or NULL if there is no such input."),
    Declaration("output_count", "", "int32", "The number of outputs."),
    Declaration("output", "index: int32", "port", "What an output is, or NULL if there is no such output."),
)  # fmt: skip

_TYPES = {
    "": ("void ", ""),
    "session": ("{name}_session *", "P{name}_session"),
    "viewed": ("const {name}_session *", "P{name}_session"),
    "inputs": ("const fg_array *", "Pfg_array"),
    "outputs": ("fg_array *", "Pfg_array"),
    "port": ("const fg_port *", "Pfg_port"),
    "text": ("const char *", "PAnsiChar"),
    "int32": ("int32_t ", "Int32"),
    "int64": ("int64_t ", "Int64"),
    "double": ("double ", "Double"),
}
_ARRAY = "A dense array in row-major order. Its dtype is a constant such as FG_FLOAT32."
_PORT = "An input or an output. A size of -1 may differ from run to run."
_LABELS = "The classes of output {}. Its columns are in this order, and a label that was text is a position here."

_C_TYPES = f"""\
#ifndef FG_ARRAY
#define FG_ARRAY
/* {_ARRAY} */
typedef struct {{ int32_t dtype, rank; const int64_t *shape; void *data; }} fg_array;
/* {_PORT} */
typedef struct {{ const char *name; int32_t dtype, rank; const int64_t *shape; }} fg_port;
#endif
"""
_PASCAL_TYPES = f"""\
  {{ {_ARRAY} }}
  fg_array = record dtype, rank: Int32; shape: PInt64; data: Pointer; end;
  Pfg_array = ^fg_array;
  {{ {_PORT} }}
  fg_port = record name: PAnsiChar; dtype, rank: Int32; shape: PInt64; end;
  Pfg_port = ^fg_port;"""


def c_header(name: str, model: Translated) -> str:
    def spelled(type_: str) -> str:
        return _TYPES[type_][0].format(name=name)

    lines = [
        f"/* {_summary(model)} */",
        f"#ifndef FG_MODEL_{name}\n#define FG_MODEL_{name}\n\n#include <stdint.h>\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        c_constants(),
        _C_TYPES,
        f"typedef struct {name}_session {name}_session;\n",
    ]
    for each in FUNCTIONS:
        parameters = ", ".join(spelled(type_) + own for own, type_ in _parameters(each)) or "void"
        lines.append(f"/* {_wrapped(each.doc)} */\n{spelled(each.result)}{name}_{each.stem}({parameters});\n")
    for position, labels in _labels(model):
        type_ = "char *const" if isinstance(labels[0], str) else "int64_t"
        listed = ", ".join(_c_string(each) if isinstance(each, str) else str(each) for each in labels)
        lines += [
            f"/* {_LABELS.format(position)} */",
            f"static const {type_} {name}_labels_{position}[{len(labels)}] = {{{listed}}};\n",
        ]
    return "\n".join([*lines, "#ifdef __cplusplus\n}\n#endif\n\n#endif\n"])


def pascal_unit(name: str, model: Translated, file: str) -> str:
    def spelled(type_: str) -> str:
        return _TYPES[type_][1].format(name=name)

    is_dll = file.endswith(".dll")
    links = f"{{$link {file}}}\n{{$ifdef linux}}{{$linklib c}}{{$linklib m}}{{$linklib pthread}}{{$endif}}\n"
    lines = [
        f"{{ {_summary(model)} }}",
        f"unit &{name};\n\n{{$mode objfpc}}{{$packrecords c}}\n{'' if is_dll else links}\ninterface\n\nconst",
        pascal_constants(),
    ]
    for position, labels in _labels(model):
        type_ = "PAnsiChar" if isinstance(labels[0], str) else "Int64"
        listed = ",\n    ".join(_pascal_string(each) if isinstance(each, str) else str(each) for each in labels)
        lines += [
            f"  {{ {_LABELS.format(position)} }}",
            f"  {name}_labels_{position}: array[0..{len(labels) - 1}] of {type_} = (\n    {listed});\n",
        ]
    lines.append(f"type\n{_PASCAL_TYPES}\n  {name}_session = record end;\n  P{name}_session = ^{name}_session;\n")
    for each in FUNCTIONS:
        parameters = "; ".join(f"{own}: {spelled(type_)}" for own, type_ in _parameters(each))
        kind, result = ("function", f": {spelled(each.result)}") if each.result else ("procedure", "")
        lines += [
            f"{{ {_wrapped(each.doc).replace('NULL', 'nil')} }}",
            f"{kind} {name}_{each.stem}({parameters}){result};\n  cdecl; external{f' {file!r}' * is_dll};\n",
        ]
    return "\n".join([*lines, "implementation\n\nend.\n"])


def _parameters(declaration: Declaration) -> list[tuple[str, str]]:
    return re.findall(r"(\w+): (\w+)", declaration.parameters)


def _labels(model: Translated) -> Iterator[tuple[int, Sequence[int | str]]]:
    return ((position, each.labels) for position, each in enumerate(model.outputs) if each.labels)


def _wrapped(doc: str) -> str:
    return textwrap.fill(doc, 110, subsequent_indent="   ")


def _summary(model: Translated) -> str:
    def listed(side: str, ports: Sequence[ArrayPort]) -> list[str]:
        return [f"   {side} {at}: {_c_string(x.name)}, {_escaped(str(x.type))}" for at, x in enumerate(ports)]

    ports = [*listed("Input", model.inputs), *listed("Output", model.outputs)]
    return "\n".join(["A model that flowgraph has compiled.\n", *ports])


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _escaped(text: str) -> str:
    """In C's notation, without anything that could end a string or a comment of either language, or be a trigraph."""
    unsafe = rb'[^ -~]|["\\*{}]|\?(?=\?)'
    return re.sub(unsafe, lambda found: b"\\%03o" % found[0][0], _bytes(text)).decode()


def _c_string(text: str) -> str:
    return f'"{_escaped(text)}"'


def _pascal_string(text: str) -> str:
    return "'" + re.sub(rb"[^ -&(-~]", lambda found: b"'#%d'" % found[0][0], _bytes(text)).decode() + "'"
