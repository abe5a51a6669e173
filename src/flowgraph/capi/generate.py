"""The header, the Pascal unit and the shim's entries, as text made from the table."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator

from . import table
from .table import TYPES, CParameter, Function

_CONVENTIONS = """\
The C API of flowgraph. This file is generated from flowgraph/capi/table.py.

A call returns FG_OK, or another code and a message in fg_last_error(), with its outputs zeroed.
Inputs are copied during the call. Release each handle that you receive with fg_release().
Text is UTF-8. Text that you receive lasts as long as the handle that you asked about.
Any thread may make any call."""


def header() -> str:
    lines = [
        f"/* {_CONVENTIONS} */",
        "#ifndef FLOWGRAPH_H\n#define FLOWGRAPH_H\n\n#include <stddef.h>\n#include <stdint.h>\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        c_constants(),
        f'/* The name of an input that fg_update_input() wires later. */\n#define FG_PENDING "{table.PENDING}"\n',
        "typedef uint64_t fg_handle;",
        *(f"typedef fg_handle fg_{kind};" for kind in table.PUBLIC_HANDLES),
        "\ntypedef struct fg_run_options {",
        *(f"    {TYPES[type_].c} {name}; /* {doc} */" for name, type_, doc in table.OPTIONS),
        "} fg_run_options;\n",
        *(f"/* {_wrapped(each.doc)} */\n{_c_prototype(each)};\n" for each in _public()),
        "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
    ]
    return "\n".join(lines)


def c_constants() -> str:
    """The header of each compiled model has them too, and a program may include several headers."""
    lines = ["#ifndef FG_CONSTANTS\n#define FG_CONSTANTS\n"]
    for title, constants in _constants():
        lines += [f"/* {title} */", "enum {", ",\n".join(f"    {n} = {v}" for n, v in constants.items()), "};\n"]
    return "\n".join([*lines, "#endif\n"])


def pascal_constants() -> str:
    lines = []
    for title, constants in _constants():
        lines += [f"  {{ {title} }}", *(f"  {name} = {value};" for name, value in constants.items()), ""]
    return "\n".join(lines)


def private_header(version: str) -> str:
    private = [function for functions in table.PRIVATE.values() for function in functions]
    types, names = (f"TYPE_{name.upper()}" for name in TYPES), (f'"fg_{kind}"' for kind in table.HANDLES)
    lines = [
        '#include "flowgraph.h"\n',
        f'#define VERSION "{version}"',
        f"#define FINGERPRINT {table.FINGERPRINT}ULL",
        f"#define SLOTS {len(table.IN_PYTHON)}",
        f"#define HANDLE_NAMES {_braced(names)}",
        f"typedef enum {_braced([*types, f'LAST_HANDLE_TYPE = {len(table.HANDLES) - 1}'])} Type;",
        *(f"typedef fg_handle fg_{kind};" for kind in table.HANDLES if kind not in table.PUBLIC_HANDLES),
        *(f"{_c_prototype(each)};" for each in private),
    ]
    return "\n".join(lines) + "\n"


def entries() -> str:
    """Each entry hands the shim its row of the table, and the addresses of its arguments."""
    return "\n".join(['#include "shim.h"\n', *(_entry(slot, each) for slot, (_, each) in enumerate(table.IN_PYTHON))])


def pascal_unit() -> str:
    lines = [
        f"{{ {_CONVENTIONS} }}",
        "unit flowgraph_api;\n\n{$mode objfpc}{$packrecords c}\n\ninterface\n\nconst",
        pascal_constants(),
        f"  FG_PENDING = '{table.PENDING}';\n\ntype\n  fg_handle = UInt64;",
        *(f"  fg_{kind} = fg_handle;" for kind in table.PUBLIC_HANDLES),
        "  Pfg_value = ^fg_value;\n\n  fg_run_options = record",
        *(f"    {name}: {TYPES[type_].pascal}; {{ {doc} }}" for name, type_, doc in table.OPTIONS),
        "  end;\n  Pfg_run_options = ^fg_run_options;\n",
        *(f"{{ {_wrapped(each.doc)} }}\n{_pascal_prototype(each)}\n" for each in _public()),
        "implementation\n\nend.\n",
    ]
    return "\n".join(lines)


def pkg_config(library: str, version: str) -> str:
    """It lies in `lib/pkgconfig` and names no absolute path, so it holds wherever the package is installed."""
    return textwrap.dedent(f"""\
        prefix=${{pcfiledir}}/../..

        Name: {library}
        Description: Dataflow graphs with real cycles
        Version: {version}
        Cflags: -I${{prefix}}/include
        Libs: -L${{prefix}}/lib -l{library} -Wl,-rpath,${{prefix}}/lib
        """)


def _public() -> list[Function]:
    return [*table.IN_SHIM, *(function for functions in table.PUBLIC.values() for function in functions)]


def _constants() -> Iterator[tuple[str, dict[str, int]]]:
    yield "The ABI that this file describes.", {"FG_HEADER_ABI": table.ABI}
    yield "Status codes, with TensorFlow's numbers.", {f"FG_{code.name}": code.value for code in table.Code}
    yield "Element types, with TensorFlow's numbers.", {f"FG_{name.upper()}": n for name, n in table.DTYPES.items()}
    yield "Kinds of values.", {f"FG_KIND_{kind.name}": kind.value for kind in table.Kind}


def _wrapped(doc: str) -> str:
    return textwrap.fill(doc, 110, subsequent_indent="   ")


def _declared(c_type: str, name: str) -> str:
    return f"{c_type}{name}" if c_type.endswith("*") else f"{c_type} {name}"


def _c_parameter(parameter: CParameter) -> str:
    c_type = TYPES[parameter.type].c
    if parameter.is_output:
        c_type = _declared(c_type, "*")
    elif parameter.length:
        c_type = f"{c_type}const *" if c_type.endswith("*") else f"const {c_type} *"
    return _declared(c_type, parameter.name)


def _c_prototype(function: Function) -> str:
    parameters = ", ".join(map(_c_parameter, function.parameters)) or "void"
    return _declared(TYPES[function.returns].c, f"fg_{function.name}({parameters})")


def _pascal_parameter(parameter: CParameter) -> str:
    spelling = TYPES[parameter.type].pascal
    if parameter.length:
        return f"{parameter.name}: {'Pointer' if parameter.type == 'byte' else f'P{spelling}'}"
    return f"{'out ' * parameter.is_output}{parameter.name}: {spelling}"


def _pascal_prototype(function: Function) -> str:
    parameters = "; ".join(map(_pascal_parameter, function.parameters))
    return (
        f"function fg_{function.name}({parameters}): {TYPES[function.returns].pascal};\n  cdecl; external 'flowgraph';"
    )


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _entry(slot: int, function: Function) -> str:
    parameters = function.parameters
    names, lengths = [each.name for each in parameters], {each.length for each in parameters}

    def row(each: CParameter) -> str:
        role = "OUTPUT" if each.is_output else "LENGTH" if each.name in lengths else "INPUT"
        length = names.index(each.length) if each.length else -1
        return _braced([f'"{each.name}"', f"TYPE_{each.type.upper()}", int(each.optional), length, role])

    return textwrap.dedent(f"""\
        {_c_prototype(function)} {{
            static const Parameter parameters[] = {_braced(map(row, parameters))};
            const void *arguments[] = {_braced(f"&{name}" for name in names)};
            return forward(&(Call){{"fg_{function.name}", call_python, {slot}, {len(names)}, parameters, arguments}});
        }}
        """)
