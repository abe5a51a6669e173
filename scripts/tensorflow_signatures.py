"""Writes the drop-in's table of signatures from the op registry of the installed TensorFlow."""

from pathlib import Path

from google.protobuf.text_format import MessageToString
from tensorflow.core.framework.types_pb2 import DataType
from tensorflow.python.framework import op_def_registry

from flowgraph.formats.tensorflow import TABLE

TARGET = Path(__file__).parents[1] / "src/flowgraph/capi/dropin/signatures.txt"
HEADING = "# `python scripts/tensorflow_signatures.py` generates this file, and signatures.py explains it.\n"


def word(argument, defaults):
    if argument.type_list_attr:
        return f"{argument.name}:*{argument.type_list_attr}"
    count = f"{argument.number_attr}*" if argument.number_attr else ""
    dtype = argument.type_attr or DataType.Name(argument.type)
    return f"{argument.name}:{count}{dtype}{defaults.get(argument.type_attr, '')}"


def described(attr):
    default = MessageToString(attr.default_value, as_one_line=True)
    assert "|" not in default
    return f"{attr.name}={attr.type} {default}".strip()


def line(name):
    op = op_def_registry.get(name)
    if len({each.number_attr or each.type_list_attr for each in op.input_arg} - {""}) > 1:
        # A signature cannot tell where one list ends, so the drop-in takes this op only in an imported graph.
        return ""
    inferred = {each.type_attr for each in op.input_arg}
    defaults = {
        attr.name: f"={DataType.Name(attr.default_value.type)}"
        for attr in op.attr
        if attr.default_value.type and attr.name not in inferred
    }
    inputs, outputs = ([word(each, defaults) for each in side] for side in (op.input_arg, op.output_arg))
    attrs = [described(each) for each in op.attr if each.HasField("default_value") or each.type.startswith("list")]
    return " | ".join([" ".join([name, *inputs, "=>" if op.is_stateful else "->", *outputs]), *attrs]) + "\n"


def table():
    return HEADING + "".join(map(line, sorted(TABLE)))


if __name__ == "__main__":
    TARGET.write_text(table(), "utf-8")
