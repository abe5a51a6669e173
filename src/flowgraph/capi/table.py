"""The one description of the C API. Rows are only ever added: programs that are already linked rely on the rest."""

from __future__ import annotations

import re
import zlib
from enum import IntEnum
from typing import NamedTuple

ABI = 2
PENDING = "<pending>"


class Code(IntEnum):
    """Status codes, with TensorFlow's numbers."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class Kind(IntEnum):
    """What a value is. An optional that is not empty is its element."""

    TENSOR = 1
    SEQUENCE = 2
    MAP = 3
    EMPTY_OPTIONAL = 4


# TensorFlow's numbers and, from 200 on, ours for the types that it lacks.
DTYPES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "string": 7, "complex64": 8, "int64": 9,
    "bool": 10, "bfloat16": 14, "uint16": 17, "complex128": 18, "float16": 19, "uint32": 22, "uint64": 23,
    "float8_e5m2": 24, "float8_e4m3fn": 25, "float8_e4m3fnuz": 26, "float8_e5m2fnuz": 28, "int4": 29, "uint4": 30,
    "int2": 31, "uint2": 32, "float4_e2m1fn": 33, "float8_e8m0fnu": 200, "float6_e2m3fn": 201, "float6_e3m2fn": 202,
}  # fmt: skip


class Spelling(NamedTuple):
    c: str
    pascal: str


PUBLIC_HANDLES = ("graph", "attributes", "session", "value")
HANDLES = (*PUBLIC_HANDLES, "tf_graph", "tf_description", "tf_options", "tf_session", "tf_function")
# Handles come first, since the position of one's type is part of it.
TYPES = {
    **{kind: Spelling(f"fg_{kind}", f"fg_{kind}") for kind in HANDLES},
    "int32": Spelling("int32_t", "Int32"),
    "int64": Spelling("int64_t", "Int64"),
    "double": Spelling("double", "Double"),
    "byte": Spelling("void", "Byte"),
    "text": Spelling("const char *", "PAnsiChar"),
    "options": Spelling("fg_run_options *", "Pfg_run_options"),
    "handle": Spelling("fg_handle", "fg_handle"),
}

# The fields of `fg_run_options`.
OPTIONS = (
    ("size", "int64", "The size of this record in bytes."),
    ("timeout", "double", "Seconds, or 0 for no limit."),
    ("max_iterations", "int64", "The most trips that one loop may make, or 0 for no limit."),
    ("cancelled", "int32", "Set by fg_cancel. Clear it to run again with these options."),
)


class CParameter(NamedTuple):
    name: str
    type: str
    # Whether it, or each element if it is an array, may be NULL or 0.
    optional: bool
    # For an array, the parameter that holds its length.
    length: str
    is_output: bool


class Function(NamedTuple):
    """`signature` reads `name: type`, `name: type?` or `name: type[length]`, with the outputs after an arrow."""

    name: str
    signature: str
    doc: str = ""
    # Only the functions that the shim answers by itself return anything but a status code.
    returns: str = "int32"

    @property
    def parameters(self) -> list[CParameter]:
        return [
            CParameter(name, type_, bool(optional), length, bool(is_output))
            for is_output, side in enumerate(self.signature.split("->"))
            for name, type_, optional, length in re.findall(r"(\w+): (\w+)(\??)(?:\[(\w+)\])?", side)
        ]


IN_SHIM = (
    Function("abi_version", "", "The ABI of the library. It is at least the FG_HEADER_ABI of any older header."),
    Function("version", "", "The version of flowgraph.", returns="text"),
    Function("last_error", "", "Why this thread's latest failed call failed. It lasts until the next failure.", "text"),
    Function("cancel", "options: options", "Stops the runs that use these options. A signal handler may call it."),
    Function("release", "handle: handle", "Releases a handle of any kind, in any order. 0 is ignored."),
    Function("live_handles", "-> count: int64", "The number of handles that are not released yet."),
)

# By the module that implements them. An implementation takes the inputs without the lengths, and returns the outputs.
PUBLIC = {
    "graphs": (
        Function("graph_new", "-> graph: graph", "An empty graph."),
        Function("graph_load", "path: text -> graph: graph", "Reads a .flow, .onnx, .pb or .pbtxt file."),
        Function("graph_save", "graph: graph, path: text", "Writes a .flow or .onnx file."),
        Function(
            "graph_compile", "graph: graph, path: text, target: text?, cpu: text?",
            "Writes a library that needs no Python, such as libNAME.so, with NAME.h and NAME.pas beside it. `target` "
            "and `cpu` are as for `flowgraph compile`, and may be NULL.",
        ),
        Function("graph_check", "graph: graph", "Fails if the graph is miswired. The message lists the faults."),
        Function("graph_to_dot", "graph: graph -> dot: value", "Graphviz source, as a string for fg_string_read."),
        Function("graph_input_count", "graph: graph -> count: int64", "The number of inputs."),
        Function(
            "graph_input", "graph: graph, index: int64 -> name: text, type_text: text",
            "The name of an input, and its type, such as float32[?, 4].",
        ),
        Function("graph_output_count", "graph: graph -> count: int64", "The number of outputs."),
        Function(
            "graph_output", "graph: graph, index: int64 -> name: text, type_text: text",
            "The name of an output, and its type, such as sequence<map<int64, float32>>.",
        ),
        Function(
            "graph_set_outputs", "graph: graph, names: text[count], count: int64",
            "Declares the outputs. Until then they are the results that nothing reads.",
        ),
        Function(
            "add_placeholder", "graph: graph, name: text, dtype: int32, shape: int64[rank], rank: int64",
            "Adds a tensor input. A size of -1 admits any size.",
        ),
        Function(
            "add_typed_placeholder", "graph: graph, name: text, type_text: text",
            "Adds an input of any type, such as float32[...] (any rank) or optional<sequence<int64[?]>>.",
        ),
        Function("add_constant", "graph: graph, name: text, tensor: value", "Adds a constant to the root frame."),
        Function(
            "add_literal", "graph: graph, name: text, tensor: value",
            "Adds a constant operand that nodes in any loop or branch may read.",
        ),
        Function(
            "add_op",
            "graph: graph, op: text, name: text, inputs: text?[input_count], input_count: int64, "
            "attributes: attributes?, output_count: int64",
            "Adds any registered op. Its outputs are `name` or `name:0`, `name:1` and so on. An input is a name, "
            "FG_PENDING, or NULL or empty if omitted. `attributes` may be 0. An `output_count` of 0 is the usual one.",
        ),
        Function("add_control", "graph: graph, node: text, control: text", "Makes `node` wait for `control`."),
        Function(
            "update_input", "graph: graph, node: text, index: int64, source: text?",
            "Rewires an input: the way to close a loop. Open sessions see the edit on their next run.",
        ),
        Function("attributes_new", "-> attributes: attributes", "An empty set of attributes for fg_add_op."),
        Function("set_int", "attributes: attributes, name: text, number: int64", "Sets an int or a flag."),
        Function(
            "set_ints", "attributes: attributes, name: text, numbers: int64[count], count: int64",
            "Sets a list of ints.",
        ),
        Function("set_float", "attributes: attributes, name: text, number: double", "Sets a float."),
        Function(
            "set_string", "attributes: attributes, name: text, content: text",
            "Sets a string, a dtype by its name (int32), or a type by its text (float32[2]).",
        ),
        Function(
            "set_tensor", "attributes: attributes, name: text, tensor: value",
            "Sets a tensor or, from one of rank 1, a list of floats or strings.",
        ),
    ),
    "training": (
        Function(
            "add_variable", "graph: graph, name: text, tensor: value",
            "Adds a tensor that each session keeps between runs. Each use reads it at that point of the program.",
        ),
        Function(
            "add_assign", "graph: graph, name: text, variable: text, source: text",
            "Gives a variable a new value, which is also the output. That happens when a fetch needs the output, or "
            "whenever the loop around it runs.",
        ),
        Function(
            "add_assign_add", "graph: graph, name: text, variable: text, source: text",
            "The same, with the sum of the variable and `source`.",
        ),
        Function(
            "add_group", "graph: graph, name: text, nodes: text[count], count: int64",
            "Adds a node that runs all of `nodes` when it is fetched, and gives an empty optional.",
        ),
        Function(
            "add_gradients", "graph: graph, names: text[count], y: text, xs: text[count], count: int64",
            "Adds the derivative of the sum of `y` by each of `xs`, under `names`.",
        ),
        Function(
            "while_begin", "graph: graph, name: text, names: text[count], firsts: text[count], count: int64",
            "Opens a loop whose variables are called `names` and start as `firsts`. Add its condition next. Nodes "
            "in a loop may read any outer tensor, and loops may nest.",
        ),
        Function(
            "while_body", "graph: graph, condition: text",
            "Ends the condition of the innermost open loop, which goes on while that is true. Add its body next.",
        ),
        Function(
            "while_end", "graph: graph, names: text[count], nexts: text[count], count: int64",
            "Closes the loop. Its variables go on as `nexts`, and their last values are called `names`.",
        ),
        Function("variable_get", "session: session, name: text -> tensor: value", "The present value of a variable."),
        Function("variable_set", "session: session, name: text, tensor: value", "Sets a variable in this session."),
        Function(
            "session_save", "session: session, path: text",
            "Writes the graph as a .flow or .onnx file, with the present values of its variables.",
        ),
    ),
    "sessions": (
        Function(
            "session_new", "graph: graph, engine: text? -> session: session",
            "A session. `engine` is auto (or NULL), scheduler, python or native.",
        ),
        Function(
            "run",
            "session: session, feed_names: text[feed_count], feeds: value[feed_count], feed_count: int64, "
            "fetch_names: text[fetch_count], fetch_count: int64, options: options? -> results: value[fetch_count]",
            "Computes one result for each fetch. `options` may be NULL.",
        ),
        Function(
            "session_new_with", "graph: graph, engine: text?, folder: text?, threads: int64 -> session: session",
            "A session whose graph may read and write files within `folder`, and which spreads large steps over "
            "at most so many `threads`. NULL and 0 give what fg_session_new does: no files, and all cores.",
        ),
    ),
    "values": (
        Function(
            "tensor_new",
            "dtype: int32, shape: int64[rank], rank: int64, data: byte[byte_count], byte_count: int64 -> tensor: value",
            "A tensor of numbers or bools, from its elements in row-major order.",
        ),
        Function(
            "strings_new", "shape: int64[rank], rank: int64, strings: text[count], count: int64 -> tensor: value",
            "A tensor of strings.",
        ),
        Function("sequence_new", "elements: value[count], count: int64 -> sequence: value", "A sequence."),
        Function("map_new", "keys: value, items: value -> map: value", "A map, from two tensors of rank 1."),
        Function(
            "empty_optional_new", "-> optional: value", "An empty optional. For a full one, use the element itself."
        ),
        Function("value_kind", "value: value -> kind: int32", "One of the FG_KIND_ constants."),
        Function("value_type", "value: value -> type_text: text", "The whole type, such as float32[2, 3]."),
        Function("tensor_dtype", "tensor: value -> dtype: int32", "The element type."),
        Function("tensor_rank", "tensor: value -> rank: int64", "The number of dimensions."),
        Function(
            "tensor_shape", "tensor: value, capacity: int64 -> shape: int64[capacity]", "The size of each dimension."
        ),
        Function("tensor_size", "tensor: value -> count: int64", "The number of elements."),
        Function(
            "tensor_read", "tensor: value, dtype: int32, capacity: int64 -> buffer: byte[capacity]",
            "Copies the elements, which must be of `dtype`, in row-major order. `capacity` counts bytes.",
        ),
        Function(
            "string_read", "tensor: value, index: int64 -> content: text, byte_count: int64",
            "One element of a tensor of strings, counted in row-major order.",
        ),
        Function("sequence_length", "sequence: value -> count: int64", "The number of elements."),
        Function("sequence_element", "sequence: value, index: int64 -> element: value", "One element."),
        Function("map_keys", "map: value -> keys: value", "The keys, as a tensor of rank 1."),
        Function("map_values", "map: value -> items: value", "The values, as a tensor in the order of the keys."),
    ),
}  # fmt: skip

# What the TensorFlow drop-in calls besides. It is built together with the shim, so these are no part of the ABI.
PRIVATE = {
    "dropin.graphs": (
        Function("tf_graph_new", "-> graph: tf_graph"),
        Function("tf_position", "graph: tf_graph, name: text -> position: int64"),
        Function(
            "tf_operation",
            "graph: tf_graph, position: int64 -> name: text, op: text, input_count: int64, output_count: int64",
        ),
        Function("tf_source", "graph: tf_graph, name: text, index: int64 -> position: int64, port: int64"),
        Function("tf_dtype", "graph: tf_graph, tensor: text -> dtype: int32"),
        Function("tf_shape", "graph: tf_graph, tensor: text, capacity: int64 -> rank: int64, shape: int64[capacity]"),
        Function("tf_set_shape", "graph: tf_graph, tensor: text, sizes: int64[rank], rank: int64"),
        Function("tf_update_edge", "graph: tf_graph, name: text, index: int64, source: text"),
        Function("tf_export", "graph: tf_graph -> bytes: value"),
    ),
    "dropin.sessions": (
        Function("tf_session_new", "graph: tf_graph, threads: int64 -> session: tf_session"),
        Function(
            "tf_run",
            "session: tf_session, feed_names: text[feed_count], feeds: value[feed_count], feed_count: int64, "
            "fetch_names: text[fetch_count], fetch_count: int64, options: options? -> results: value[fetch_count]",
        ),
    ),
    "dropin.saved_models": (
        Function(
            "tf_load_saved_model",
            "session: tf_session, folder: text, tags: text[tag_count], tag_count: int64 -> meta_graph: value",
        ),
    ),
    "dropin.queries": (
        Function(
            "tf_attr_metadata", "graph: tf_graph, name: text, key: text -> length: int64, type: int64, total: int64"
        ),
        Function("tf_attr_length", "graph: tf_graph, name: text, key: text, field: text -> length: int64"),
        Function(
            "tf_attr_item",
            "graph: tf_graph, name: text, key: text, field: text, index: int64, as_message: int32 -> item: value",
        ),
        Function("tf_attr_message", "graph: tf_graph, name: text, key: text -> bytes: value"),
        Function("tf_attr_count", "graph: tf_graph, name: text -> count: int64"),
        Function("tf_attr_name", "graph: tf_graph, name: text, index: int64 -> key: text"),
        Function("tf_node_message", "graph: tf_graph, name: text -> bytes: value"),
        Function("tf_device", "graph: tf_graph, name: text -> device: text"),
        Function("tf_list_length", "graph: tf_graph, name: text, parameter: text, of_outputs: int32 -> length: int64"),
        Function("tf_readers", "graph: tf_graph, source: text -> pairs: value"),
        Function("tf_controls", "graph: tf_graph, source: text -> pairs: value"),
    ),
    "dropin.extending": (
        Function(
            "tf_finish_while",
            "graph: tf_graph, name: text, firsts: text[count], test: tf_graph, tested: text[count], condition: text, "
            "body: tf_graph, given: text[count], nexts: text[count], count: int64 -> exits: int64[count]",
        ),
        Function(
            "tf_add_gradients",
            "graph: tf_graph, prefix: text?, ys: text[y_count], y_count: int64, weights: text[weight_count], "
            "weight_count: int64, xs: text[x_count], x_count: int64 -> position: int64",
        ),
    ),
    "dropin.functions": (
        Function(
            "tf_function_of_graph",
            "graph: tf_graph, name: text, with_hash: int32, is_whole: int32, body: text[body_count], "
            "body_count: int64, inputs: text[input_count], input_count: int64, outputs: text[output_count], "
            "output_count: int64, names: text[name_count], name_count: int64, effects: text[effect_count], "
            "effect_count: int64, labels: text[label_count], label_count: int64 -> function: tf_function",
        ),
        Function("tf_function_of_message", "data: byte[size], size: int64 -> function: tf_function"),
        Function("tf_function_message", "function: tf_function -> bytes: value"),
        Function("tf_function_name", "function: tf_function -> name: text"),
        Function("tf_function_set_attr", "function: tf_function, key: text, data: byte[size], size: int64"),
        Function("tf_function_attr", "function: tf_function, key: text -> bytes: value"),
        Function("tf_add_function", "graph: tf_graph, function: tf_function"),
        Function("tf_function_count", "graph: tf_graph -> count: int64"),
        Function("tf_function_at", "graph: tf_graph, index: int64 -> function: tf_function"),
    ),
    "dropin.descriptions": (
        Function("tf_describe", "op: text, name: text -> node: tf_description"),
        Function("tf_add_input", "node: tf_description, source: text"),
        Function(
            "tf_set_attr",
            "node: tf_description, name: text, field: text, in_list: int32, data: byte[size], size: int64",
        ),
        Function("tf_set_tensor", "node: tf_description, name: text, in_list: int32, tensor: value"),
        Function("tf_set_device", "node: tf_description, device: text"),
        Function("tf_finish", "graph: tf_graph, node: tf_description -> position: int64"),
        Function(
            "tf_strings_new",
            "shape: int64[rank], rank: int64, joined: byte[size], size: int64, ends: int64[count], count: int64 "
            "-> tensor: value",
        ),
        Function(
            "tf_borrow", "dtype: int32, shape: int64[rank], rank: int64, data: byte[size], size: int64 -> tensor: value"
        ),
        Function("tf_share", "value: value -> same: value"),
        Function(
            "tf_measure",
            "tensor: value, capacity: int64 "
            "-> dtype: int32, address: int64, count: int64, rank: int64, shape: int64[capacity]",
        ),
        Function("tf_setting", "message: byte[size], size: int64, field_number: int32 -> number: int64"),
    ),
    "dropin.imports": (
        Function("tf_options_new", "-> options: tf_options"),
        Function("tf_set_prefix", "options: tf_options, prefix: text"),
        Function("tf_set_default_device", "options: tf_options, device: text"),
        Function("tf_uniquify_names", "options: tf_options, wanted: int32"),
        Function("tf_uniquify_prefix", "options: tf_options, wanted: int32"),
        Function("tf_map_input", "options: tf_options, source: text, replacement: text"),
        Function("tf_add_control", "options: tf_options, name: text"),
        Function("tf_return_output", "options: tf_options, tensor: text"),
        Function("tf_return_operation", "options: tf_options, name: text"),
        Function(
            "tf_import",
            "graph: tf_graph, options: tf_options, data: byte[size], size: int64, count: int64 "
            "-> positions: int64[count], ports: int64[count]",
        ),
    ),
}

# The position of a function here is its slot in the shim's table.
IN_PYTHON = [(module, function) for module, functions in (PUBLIC | PRIVATE).items() for function in functions]
FINGERPRINT = zlib.crc32(repr([function[:2] for _, function in IN_PYTHON]).encode())
